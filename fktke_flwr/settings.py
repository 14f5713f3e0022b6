"""The settings of a run, a client and a deployment, typed and validated where they come in."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from fktke_flwr.errors import FktkeError

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

Precision = Literal["auto", "float32", "bfloat16"]
Device = Literal["auto", "cpu", "cuda"]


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


class Settings(SharedSettings):
    """What `--set` and `--run-config` can change in a simulation."""

    backbone: str = DEFAULT_MODEL
    finetune_epochs: int = Field(default=0, ge=0, le=100)
    text_column: str = Field(default="text", min_length=1)
    label_column: str = Field(default="label", min_length=1)
    precision: Precision = "auto"
    actors: int = Field(default=0, ge=0)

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
        return f"unknown setting {key!r}; the settings are {', '.join(table.model_fields)}"
    if problem["type"] == "missing":
        return f"the setting {key} is missing"
    return f"setting {key}={problem['input']!r:.200}: {cause}" if key else cause
