"""The settings of a run, a client and a deployment, typed and validated where they come in.

`make docs` puts each field's docstring into docs/settings.md.
"""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, Self, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from fktke_flwr.errors import FktkeError

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODELS: tuple[Literal["cnn", "resnet18"], ...] = ("cnn", "resnet18")

Options: TypeAlias = SimpleNamespace
"""The values of the options that a method's registry entry declares, as attributes."""

Precision = Literal["auto", "float32", "bfloat16"]
Device = Literal["auto", "cpu", "cuda"]
Relay = Literal["sparse", "full"]
Confidence = Literal["softmax", "familiarity", "full"]
Queries = Literal["all", "single", "multi"]
Fault = Literal[
    "random",
    "permuted",
    "max-confidence",
    "inflated",
    "trained-on-public",
    "single-class",
    "colluding",
]


class Strict(BaseModel):
    """Values that came from outside. An unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True
    )


class SharedSettings(Strict):
    """What all clients of a run have in common."""

    strategy: str = "fktke"
    """The method; `fktke strategies` lists them."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Of all training, and of the draws of queries and participants."""
    rounds: int = Field(default=1, ge=1)
    """Exchanges, unless the method fixes them. Under FKT-KE, batches of the public set."""
    encoder: str = Field(default=DEFAULT_MODEL, min_length=1)
    """The knowledge encoder, which all clients share."""
    prompt_tokens: int = Field(default=4, ge=0, le=32)
    """The length of a prompt. With 0 no editor is trained, and the memory's label is the answer."""
    lambda_similarity: float = Field(default=1.0, ge=0)
    """A weight in equation 4. With `pooling`, the three choose the trace but not the label."""
    lambda_strength: float = Field(default=1.0, ge=0)
    """The weight of a trace's strength."""
    lambda_resonance: float = Field(default=0.03, ge=0)
    """The weight of a trace's resonance."""
    epsilon: float | None = Field(default=None, ge=0.01, le=100)
    """The [privacy](privacy.md) of each client's broadcast, or `off`."""
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01)
    """The δ that goes with `epsilon`."""

    @field_validator("epsilon", mode="before")
    @classmethod
    def _may_be_off(cls, epsilon: object) -> object:
        """TOML and Flower's run config have no word for none."""
        return None if str(epsilon).lower() in ("off", "none") else epsilon


class Settings(SharedSettings, extra="allow"):
    """The settings of a simulation. The baselines' options are its extra keys.

    The registry declares those, and `runs.options.resolve_settings` validates them.
    """

    backbone: str = DEFAULT_MODEL
    """The task model; for images `cnn` or `resnet18`. Several, with commas, are dealt in turn."""
    finetune_epochs: int = Field(default=0, ge=0, le=100)
    """Above 0, local training changes the backbone too."""
    text_column: str = Field(default="text", min_length=1)
    """Its name in the federation's tables."""
    label_column: str = Field(default="label", min_length=1)
    """Its name in the federation's tables."""
    precision: Precision = "auto"
    """Of training and labelling. `auto` takes bfloat16 where it is native."""
    actors: int = Field(default=0, ge=0)
    """Ray actors; 0 takes as many as cores and memory allow. Not for `flwr run`."""
    ray_address: str | None = Field(default=None, min_length=1)
    """The head of a [Ray cluster](cli.md#on-a-ray-cluster), as by `--ray`. Not for `flwr run`."""
    queries: Queries = "all"
    """What the clients [ask to be taught](#queries)."""
    participation: float = Field(default=1.0, gt=0, le=1)
    """The share of the clients that send in a round, and at least two."""
    relay: Relay = "sparse"
    """A client gets [the surest claims](method.md#the-sparse-relay), or all. `fktke` only."""
    confidence: Confidence = "full"
    """What is [sent with a label](method.md#where-fktke-departs-from-the-paper). `fktke` only."""
    anchors: bool = True
    """Whether the memory holds own examples and label descriptions. `fktke` only."""
    pooling: bool = True
    """Whether all traces name the label together, which the harm limit needs. `fktke` only."""
    screening: bool = True
    """Whether clients [screen their peers](trust.md#screening). `fktke` only."""
    harm_tolerance: float = Field(default=0.1, ge=0, le=1)
    """What a client [will give up](trust.md#do-no-harm) on its own classes. `fktke` only."""
    faulty_peers: int = Field(default=0, ge=0, le=100)
    """How many [faulty peers](trust.md#faulty-peers) are added."""
    fault: Fault = "random"
    """How they misbehave."""

    @field_validator("backbone")
    @classmethod
    def _names_models(cls, backbone: str) -> str:
        names = [name.strip() for name in backbone.split(",")]
        if not all(names):
            raise ValueError("give one model, or several with commas between them")
        return ",".join(names)

    @property
    def is_as_printed(self) -> bool:
        """Whether to follow the paper to the letter, whatever else is set."""
        return self.strategy == "fktke-paper"

    @property
    def sent_confidence(self) -> Confidence:
        """The kind of confidence that a client broadcasts, unless it is private."""
        return "softmax" if self.is_as_printed else self.confidence

    @property
    def faulty_names(self) -> list[str]:
        """The names of the faulty peers that are added to the simulation."""
        return [f"faulty-{number}" for number in range(1, self.faulty_peers + 1)]

    @property
    def backbones(self) -> list[str]:
        """The models that are dealt to the clients in turn."""
        return self.backbone.split(",")


