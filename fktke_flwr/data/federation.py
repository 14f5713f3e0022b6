"""How each client of a federation is set up, and how a federation's folder is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.data.labels import canonical, label_lines
from fktke_flwr.files import digest, new_folder, private_folder, write_atomically
from fktke_flwr.settings import ClientSettings, Fault, RelayKind, Settings, SharedSettings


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
    person_column: str = ""
    encoding: str = "utf-8"
    max_tokens: int = 0
    predictions: str | None = None
    test: str | None = None
    unlabelled: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    """The federation's label for each of the client's own names."""
    former_labels: dict[str, str] = field(default_factory=dict)
    """Today's label for each that the federation has renamed or merged."""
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

    def following(self, former_labels: Mapping[str, str]) -> "ClientSpec":
        """Return the client under today's labels, whichever ones its settings name."""

        def now(label: str) -> str:
            return former_labels.get(label, label)

        return replace(
            self,
            former_labels=dict(former_labels),
            labels={name: now(label) for name, label in self.labels.items()},
            model_labels={name: now(label) for name, label in self.model_labels.items()},
            query=tuple(dict.fromkeys(map(now, self.query))),
        )

    @property
    def spellings(self) -> dict[str, str]:
        """What a label in the client's tables is read as: an own name, or a label of today."""
        return self.former_labels | {name: name for name in self.labels}

    def centres_sent(self, settings: SharedSettings) -> int:
        """Return the most centres of a class that the client sends in a run."""
        return min(self.probe_centres, settings.probe_centres) if settings.has_probes else 0


def client_spec(
    name: str, data: str | None, own: ClientSettings, folder: Path, settings: Settings
) -> ClientSpec:
    """Lay a client's own settings, whose paths start from `folder`, over the run's."""
    # A client's `probe_centres` is a ceiling on the run's, and only an added peer has a `fault`.
    of_run = settings.model_dump(include=set(Settings.model_fields) - {"probe_centres", "fault"})
    given = of_run | own.model_dump(exclude_none=True)
    spec = {one.name: given[one.name] for one in fields(ClientSpec) if one.name in given}
    own_model = own.model or own.backbone
    labels = {canonical(name): canonical(label) for name, label in own.labels.items()}
    spec |= {
        "name": name,
        "data": data,
        "model": beside(folder, own_model) if own_model else settings.backbone,
        "brought": own.model is not None,
        "finetune_epochs": 0 if own.model else given["finetune_epochs"],
        "predictions": own.predictions and beside(folder, own.predictions),
        "test": own.test and beside(folder, own.test),
        "unlabelled": own.unlabelled and beside(folder, own.unlabelled),
        "labels": labels,
        "query": tuple(dict.fromkeys(labels.get(one, one) for one in map(canonical, own.query))),
    }
    return ClientSpec(**spec)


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
