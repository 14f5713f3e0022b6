"""What an entry of the registry says about a method, and about each of its options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fktke_flwr.settings import Options, Settings
from fktke_flwr.sources import source_digest

if TYPE_CHECKING:
    from fktke_flwr.models.baselines.shared_setup import SharedSetup

_OF_FKTKE = tuple(f"fktke_flwr.{name}." for name in ("method", "memory", "editing", "privacy"))
_OF_BASELINES = ("fktke_flwr.models.baselines.",)


@dataclass(frozen=True)
class Option:
    """A setting that only some methods read. Its type is that of its default.

    For example, `Option("trim", 0.1, "The server drops this share of the models.", ge=0, le=1)`.
    """

    key: str
    default: bool | int | float | str
    description: str
    choices: tuple[str, ...] = ()
    gt: float | None = None
    ge: float | None = None
    le: float | None = None


BASELINE_OPTIONS = (
    Option("batch_size", 32, "A baseline trains on batches of this many examples.", ge=2),
    Option("local_learning_rate", 3e-4, "The local model for images trains at this rate.", gt=0),
    Option(
        "local_epochs",
        100,
        "The local model for images trains for at most this many epochs.",
        ge=1,
        le=1000,
    ),
    Option("image_size", 32, "Images are scaled to squares of this many pixels.", ge=8, le=256),
)
"""Every baseline has these options, since they make the local model that all start from."""


@dataclass(frozen=True)
class StrategyInputs:
    """What a run can hand to a strategy, which itself imports nothing but Flower and NumPy."""

    options: Options
    seed: int
    labels: list[str]
    shared_setup: Callable[[], "SharedSetup"]
    """This function loads the clients' common model, for a server that has to run it."""


def class_of(given: type | str) -> Any:
    """Return a method's client or strategy."""
    return resolve_name(given) if isinstance(given, str) else given


@dataclass(frozen=True, kw_only=True)
class Method:
    """A client and a strategy. The built-in ones are named, so that the server loads no torch."""

    summary: str
    """One sentence says what the method does, for `fktke strategies` and the docs."""
    client: type | str
    """The NumPyClient is a class, or is named as `module:Class`. It gets a `ClientContext`."""
    strategy: type | str
    """The Flower strategy is given in the same way."""
    sends: str
    """A few words say what leaves a client, such as "weights and size"."""
    exchanges: int | None = None
    """The method always has this many exchanges. With `None`, the setting `rounds` decides."""
    options: tuple[Option, ...] = ()
    """The client reads these as `self.options.KEY`."""
    settings: tuple[str, ...] = ()
    """These fields of `Settings` are FKT-KE's options. They are declared there for the sites."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """The method's own defaults for `rounds`, and for options that it shares with others."""
    image_defaults: Mapping[str, object] = field(default_factory=dict)
    """These defaults replace the others when the federation holds images."""
    strategy_arguments: Callable[[StrategyInputs], Mapping[str, object]] = lambda run: {}
    """This function gives the keyword arguments of the strategy's constructor."""
    needs_text: bool = False
    """The method is refused on a federation of images."""
    needs_public_set: bool = False
    """The method is refused on a federation with no public set."""
    needs_one_model: bool = True
    """All clients must have the same backbone, as they must where weights or features travel."""
    is_fktke: bool = False
    """FKT-KE alone has a memory and an encoder, takes brought models and is deployed."""

    @property
    def all_options(self) -> tuple[Option, ...]:
        """The method's own options, after those that every baseline has."""
        return self.options if self.is_fktke else (*BASELINE_OPTIONS, *self.options)

    @property
    def code_version(self) -> str:
        """A digest of the code behind the method's figures, and of no other method's."""
        parts = self.client, self.strategy
        modules = [
            one.partition(":")[0] if isinstance(one, str) else one.__module__ for one in parts
        ]
        # A predictor opens the folder of any method, so each imports the others' code.
        return source_digest(*modules, without=_OF_BASELINES if self.is_fktke else _OF_FKTKE)

    @property
    def keys(self) -> set[str]:
        """The keys that this method reads, and some other method does not."""
        rounds = ["rounds", "score_every"] if self.exchanges is None else []
        return {*rounds, *self.settings, *(option.key for option in self.all_options)}

    def options_in(self, settings: Settings) -> Options:
        """Return this method's options alone, so that it can read none but those it declared."""
        return Options(**{one.key: getattr(settings, one.key) for one in self.all_options})