class DeployedSettings(SharedSettings):
    """What a coordinator can change."""

    quorum: int = Field(default=0, ge=0)
    round_timeout: float = Field(default=3600, gt=0, le=7 * 24 * 3600)

    @field_validator("quorum")
    @classmethod
    def _allows_an_exchange(cls, quorum: int) -> int:
        if quorum == 1:
            raise ValueError("an exchange needs two sites; give 2 or more, or 0 for a majority")
        return quorum


class ClientSettings(Strict):
    """A client's `clients/NAME.toml`. What it leaves out, the run's settings decide."""

    model: str | None = Field(default=None, min_length=1)
    """A fine-tuned `AutoModelForSequenceClassification`, used unchanged."""
    model_labels: dict[str, str] = {}
    """The federation's label for each of its outputs whose name differs."""
    backbone: str | None = Field(default=None, min_length=1)
    """Its own task model; not together with `model`."""
    finetune_epochs: int | None = Field(default=None, ge=0, le=100)
    """As for the run; not together with `model`."""
    data: str | None = Field(default=None, min_length=1)
    """The client's table or data set, if it is not `clients/NAME.*`."""
    text_column: str | None = Field(default=None, min_length=1)
    """Its name in that table."""
    label_column: str | None = Field(default=None, min_length=1)
    """Its name in that table."""
    query: tuple[str, ...] = ()
    """The labels that it [asks to be taught](#queries)."""
    relay: Relay | None = None
    """As for the run."""
    screening: bool | None = None
    """As for the run."""
    block: tuple[str, ...] = ()
    """Peers that it [never hears](trust.md#your-own-judgement)."""
    vouch: tuple[str, ...] = ()
    """Peers that it always hears."""
    harm_tolerance: float | None = Field(default=None, ge=0, le=1)
    """As for the run."""
    max_epsilon: float | None = Field(default=None, gt=0)
    """The [most that all its releases may cost](privacy.md#the-ledger)."""

    @field_validator("query", "block", "vouch", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        """Take `query = "flu"`, and the numbers that label MedMNIST's classes."""
        names = given if isinstance(given, list | tuple) else [given]
        return [str(name) if type(name) is int else name for name in names]

    @field_validator("max_epsilon", mode="before")
    @classmethod
    def _is_no_switch(cls, given: object) -> object:
        if isinstance(given, bool):  # It would be read as 1.
            raise ValueError("give a number, such as 4")
        return given

    @model_validator(mode="after")
    def _knows_its_mind(self) -> Self:
        if both := sorted({*self.block} & {*self.vouch}):
            raise ValueError(f"{both[0]} is under both `block` and `vouch`")
        return self

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        if self.model and (self.backbone or self.finetune_epochs):
            raise ValueError(
                "`model` is used unchanged, so it excludes `backbone` and `finetune_epochs`"
            )
        if self.model_labels and not self.model:
            raise ValueError("`model_labels` renames the labels of `model`, which is not set")
        return self


_AnySettings = TypeVar("_AnySettings", bound=Strict)


def parse(kind: type[_AnySettings], values: Mapping[str, object]) -> _AnySettings:
    """Validate `values`, and name every wrong one in a single error."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = [_describe(problem, kind) for problem in error.errors()]
        raise FktkeError("\n".join(problems)) from error


def read_toml(kind: type[_AnySettings], path: Path) -> _AnySettings:
    """Read and validate a settings file."""
    try:
        return parse(kind, tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise FktkeError(f"{path}: {error.strerror}") from error
    except (ValueError, FktkeError) as error:
        raise FktkeError(f"{path}: {error}") from error


def _describe(problem: ErrorDetails, kind: type[Strict]) -> str:
    key = ".".join(map(str, problem["loc"]))
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        table: Any = kind
        for name in problem["loc"][:-1]:
            table = table.model_fields[name].annotation
        if issubclass(table, Settings) and key in ClientSettings.model_fields:
            return f"{key} is a client's own setting; put it in clients/NAME.toml"
        return f"unknown setting {key!r}; the settings are {', '.join(table.model_fields)}"
    if problem["type"] == "missing":
        return f"the setting {key} is missing"
    return f"setting {key}={problem['input']!r:.200}: {cause}" if key else cause
