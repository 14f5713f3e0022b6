"""What a coordinator and its sites tell each other, beside broadcasts."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationError, field_validator

from fktke_flwr import limits
from fktke_flwr.data.federation import exchange_fingerprint
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.metrics import Scores, score
from fktke_flwr.runs.plan import AnyPlan, Plan, read_plan
from fktke_flwr.runs.registry import METHODS
from fktke_flwr.settings import (
    DeployedSettings,
    SharedSettings,
    Strict,
    without_probes_unless_named,
)

VERSION = 1
VERSION_WITH_PROBES = 2
VERSION_OF_MESSAGES = 3
"""The terms of a run have this version, so that neither side misreads the other's claims."""


FAILED = "the site failed; the cause is in the site's own log"
"""A site says only this of any failure but a refusal, since a cause may quote its data."""


def not_newer(version: int, newest: int = VERSION) -> int:
    """Refuse a format's version that this program does not know."""
    if version > newest:
        raise ValueError("the format is newer than this program reads; upgrade fktke")
    return version


def _host_and_port(address: str) -> str:
    match = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*:([0-9]{1,5})", address)
    if not (match and 0 < int(match[1]) < 2**16):
        raise ValueError("give a host name or IPv4 address and a port, as in fed.example.org:8443")
    return address


def check_site_name(name: str) -> str:
    """Refuse a name that would be unsafe in a list of peers or in a terminal."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise FktkeError(f"the name {name!r} is not 1 to 64 letters, digits, hyphens and dots")
    return name


Version = Annotated[int, AfterValidator(not_newer)]
VersionWithProbes = Annotated[int, AfterValidator(partial(not_newer, newest=VERSION_WITH_PROBES))]
Address = Annotated[str, AfterValidator(_host_and_port)]
SiteName = Annotated[str, AfterValidator(check_site_name)]
Sample = Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]
_Text = Annotated[str, Field(max_length=limits.TEXT_CHARACTERS)]
_Description = Annotated[str, Field(max_length=limits.DESCRIPTION_CHARACTERS)]
_Label = Annotated[str, Field(min_length=1, max_length=limits.LABEL_CHARACTERS)]


class Document(Strict):
    """A JSON document with a format version."""

    version: Version = VERSION

    @classmethod
    def from_json(cls, content: str | bytes, source: object) -> Self:
        """Validate `content`, or raise an error that names its `source`."""
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            # A newer format may break any rule, so its version is the cause to give.
            first = min(error.errors(), key=lambda problem: problem["loc"] != ("version",))
            where = ".".join(map(str, first["loc"]))
            raise FktkeError(f"{source} cannot be read: {where} {first['msg']}") from error


class PublicSet(Document):
    """The texts that all sites label, if any, and the labels with their descriptions."""

    texts: list[_Text] = Field(max_length=limits.PUBLIC_TEXTS)
    labels: dict[_Label, _Description] = Field(min_length=2, max_length=limits.CLASSES)
    former_labels: dict[_Label, _Label] = {}
    """Today's label for each that was renamed or merged. Such a name never gets another meaning."""

    @property
    def fingerprint(self) -> str:
        """The hash by which the relay and every site check that they hold the same set."""
        return exchange_fingerprint(self.texts, self.labels)


class Terms(Document):
    """What a run asks of a site. No part of the terms is used as a path or to load a model."""

    version: Annotated[int, AfterValidator(partial(not_newer, newest=VERSION_OF_MESSAGES))] = (
        VERSION_WITH_PROBES
    )
    settings: SharedSettings
    fingerprint: str

    _before_probes = field_validator("settings", mode="before")(without_probes_unless_named)

    @field_validator("settings")
    @classmethod
    def _names_no_module(cls, settings: SharedSettings) -> SharedSettings:
        if settings.strategy not in METHODS:  # Looking up any other name would import it.
            raise ValueError(f"sites run fktke and fktke-paper, not {settings.strategy!r:.80}")
        return settings

    def in_a_run(self) -> Self:
        """Return stored terms with the version of today's messages, which older sites refuse."""
        return self.model_copy(update={"version": VERSION_OF_MESSAGES})


class DeployedPlan(AnyPlan):
    """A deployed run's plan."""

    settings: DeployedSettings
    sites: dict[str, str | None]
    """Each site's node id, or none without authentication."""
    sent_public_set: PublicSet | None

    @property
    def quorum(self) -> int:
        """How many sites each step needs."""
        return self.settings.quorum or max(2, len(self.sites) // 2 + 1)

    @property
    def terms(self) -> Terms:
        """What goes to the sites with each instruction."""
        return terms_of(self.settings, self.fingerprint)


def read_any_plan(run_folder: Path) -> AnyPlan:
    """Read the plan of a deployed run, or else of a simulation."""
    try:
        return read_plan(run_folder, DeployedPlan)
    except FktkeError:
        return read_plan(run_folder, Plan)


def terms_of(settings: DeployedSettings, fingerprint: str) -> Terms:
    """Return the part of a coordinator's settings that concerns the sites."""
    shared = settings.model_dump(include=set(SharedSettings.model_fields))
    if not settings.has_probes:
        shared["probe_centres"] = 0
    return Terms(settings=SharedSettings(**shared), fingerprint=fingerprint)


def shared_scores(metrics: Mapping[str, object]) -> Scores:
    """Return the scores in a site's reply. A score that the site kept to itself is `None`."""
    shared = {key: metrics.get(key) for key in score([], [])}
    return {k: v if isinstance(v, float) and -1 <= v <= 1 else None for k, v in shared.items()}
