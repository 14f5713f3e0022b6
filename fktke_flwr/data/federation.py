"""Where things are in a federation folder, and how each client is set up."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.data.images import open_images
from fktke_flwr.data.labels import canonical
from fktke_flwr.data.tables import is_table
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import digest, new_private_folder, private_folder, write_atomically
from fktke_flwr.settings import (
    ClientSettings,
    Fault,
    RelayKind,
    Settings,
    SharedSettings,
    read_toml,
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


def find_table(folder: Path, stem: str) -> Path | None:
    """Return the table called `stem` in any format, if there is one."""
    found = sorted(p for p in folder.iterdir() if is_table(p) and p.stem.lower() == stem.lower())
    if len(found) > 1:
        raise FktkeError(f"{folder}: keep only one of {', '.join(path.name for path in found)}")
    return found[0] if found else None


def holds_images(federation: Path, text_column: str) -> bool:
    """Tell whether the federation is one of images. If it is faulty, the checks will say so."""
    with suppress(FktkeError, OSError):
        held = (find_table(federation / "clients", name) for name in client_names(federation))
        table = find_table(federation, "public") or next(filter(None, held), None)
        return table is not None and open_images(table, [text_column]) is not None
    return False


def client_names(federation: Path) -> list[str]:
    """Return the clients' names, sorted."""
    folder = federation / "clients"
    if not folder.is_dir():
        return []
    # A .txt file has no labels, so here it is somebody's notes.
    tables = [path for path in folder.iterdir() if is_table(path) and path.suffix != ".txt"]
    named = named_tables(folder)
    tables = [path for path in tables if path.resolve() not in named]
    return sorted({path.stem for path in [*tables, *folder.glob("[!.]*.toml")]})


def named_tables(folder: Path) -> set[Path]:
    """Return the tables that the clients' settings name, which are no clients themselves."""
    named = set()
    for path in folder.glob("[!.]*.toml"):
        with suppress(FktkeError):  # The checks will name the fault.
            own = read_toml(ClientSettings, path)
            named |= {
                Path(beside(folder, one)) for one in (own.data, own.predictions, own.test) if one
            }
    return named


def read_client_spec(federation: Path, name: str, position: int, settings: Settings) -> ClientSpec:
    """Combine `clients/NAME.toml`, if it exists, with the run's settings."""
    folder = federation / "clients"
    path = folder / f"{name}.toml"
    own = read_toml(ClientSettings, path) if path.exists() else ClientSettings()
    table = find_table(folder, name)
    if table and str(table.resolve()) in [
        beside(folder, one) for one in (own.predictions, own.test) if one
    ]:
        table = None
    data = beside(folder, own.data) if own.data else str(table) if table else None
    if not (data or own.predictions):
        raise FktkeError(f"{folder / name}.toml: add the table {name}.csv, or name one with `data`")
    dealt_model = settings.backbones[position % len(settings.backbones)]
    dealt = settings.model_copy(update={"backbone": dealt_model})
    return client_spec(name, data, own, folder, dealt)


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
    new_private_folder(folder)
    private_folder(folder / "clients")
    if public:
        write_examples(folder / "public.csv", replace(public, labels=[]))
    for name, examples in clients.items():
        write_examples(folder / "clients" / f"{name}.csv", examples)
    if test:
        write_examples(folder / "test.csv", test)
    write_atomically(folder / "labels.txt", "".join(f"{label}\n" for label in labels).encode())


def beside(folder: Path, source: str) -> str:
    """Resolve a path against the settings file's folder. Leave a hub name as it is."""
    path = folder / Path(source).expanduser()
    return str(path.resolve()) if path.exists() else source
