"""The settings of a run and of one client, typed and validated where they come in."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from fktke_flwr.errors import FktkeError

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

Precision = Literal["auto", "float32", "bfloat16"]


class _Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True
    )


class Settings(_Strict):
    """What `--set` and `--run-config` can change. docs/settings.md explains each."""

    strategy: str = "fktke"
    seed: int = Field(default=0, ge=0, lt=2**32)
    rounds: int = Field(default=1, ge=1)
    backbone: str = DEFAULT_MODEL
    encoder: str = Field(default=DEFAULT_MODEL, min_length=1)
    finetune_epochs: int = Field(default=0, ge=0, le=100)
    prompt_tokens: int = Field(default=4, ge=1, le=32)
    lambda_similarity: float = Field(default=1.0, ge=0)
    lambda_strength: float = Field(default=1.0, ge=0)
    lambda_resonance: float = Field(default=0.03, ge=0)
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


class ClientSettings(_Strict):
    """A client's `clients/NAME.toml`. What it leaves out, the run's settings decide."""

    model: str | None = Field(default=None, min_length=1)
    model_labels: dict[str, str] = {}
    backbone: str | None = Field(default=None, min_length=1)
    finetune_epochs: int | None = Field(default=None, ge=0, le=100)
    data: str | None = Field(default=None, min_length=1)
    text_column: str | None = Field(default=None, min_length=1)
    label_column: str | None = Field(default=None, min_length=1)


_AnySettings = TypeVar("_AnySettings", bound=_Strict)


def parse(kind: type[_AnySettings], values: Mapping[str, object]) -> _AnySettings:
    """Validate `values`, and name every wrong one in a single error."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        known = ", ".join(kind.model_fields)
        problems = [
            f"unknown setting {problem['loc'][0]!r}; the settings are {known}"
            if problem["type"] == "extra_forbidden"
            else f"setting {problem['loc'][0]}={problem['input']!r}: {problem['msg']}"
            for problem in error.errors()
        ]
        raise FktkeError("\n".join(problems)) from error
