"""The settings of a run, a client and a deployment, typed and validated where they come in.

`make docs` puts each field's docstring into docs/settings.md.
"""

import codecs
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from fktke_flwr import limits
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import read_small

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEPLOYED_EPSILON = 4.0
"""A new federation of real sites has this ε, unless its coordinator says otherwise."""

IMAGE_MODELS: tuple[Literal["cnn", "resnet18"], ...] = ("cnn", "resnet18")


Precision = Literal["auto", "float32", "bfloat16"]
Device = Literal["auto", "cpu", "cuda"]
Language = Literal["english", "multilingual"]
RelayKind = Literal["sparse", "full"]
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
    "colluding-quietly",
    "wrong-centre",
    "huge-classes",
]


def _with_commas(given: object) -> object:
    return ",".join(map(str, given)) if isinstance(given, list | tuple) else given


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError as error:
        raise ValueError("name a text encoding, such as utf-8, cp1252 or utf-16") from error
    return codecs.lookup(name).name


def _from_toml(given: object) -> object:
    """Take a table as `--set` has to write it, and the numbers that some labels are."""
    table = tomllib.loads(f"table = {given}")["table"] if isinstance(given, str) else given
    if not isinstance(table, dict):
        return table
    if twice := [key for key in table if sum(key.casefold() == k.casefold() for k in table) > 1]:
        raise ValueError(f"{twice[0]!r} and {twice[1]!r} differ only in case; keep one")
    for name in (*table, *(one for one in table.values() if isinstance(one, str))):
        if not 0 < len(name.strip()) <= limits.LABEL_CHARACTERS or re.search(r"[\t\n\r]", name):
            raise ValueError(
                f"{name!r:.40} is no label, which has 1 to {limits.LABEL_CHARACTERS} characters"
                " and no tab or line break"
            )
    return {key: str(one) if type(one) is int else one for key, one in table.items()}


