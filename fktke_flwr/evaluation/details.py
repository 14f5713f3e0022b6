"""details.json: what the report shows beyond each client's scores."""

from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from pydantic import BaseModel, ValidationError

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import read_json, write_json
from fktke_flwr.method.screening.standings import Standing

DETAILS_FILE = "details.json"
VERDICTS = ("made right", "made wrong", "still wrong", "kept right")

_VERSION = 1
_LEAST_FALL = 0.01

_Model = TypeVar("_Model", bound=BaseModel)


class Change(NamedTuple):
    """A score on one class, before and after the federation."""

    before: float
    after: float


class Edit(BaseModel):
    """A test row that recalled a trace."""

    row: int
    text: str = ""
    """The text is left out in a client's own folder, since a site's test set is private."""
    truth: str
    before: str
    after: str
    source_text: str
    """The trace's public text or centre, which is empty if the trace is the client's own."""
    source_label: str
    peers: list[str]


class ClientDetails(BaseModel):
    """What one client learnt, and from whom."""

    own_classes: list[str]
    by_class: dict[str, Change]
    f1_by_class: dict[str, Change] = {}
    own_test_size: int = 0
    """The rows of its own test table, if the client was scored on that."""
    teachers: dict[str, int] | None
    """Each peer's number of traces, or 1 for a model that was distilled. `None` if untraceable."""
    edits: list[Edit]
    """A few examples of each `verdict`."""
    verdicts: dict[str, int]
    """The number of the client's edits that had each `verdict`."""
    standings: dict[str, Standing] = {}
    """What the client's screening found of each peer."""


class Details(BaseModel):
    """The details of all clients of a simulation."""

    version: int = _VERSION
    labels: list[str]
    public_size: int
    test_size: int
    test_rows_in_training: int = 0
    """Such rows are not scored. Only a run of release 0.1.0 has any."""
    data_digest: str
    """This digest is equal for all runs of one federation."""
    clients: dict[str, ClientDetails]

    def worsened_classes(self) -> dict[str, dict[str, Change]]:
        """Return each class whose F1 fell at some clients, with those clients, worst first."""
        falls = sorted(
            (change.after - change.before, label, name, change)
            for name, client in self.clients.items()
            for label, change in client.f1_by_class.items()
            if change.before - change.after >= _LEAST_FALL
        )
        worsened: dict[str, dict[str, Change]] = {}
        for _, label, name, change in falls:
            worsened.setdefault(label, {})[name] = change
        return worsened

    def write(self, run_folder: Path) -> None:
        """Write details.json into the run's folder."""
        write_json(run_folder / DETAILS_FILE, self.model_dump())

    @classmethod
    def read(cls, run_folder: Path) -> Self | None:
        """Return what the folder holds. A deployment's has none, since the sites keep theirs."""
        path = run_folder / DETAILS_FILE
        return validated(cls, read_json(path, _VERSION), path) if path.exists() else None


def validated(kind: type[_Model], stored: object, path: Path) -> _Model:
    """Return what a file holds as a `kind`, or name its first wrong value."""
    try:
        return kind.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise FktkeError(f"{path} is damaged: {where}: {problem['msg']}") from error


def verdict(truth: str, before: str, after: str) -> str:
    """Say what an edit did to an answer."""
    if after == truth:
        return "kept right" if before == truth else "made right"
    return "made wrong" if before == truth else "still wrong"
