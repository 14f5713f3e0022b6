"""A comparison's grid: comparison.json, which says what was run, and results.csv."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from fktke_flwr.data.columns import as_csv, guarded
from fktke_flwr.evaluation.details import validated
from fktke_flwr.evaluation.results import Results, every_round
from fktke_flwr.files import read_json, write_atomically, write_json

TABLE_FILE = "results.csv"
FEDERATIONS_FOLDER = "federations"

_GRID_FILE = "comparison.json"
_VERSION = 1


class Place(BaseModel):
    """One strategy at one value of each varied key."""

    strategy: str
    values: dict[str, str]
    entry: str
    """The name of its runs. A strategy that ignores a key has the same for all its values."""


class Grid(BaseModel):
    """What the latest `compare` in a folder was asked for."""

    version: int = _VERSION
    varied: dict[str, list[str]] = {}
    places: list[Place] = []
    redraws_split: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Grid":
        """Return the folder's grid, or an empty one."""
        path = folder / _GRID_FILE
        return validated(cls, read_json(path, _VERSION), path) if path.exists() else cls()

    @property
    def spread(self) -> str:
        """A sentence that says what every ± is taken over."""
        drawn = (
            "redraw the split and the training"
            if self.redraws_split
            else "redraw the training, on one split"
        )
        return f"± is the standard deviation of the clients' mean over the seeds, which {drawn}."

    @property
    def columns(self) -> list[str]:
        """The columns of results.csv."""
        return ["strategy", *self.varied, "seed", "client", "round", "metric", "value"]

    def write(self, folder: Path, results: dict[str, list[Results]]) -> None:
        """Write the grid, and every value of the entries that have finished."""
        write_json(folder / _GRID_FILE, self.model_dump())
        rows = [
            [place.strategy, *place.values.values(), run["settings"]["seed"], *row]
            for place in self.places
            for run in results.get(place.entry, [])
            for row in _rows(run)
        ]
        write_atomically(folder / TABLE_FILE, as_csv([self.columns, *rows]).encode())


def _rows(run: Results) -> Iterator[tuple[str, int, str, float]]:
    for number, clients in every_round(run).items():
        for client, scores in clients.items():
            for metric, value in scores.items():
                if value is not None:
                    yield guarded(client), number, metric, value
