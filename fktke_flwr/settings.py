"""The settings of a run, a client and a deployment, typed and validated where they come in."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from fktke_flwr.errors import FktkeError

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODELS: tuple[Literal["cnn", "resnet18"], ...] = ("cnn", "resnet18")
AUTO_SETTINGS = ("rounds", "optimiser", "learning_rate", "epochs", "mu", "distillation_weight")
"""Their defaults depend on the method. `auto` asks for that default."""

Precision = Literal["auto", "float32", "bfloat16"]
Device = Literal["auto", "cpu", "cuda"]
Relay = Literal["sparse", "full"]
Optimiser = Literal["adam", "sgd"]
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
    """What all clients of a run have in common. docs/settings.md explains each."""

    strategy: str = "fktke"
    seed: int = Field(default=0, ge=0, lt=2**32)
    rounds: int = Field(default=1, ge=1)
    encoder: str = Field(default=DEFAULT_MODEL, min_length=1)
    prompt_tokens: int = Field(default=4, ge=1, le=32)
    lambda_similarity: float = Field(default=1.0, ge=0)
    lambda_strength: float = Field(default=1.0, ge=0)
    lambda_resonance: float = Field(default=0.03, ge=0)
    epsilon: float | None = Field(default=None, ge=0.01, le=100)
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01)

    @field_validator("epsilon", mode="before")
    @classmethod
    def _may_be_off(cls, epsilon: object) -> object:
        """TOML and Flower's run config have no word for none."""
        return None if str(epsilon).lower() in ("off", "none") else epsilon


class RivalSettings(Strict):
    """What only the methods other than FKT-KE use. docs/settings.md explains each."""

    optimiser: Optimiser = "adam"
    learning_rate: float = Field(default=1e-3, gt=0)
    epochs: int = Field(default=2, ge=1, le=1000)
    batch_size: int = Field(default=32, ge=2)
    local_learning_rate: float = Field(default=3e-4, gt=0)
    local_epochs: int = Field(default=100, ge=1, le=1000)
    image_size: int = Field(default=32, ge=8, le=256)
    mu: float = Field(default=0.0, ge=0)
    distillation_weight: float = Field(default=1.0, ge=0)
    qkt_lambda: float = Field(default=1.7, ge=0)
    qkt_filter: bool = True
    qkt_mask: bool = True
    qkt_second_phase: bool = True
    qkt_noise: Literal["public", "white"] = "public"
    qkt_probes: int = Field(default=20, ge=1, le=1000)
    qkt_threshold: float = Field(default=0.1, ge=0)
    clue_share: float = Field(default=0.2, ge=0, le=1)
    fedboost_budget: int = Field(default=5, ge=1)
    fedct_agreement: float = Field(default=0.0, ge=0, le=1)
    pfnm_variance: float = Field(default=0.01, gt=0)
    ridge_penalty: float = Field(default=0.01, gt=0)
    selective_ambiguity: float = Field(default=2.0, ge=0, le=2)


class Settings(RivalSettings, SharedSettings):
    """What `--set` and `--run-config` can change in a simulation."""

    backbone: str = DEFAULT_MODEL
    finetune_epochs: int = Field(default=0, ge=0, le=100)
    text_column: str = Field(default="text", min_length=1)
    label_column: str = Field(default="label", min_length=1)
    precision: Precision = "auto"
    actors: int = Field(default=0, ge=0)
    ray_address: str | None = Field(default=None, min_length=1)
    queries: Queries = "all"
    participation: float = Field(default=1.0, gt=0, le=1)
    relay: Relay = "sparse"
    screening: bool = True
    harm_tolerance: float = Field(default=0.1, ge=0, le=1)
    faulty_peers: int = Field(default=0, ge=0, le=100)
    fault: Fault = "random"

    @model_validator(mode="before")
    @classmethod
    def _leaves_auto_unset(cls, values: Mapping[str, object]) -> dict[str, object]:
        return {k: v for k, v in values.items() if not (k in AUTO_SETTINGS and v == "auto")}

    @field_validator("backbone")
    @classmethod
    def _names_models(cls, backbone: str) -> str:
        names = [name.strip() for name in backbone.split(",")]
        if not all(names):
            raise ValueError("give one model, or several with commas between them")
        return ",".join(names)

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
    model_labels: dict[str, str] = {}
    backbone: str | None = Field(default=None, min_length=1)
    finetune_epochs: int | None = Field(default=None, ge=0, le=100)
    data: str | None = Field(default=None, min_length=1)
    text_column: str | None = Field(default=None, min_length=1)
    label_column: str | None = Field(default=None, min_length=1)
    query: tuple[str, ...] = ()
    relay: Relay | None = None
    screening: bool | None = None
    block: tuple[str, ...] = ()
    vouch: tuple[str, ...] = ()
    harm_tolerance: float | None = Field(default=None, ge=0, le=1)
    max_epsilon: float | None = Field(default=None, gt=0, strict=True)

    @field_validator("query", "block", "vouch", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        """Take `query = "flu"`, and the numbers that label MedMNIST's classes."""
        names = given if isinstance(given, list | tuple) else [given]
        return [str(name) if type(name) is int else name for name in names]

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
        if table is Settings and key in ClientSettings.model_fields:
            return f"{key} is a client's own setting; put it in clients/NAME.toml"
        return f"unknown setting {key!r}; the settings are {', '.join(table.model_fields)}"
    if problem["type"] == "missing":
        return f"the setting {key} is missing"
    return f"setting {key}={problem['input']!r:.200}: {cause}" if key else cause
