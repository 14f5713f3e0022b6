"""How each client of a federation is set up, and how a federation's folder is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.data.labels import canonical, label_lines
from fktke_flwr.files import digest, new_folder, private_folder, write_atomically
from fktke_flwr.settings import (
    ClientSettings,
    Fault,
    RelayKind,
    Settings,
    SharedSettings,
)

_OVERRIDABLE = {
    "relay",
    "text_column",
    "label_column",
    "label_separator",
    "encoding",
    "max_tokens",
    "finetune_epochs",
    "screening",
    "harm_tolerance",
}


@dataclass(frozen=True)
class ClientSpec:
    """A client's data and model, with its own settings laid over the run's."""

    name: str
    data: str | None
    text_column: str
    label_column: str
    model: str
    brought: bool
    model_labels: dict[str, str]
    finetune_epochs: int
    label_separator: str = ""
    encoding: str = "utf-8"
    max_tokens: int = 0
    predictions: str | None = None
    test: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    """The federation's label for each of the client's own names."""
    query: tuple[str, ...] = ()
    """The classes that the client asks to be taught. With none, it asks for all that it lacks."""
    relay: RelayKind = "full"
    screening: bool = True
    block: tuple[str, ...] = ()
    vouch: tuple[str, ...] = ()
    harm_tolerance: float = 1.0
    probe_centres: int = limits.PROBE_CENTRES
    """The client's own ceiling on the run's setting."""
    max_epsilon: float | None = None
    fault: Fault | None = None
    """The way in which the client misbehaves, if it was added to a simulation to do so."""

    def centres_sent(self, settings: SharedSettings) -> int:
        """Return the most centres of a class that the client sends in a run."""
        return min(self.probe_centres, settings.probe_centres) if settings.has_probes else 0


def client_spec(
    name: str, data: str | None, own: ClientSettings, folder: Path, settings: Settings
) -> ClientSpec:
    """Lay a client's own settings, whose paths start from `folder`, over the run's."""
    own_model = own.model or own.backbone
    settings = settings.model_copy(update=own.model_dump(include=_OVERRIDABLE, exclude_none=True))
    labels = {canonical(name): canonical(label) for name, label in own.labels.items()}
    return ClientSpec(
        name=name,
        data=data,
        text_column=settings.text_column,
        label_column=settings.label_column,
        model=beside(folder, own_model) if own_model else settings.backbone,
        brought=own.model is not None,
        model_labels=own.model_labels,
        finetune_epochs=0 if own.model else settings.finetune_epochs,
        label_separator=settings.label_separator,
        encoding=settings.encoding,
        max_tokens=settings.max_tokens,
        predictions=own.predictions and beside(folder, own.predictions),
        test=own.test and beside(folder, own.test),
        labels=labels,
        query=tuple(dict.fromkeys(labels.get(name, name) for name in map(canonical, own.query))),
        relay=settings.relay,
        screening=settings.screening,
        block=own.block,
        vouch=own.vouch,
        harm_tolerance=settings.harm_tolerance,
        probe_centres=limits.PROBE_CENTRES if own.probe_centres is None else own.probe_centres,
        max_epsilon=own.max_epsilon,
    )


def exchange_fingerprint(public: Sequence[str], labels: Mapping[str, str]) -> str:
    """Digest what a broadcast's row numbers and label indices refer to."""
    return digest(public, list(labels.items()))


def write_federation(
    folder: Path,
    public: Examples,
    clients: dict[str, Examples],
    test: Examples | None,
    labels: list[str],
) -> None:
    """Write a federation into a folder that is new or empty. The public set loses its labels."""
    with new_folder(folder) as draft:
        private_folder(draft / "clients")
        if public:
            write_examples(draft / "public.csv", replace(public, labels=[]))
        for name, examples in clients.items():
            write_examples(draft / "clients" / f"{name}.csv", examples)
        if test:
            write_examples(draft / "test.csv", test)
        write_atomically(draft / "labels.txt", label_lines(dict.fromkeys(labels, "")))


def beside(folder: Path, source: str) -> str:
    """Resolve a path against the settings file's folder. Leave a hub name as it is."""
    path = folder / Path(source).expanduser()
    return str(path.resolve()) if path.exists() else source
