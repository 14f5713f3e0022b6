"""A site's folder. Every path and model that a site uses is named here, by the site."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import tomli_w
from pydantic import AfterValidator, Field, field_validator

from fktke_flwr.data.checks import catch_all_errors, check_site_tables
from fktke_flwr.data.client_tables import ClientTables
from fktke_flwr.data.federation import ClientSpec, beside, client_spec
from fktke_flwr.deployment import keys, protocol
from fktke_flwr.deployment.agreement import AGREEMENT_FILE, Agreement
from fktke_flwr.deployment.invitation import INVITATION_FILE, Invitation
from fktke_flwr.deployment.partners import PUBLIC_KEY_FILE, Partners
from fktke_flwr.deployment.protocol import PublicSet
from fktke_flwr.errors import FktkeError, RefusalError, refuse
from fktke_flwr.files import new_folder, private_folder, write_atomically, write_json
from fktke_flwr.models.checkpoints import find_checkpoint, fixed
from fktke_flwr.models.checks.language import language_errors
from fktke_flwr.models.checks.samples import are_alike, sample_of
from fktke_flwr.models.vocabulary import probe_texts
from fktke_flwr.privacy.ledger import Ledger
from fktke_flwr.runs.preflight import PREDICTIONS_VOID_EPSILON, check_models
from fktke_flwr.runs.registry import require_deployable
from fktke_flwr.settings import (
    ClientSettings,
    Device,
    Language,
    Precision,
    Settings,
    SharedSettings,
    parse,
    read_toml,
)

CONFIG_FILE = "site.toml"
KEY_FILE = "site.key"

_VERSION = 2
_PATH_KEYS = ("data", "predictions", "test", "unlabelled", "model", "backbone", "encoder_folder")


class SiteConfig(ClientSettings):
    """The content of site.toml. `make docs` puts the docstrings into docs/settings.md."""

    version: Annotated[int, AfterValidator(partial(protocol.not_newer, newest=_VERSION))] = _VERSION
    """This is the version of the file's format."""
    name: protocol.SiteName
    """Peers know the site by this name."""
    language: Language | None = None
    """With `english`, a table is never taken for [another language](data.md#languages)."""
    encoder: str = Field(min_length=1)
    """The site refuses a run that names another encoder than this one."""
    fixed_encoder: str | None = None
    """This is the same encoder as `NAME@commit`, from the invitation."""
    encoder_folder: str | None = Field(default=None, min_length=1)
    """This folder holds a copy of the encoder, for a site that cannot reach the hub."""
    store: str = Field(default="store", min_length=1)
    """This folder, by default `store`, holds the classifier, the ledger and the logs."""
    device: Device = "auto"
    """The site trains and labels on this device."""
    precision: Precision = "auto"
    """The site trains and labels in this precision."""
    strategies: tuple[str, ...] = ("fktke",)
    """The site accepts these strategies, by default only `fktke`."""
    share_scores: bool = False
    """The coordinator gets the scores on `test` too, but never under `epsilon`."""
    accept_public_sets: bool = False
    """The site takes the public set that a run sends, in place of its invitation's."""

    @field_validator("strategies", mode="before")
    @classmethod
    def _with_commas(cls, value: object) -> object:
        return value.split(",") if isinstance(value, str) else value