Columns = Annotated[str, BeforeValidator(_with_commas), Field(min_length=1)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Renaming = Annotated[dict[str, str], BeforeValidator(_from_toml)]


class Options(SimpleNamespace):
    """The values of the options that one method has declared in the registry."""

    def __getattr__(self, key: str) -> Any:
        raise AttributeError(
            f"the Method declares no option {key!r}; to train, it needs TRAINING_OPTIONS"
        )


class Strict(BaseModel):
    """Values that came from outside. An unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True
    )


class SharedSettings(Strict):
    """What all clients of a run have in common."""

    strategy: str = "fktke"
    """The run uses this method, such as `fedavg`. `fktke strategies` lists all methods."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """This number seeds all training, and the draws of queries and participants."""
    rounds: int = Field(default=1, ge=1)
    """A run has this many exchanges, unless its method fixes them.

    FKT-KE labels one part of the public set in each,
    and sends the centres of one part of the labels.
    """
    encoder: str = Field(default=DEFAULT_MODEL, min_length=1)
    """All clients share this sentence encoder, whose embeddings decide which texts are alike."""
    encoder_prefix: str = Field(default="", max_length=200)
    """The encoder gets this before each text, as e5 wants `query:`. A space follows it."""
    catch_all: Annotated[str, BeforeValidator(str)] = ""
    """This label is for [texts that fit no other](data.md#labels), such as `other`."""
    probe_centres: int = Field(default=limits.PROBE_CENTRES, ge=0, le=limits.PROBE_CENTRES)
    """[Probes](method.md#sending) measure up to this many centres of a class. 0 turns them off."""
    prompt_tokens: int = Field(default=4, ge=0, le=32)
    """A prompt has this many vectors. With 0, the recalled label is the answer, with no prompt."""
    lambda_similarity: float = Field(default=1.0, ge=0)
    """Similarity to a new text has this weight when a trace is recalled (the paper's equation 4).

    Under `fktke`, the three lambdas choose the trace but not the label.
    """
    lambda_strength: float = Field(default=1.0, ge=0)
    """A trace's strength has this weight when a trace is recalled."""
    lambda_resonance: float = Field(default=0.03, ge=0)
    """A trace's resonance has this weight when a trace is recalled."""
    epsilon: float | None = Field(default=None, ge=0.01, le=100)
    """A number such as 4 gives broadcasts [differential privacy](privacy.md). `off` gives none."""
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01)
    """The privacy guarantee has this δ, which matters only with `epsilon`."""

    @field_validator("epsilon", mode="before")
    @classmethod
    def _may_be_off(cls, epsilon: object) -> object:
        """TOML and Flower's run config have no word for none."""
        return None if str(epsilon).lower() in ("off", "none") else epsilon

    @property
    def is_as_printed(self) -> bool:
        """Whether to follow the paper to the letter, whatever else is set."""
        return self.strategy == "fktke-paper"

    @property
    def has_probes(self) -> bool:
        """Whether the clients make claims on probes."""
        return self.strategy == "fktke" and self.probe_centres > 0


class Settings(SharedSettings, extra="allow"):
    """The settings of a simulation. The baselines' options are its extra keys.

    The registry declares those, and `runs.options.resolve_settings` validates them.
    """

    backbone: str = DEFAULT_MODEL
    """Each client's task model is built on this transformer, or for images on `cnn` or `resnet18`.

    Several models, with commas between them, are dealt to the clients in turn.
    """
    finetune_epochs: int = Field(default=0, ge=0, le=100)
    """Local training fine-tunes the backbone for this many epochs. With 0, only the head trains."""
    language: Language = "english"
    """With `multilingual`, the default models [read other languages](data.md#languages)."""
    max_tokens: int = Field(default=0, ge=0)
    """A text is cut after this many tokens. With 0, all of it is read."""
    text_column: Columns = "text"
    """The federation's tables hold their texts in these columns, such as `subject,body`."""
    label_column: str = Field(default="label", min_length=1)
    """The federation's tables hold their labels in this column, such as `category`."""
    label_separator: str = ""
    """This sign, such as `;`, separates several labels in a cell, each with the same text."""
    encoding: Encoding = "utf-8"
    """The federation's tables of plain text are in this encoding, such as `cp1252`."""
    precision: Precision = "auto"
    """Training and labelling run in this precision. `auto` takes bfloat16 where it is native."""
    actors: int = Field(default=0, ge=0)
    """The clients share this many Ray actors, or with 0 as many as fit (not with `flwr run`)."""
    ray_address: str | None = Field(default=None, min_length=1)
    """The clients run on this [cluster](research.md#on-a-ray-cluster) (not with `flwr run`)."""
    queries: Queries = "all"
    """A client [asks for](research.md#simulating) all classes that it lacks, one, or several."""
    participation: float = Field(default=1.0, gt=0, le=1)
    """This share of the clients sends in each round, and never fewer than two clients."""
    scored_clients: int = Field(default=0, ge=0)
    """Only the first so many clients get the final message and a classifier, or with 0 all."""
    score_every: int = Field(default=0, ge=0)
    """The clients are also [scored](research.md#learning-curves) after every so many rounds."""
    relay: RelayKind = "full"
    """The relay passes on only [the surest claims](method.md#the-sparse-relay), or all of them."""
    confidence: Confidence = "full"
    """A label is sent with [this confidence](method.md#where-fktke-departs-from-the-paper)."""
    anchors: bool = True
    """The memory also holds the client's own examples and the labels' descriptions."""
    screening: bool = True
    """Clients [screen their peers](trust.md#screening), and ignore those that seem unreliable."""
    harm_tolerance: float = Field(default=0.1, ge=0, le=1)
    """A client [gives up](trust.md#do-no-harm) at most this much accuracy on held-out examples."""
    faulty_peers: int = Field(default=0, ge=0, le=100)
    """The simulation adds this many [faulty peers](trust.md#faulty-peers)."""
    fault: Fault = "random"
    """The faulty peers misbehave in this way."""

    @field_validator("backbone")
    @classmethod
    def _names_models(cls, backbone: str) -> str:
        names = [name.strip() for name in backbone.split(",")]
        if not all(names):
            raise ValueError("give one model, or several with commas between them")
        return ",".join(names)

    @property
    def sent_confidence(self) -> Confidence:
        """The kind of confidence that a client broadcasts, unless `epsilon` is set."""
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
    """A client's `clients/NAME.toml`. The run's settings decide whatever the file leaves out."""

    model: str | None = Field(default=None, min_length=1)
    """The client brings this fine-tuned `AutoModelForSequenceClassification`, used unchanged."""
    model_labels: Renaming = {}
    """This table renames outputs of `model` to the federation's labels, as in `LABEL_0 = "flu"`."""
    backbone: str | None = Field(default=None, min_length=1)
    """The client's task model is built on this transformer. The key excludes `model`."""
    finetune_epochs: int | None = Field(default=None, ge=0, le=100)
    """The client fine-tunes its backbone for this many epochs. The key excludes `model`."""
    data: str | None = Field(default=None, min_length=1)
    """The client reads this table or data set in place of `clients/NAME.*`."""
    predictions: str | None = Field(default=None, min_length=1)
    """This table holds what [any model](data.md#any-model) said of the public set."""
    test: str | None = Field(default=None, min_length=1)
    """The client is scored on this table of its own, in place of the federation's."""
    unlabelled: str | None = Field(default=None, min_length=1)
    """This table holds [unlabelled texts](data.md#unlabelled-texts), which never leave."""
    labels: Renaming = {}
    """This table maps [own names](data.md#your-own-labels) to the federation's labels."""
    text_column: Columns | None = None
    """The client's tables hold their texts in these columns, such as `subject,body`."""
    label_column: str | None = Field(default=None, min_length=1)
    """The client's tables hold their labels in this column."""
    label_separator: str | None = None
    """This sign separates several labels in a cell of the client's tables."""
    person_column: str | None = Field(default=None, min_length=1)
    """This column says whose text a row is. `epsilon` then [covers people](privacy.md#records)."""
    encoding: Encoding | None = None
    """The client's tables of plain text are in this encoding."""
    max_tokens: int | None = Field(default=None, ge=0)
    """The client cuts each text after this many tokens, or with 0 reads all of it."""
    query: tuple[str, ...] = ()
    """The client [asks for](research.md#simulating) only these labels, such as `["flu"]`."""
    relay: RelayKind | None = None
    """The client gets only the surest claims (`sparse`), or all of them (`full`)."""
    screening: bool | None = None
    """The client screens its peers, or with `false` hears them all."""
    block: tuple[str, ...] = ()
    """The client [never hears](trust.md#your-own-judgement) these peers, such as `["north"]`."""
    vouch: tuple[str, ...] = ()
    """The client hears these peers whatever screening finds."""
    harm_tolerance: float | None = Field(default=None, ge=0, le=1)
    """The client gives up at most this much accuracy on held-out examples. 0.1 is ten points."""
    probe_centres: int | None = Field(default=None, ge=0, le=limits.PROBE_CENTRES)
    """The client sends at most this many centres of a class, whatever the run asks for."""
    max_epsilon: float | None = Field(default=None, gt=0)
    """No record of the client's [may cost more than this ε](privacy.md#releases) in all."""

    @field_validator("query", "block", "vouch", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        """Take `query = "flu"`, and the numbers that label MedMNIST's classes."""
        names = given if isinstance(given, list | tuple) else [given]
        return [str(name) if type(name) is int else name for name in names]

    @field_validator("max_epsilon", "probe_centres", mode="before")
    @classmethod
    def _is_no_switch(cls, given: object) -> object:
        if isinstance(given, bool):  # It would be read as 1.
            raise ValueError("give a number, such as 2")
        return given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if both := sorted({*self.block} & {*self.vouch}):
            raise ValueError(f"{both[0]} is under both `block` and `vouch`")
        if self.model and (self.backbone or self.finetune_epochs):
            raise ValueError("`model` is used unchanged; drop `backbone` and `finetune_epochs`")
        if self.model_labels and not self.model:
            raise ValueError("`model_labels` renames the labels of `model`, which is not set")
        return self


_AnySettings = TypeVar("_AnySettings", bound=Strict)


def without_probes_unless_named(stored: object) -> object:
    """Read stored settings that do not name `probe_centres` as 0: nobody has agreed to probes."""
    return {"probe_centres": 0, **stored} if isinstance(stored, dict) else stored


def default_models(language: object, *keys: str) -> dict[str, str]:
    """Return the settings by which these models follow the `language`, where they are not named."""
    return dict.fromkeys(keys, MULTILINGUAL_MODEL) if language == "multilingual" else {}


def parse(kind: type[_AnySettings], values: Mapping[str, object]) -> _AnySettings:
    """Validate `values`, and name every wrong one in a single error."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = [_describe(problem, kind) for problem in error.errors()]
        raise FktkeError("\n".join(problems)) from error


def read_toml(kind: type[_AnySettings], path: Path) -> _AnySettings:
    """Read and validate a settings file."""
    content = read_small(path, limits.SETTINGS_BYTES)
    try:
        return parse(kind, tomllib.loads(content.decode()))
    except UnicodeError as error:
        raise FktkeError(f"{path} is not UTF-8, as TOML has to be; save it as UTF-8") from error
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