@dataclass(frozen=True)
class SiteFolder:
    """A site's folder, and the configuration that was read from it."""

    folder: Path
    config: SiteConfig

    @classmethod
    def open(cls, folder: Path, config: Path | None = None) -> "SiteFolder":
        """Read the folder that `create` made, with its own configuration or a copy of it."""
        return cls(folder.resolve(), read_toml(SiteConfig, config or folder / CONFIG_FILE))

    @staticmethod
    def values_in(path: Path) -> dict[str, object]:
        """Return the settings in a client's TOML file, whose paths start from its folder."""
        values = read_toml(ClientSettings, path).model_dump(exclude_unset=True)
        return values | {
            key: beside(path.parent, values[key]) for key in _PATH_KEYS if key in values
        }

    @classmethod
    def create(
        cls, folder: Path, invitation: Invitation, values: Mapping[str, object]
    ) -> tuple["SiteFolder", list[str]]:
        """Check a site's files, then make its folder and its key. Return the warnings too."""
        encoder = invitation.terms.settings.encoder
        at_commit = fixed(encoder, invitation.fixed_encoder)
        paths = {key: beside(Path(), str(values[key])) for key in _PATH_KEYS if key in values}
        model = {} if "model" in values else {"backbone": paths.get("encoder_folder", at_commit)}
        invited_to = {"encoder": encoder, "fixed_encoder": invitation.fixed_encoder}
        site = cls(folder.resolve(), parse(SiteConfig, {**invited_to, **model, **values, **paths}))
        warnings = site.check(invitation, is_new=True)
        invited = invitation.terms.settings
        if invited.is_as_printed and invited.strategy not in site.strategies(invitation):
            raise FktkeError(
                f"the invitation is for {invited.strategy}, which neither guards single records nor"
                f" screens peers; to agree to that, add --set strategies={invited.strategy}"
            )
        with new_folder(folder) as draft:
            cls(draft, site.config).accept(invitation)
            keys.create_site_key(draft / KEY_FILE, draft / PUBLIC_KEY_FILE)
            site.write_config(draft / CONFIG_FILE)
        return site, warnings

    def write_config(self, path: Path) -> None:
        """Write the configuration. An empty table would swallow the lines that are added later."""
        values = {key: value for key, value in self.config if value not in (None, {}, ())}
        write_atomically(path, tomli_w.dumps(values).encode())

    @property
    def store(self) -> Path:
        """Where the site's classifier and logs are kept."""
        return private_folder((self.folder / Path(self.config.store).expanduser()).resolve())

    @property
    def received_public_set(self) -> Path:
        """Where a public set is kept that came with a run."""
        return self.store / "public_set.json"

    @property
    def secret(self) -> bytes | None:
        """What the noise of the site's releases follows from: its private key, if that is there."""
        key = self.folder / KEY_FILE
        return key.read_bytes() if key.exists() else None

    @property
    def partners(self) -> Partners:
        """Whose files the site takes."""
        return Partners(self.folder, self.config.name)

    @property
    def encoder(self) -> str:
        """The encoder's folder at the site, or its name on the hub."""
        config = self.config
        return beside(
            self.folder, config.encoder_folder or fixed(config.encoder, config.fixed_encoder)
        )

    @property
    def spec(self) -> ClientSpec:
        """The site's data and model. It blocks the partners that a roster has removed."""
        config = self.config
        data = config.data and beside(self.folder, config.data)
        spec = client_spec(config.name, data, config, self.folder, Settings(backbone=self.encoder))
        return replace(spec, block=(*spec.block, *self.partners.removed))

    def tables(self, public_set: PublicSet) -> ClientTables:
        """Read the site's tables under today's labels. A faulty row is noted, and left out."""
        tables = ClientTables.scan(
            self.spec.following(public_set.former_labels), public_set.texts, row_by_row=True
        )
        if not (tables.private or tables.predicted):
            refuse(
                tables.faults
                or ["the site has no examples; name a table with --data, or set predictions"]
            )
        return tables

    def agreement(self, invitation: Invitation) -> Agreement:
        """Return the terms that the site's operator has agreed to."""
        if not (path := self.folder / AGREEMENT_FILE).exists():
            write_json(path, Agreement.of_older_site(invitation, Ledger(self.store)).model_dump())
        return Agreement.from_json(path.read_bytes(), path)

    def accept(self, invitation: Invitation) -> None:
        """Make an invitation the site's, and agree to its terms."""
        write_json(self.folder / AGREEMENT_FILE, Agreement.of(invitation).model_dump())
        invitation.copy_to(self.folder / INVITATION_FILE)

    def strategies(self, invitation: Invitation) -> tuple[str, ...]:
        """Return the strategies that the site's operator has agreed to."""
        if self.config.version == 1 and self.config.strategies == ("fktke", "fktke-paper"):
            return (invitation.terms.settings.strategy,)  # Version 1 listed both unasked.
        return self.config.strategies

    def require_agreed(self, settings: SharedSettings, invitation: Invitation) -> None:
        """Refuse a run's settings, unless the site's operator has agreed to them."""
        strategy = settings.strategy
        encoder = settings.encoder
        strategies = self.strategies(invitation)
        if strategy not in strategies:
            raise FktkeError(f"the site accepts only {', '.join(strategies)}, not {strategy!r:.80}")
        if encoder != self.config.encoder:
            raise FktkeError(
                f"the site was sent the encoder {encoder!r:.200}, not the one that it agreed to"
            )
        if settings.encoder_prefix != invitation.terms.settings.encoder_prefix:
            raise RefusalError("the run has another encoder_prefix than the invitation")
        if looser := self.agreement(invitation).looser_in(Agreement.of(invitation)):
            raise RefusalError(
                f"the invitation is looser than the site has agreed to ({'; '.join(looser)}); its"
                " operator can agree with `fktke site accept`"
            )
        invitation.require_no_looser(settings)

    def with_full_paths(self) -> "SiteFolder":
        """Return the site with no path that depends on the home folder, which Flower's lacks."""
        given = self.config.model_dump(include=set(_PATH_KEYS), exclude_none=True)
        paths = {key: beside(self.folder, path) for key, path in given.items()}
        config = self.config.model_copy(update=paths | {"store": str(self.store)})
        return SiteFolder(self.folder, config)

    def invitation(self) -> Invitation:
        """Read the invitation as it is now."""
        return Invitation.read(self.folder / INVITATION_FILE)

    def settings(self, shared: SharedSettings) -> Settings:
        """Lay what only the site may decide over a run's settings."""
        return parse(Settings, shared.model_dump() | {"encoder": self.encoder})

    def check(self, invitation: Invitation, *, is_new: bool = False) -> list[str]:
        """Return the warnings, or raise with all that would keep the site from taking part.

        Once a site has joined, no row may decide whether it answers, or peers would learn of it.
        """
        public_set, settings = invitation.public_set, invitation.terms.settings
        checked = check_site_tables(self.tables(public_set), public_set.texts, public_set.labels)
        checked.errors += catch_all_errors(
            settings.catch_all, public_set.labels, public_set.former_labels
        )
        if not is_new:
            checked.warnings += [f"left out: {error}" for error in checked.errors]
            checked.errors = []
        check_models(checked, self.encoder, settings.prompt_tokens)
        if self.config.predictions and settings.epsilon is not None:
            checked.errors.append(f"{PREDICTIONS_VOID_EPSILON}; the invitation has one")
        if not checked.errors:
            self._require_the_invited_encoder(invitation)
        if not (checked.errors or self.config.language == "english"):
            remedy = "ask the coordinator for a federation with --set language=multilingual"
            found = language_errors(checked, self.encoder, remedy)
            (checked.errors if is_new else checked.warnings).extend(found)
        for strategy in self.config.strategies:
            with checked.noting_errors("setting strategies"):
                require_deployable(strategy)
        refuse(checked.errors)
        return checked.warnings

    def _require_the_invited_encoder(self, invitation: Invitation) -> None:
        own, sample = find_checkpoint(self.encoder), invitation.encoder_sample
        name = fixed(invitation.terms.settings.encoder, invitation.fixed_encoder)
        if self.config.encoder_folder and not sample:
            with suppress(FktkeError):  # Where the hub is out of reach, the peers will tell.
                sample = sample_of(find_checkpoint(name))
        if sample and not are_alike(sample, sample_of(own)):
            raise FktkeError(
                f"{self.encoder} computes other embeddings than the invitation's encoder; the site"
                f" needs a copy of {name}"
            )
        if invitation.terms.settings.has_probes:
            probe_texts(own)
