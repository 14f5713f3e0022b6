"""A site's folder. Every path and model that a site uses is named here, by the site."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import tomli_w
from pydantic import AfterValidator, Field, field_validator

from fktke_flwr.data.checks import check_site_tables
from fktke_flwr.data.federation import ClientSpec, beside, client_spec
from fktke_flwr.deployment import keys, protocol
from fktke_flwr.deployment.coordinator import INVITATION_FILE
from fktke_flwr.deployment.protocol import Invitation
from fktke_flwr.errors import FktkeError, refuse
from fktke_flwr.files import new_folder, private_folder, write_atomically
from fktke_flwr.models.checkpoints import find_checkpoint, fixed
from fktke_flwr.models.checks.language import language_errors
from fktke_flwr.models.vocabulary import probe_texts, whole_words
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
PUBLIC_KEY_FILE = "site.pub"

_VERSION = 2
_PEERS = "peers"
_PATH_KEYS = ("data", "predictions", "test", "model", "backbone", "encoder_folder")


class SiteConfig(ClientSettings):
    """The content of site.toml. docs/deployment.md explains each key."""

    version: Annotated[int, AfterValidator(partial(protocol.not_newer, newest=_VERSION))] = _VERSION
    name: protocol.SiteName
    language: Language | None = None
    encoder: str = Field(min_length=1)
    fixed_encoder: str | None = None
    encoder_folder: str | None = Field(default=None, min_length=1)
    store: str = Field(default="store", min_length=1)
    device: Device = "auto"
    precision: Precision = "auto"
    strategies: tuple[str, ...] = ("fktke",)
    share_scores: bool = False
    accept_public_sets: bool = False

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
        warnings = site.check(invitation)
        invited = invitation.terms.settings
        if invited.is_as_printed and invited.strategy not in site.strategies(invitation):
            raise FktkeError(
                f"the invitation is for {invited.strategy}, which neither guards single records nor"
                f" screens peers; to agree to that, add --set strategies={invited.strategy}"
            )
        with new_folder(folder) as draft:
            invitation.copy_to(draft / INVITATION_FILE)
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
    def spec(self) -> ClientSpec:
        """The site's data and model."""
        data = self.config.data and beside(self.folder, self.config.data)
        defaults = Settings(backbone=self._encoder)
        return client_spec(self.config.name, data, self.config, self.folder, defaults)

    def strategies(self, invitation: Invitation) -> tuple[str, ...]:
        """Return the strategies that the site's operator has agreed to."""
        if self.config.version == 1 and self.config.strategies == ("fktke", "fktke-paper"):
            return (invitation.terms.settings.strategy,)  # Version 1 listed both unasked.
        return self.config.strategies

    def require_agreed(self, settings: SharedSettings, invitation: Invitation) -> None:
        """Refuse a run's settings, unless the site's operator has agreed to them."""
        strategy, encoder, strategies = (
            settings.strategy,
            settings.encoder,
            self.strategies(invitation),
        )
        if strategy not in strategies:
            raise FktkeError(f"the site accepts only {', '.join(strategies)}, not {strategy!r:.80}")
        if encoder != self.config.encoder:
            raise FktkeError(
                f"the site was sent the encoder {encoder!r:.200}, not the one that it agreed to"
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

    def probes(self, invitation: Invitation) -> list[str]:
        """Return the probes of the invitation's terms, if those have any."""
        if not invitation.terms.settings.has_probes:
            return []
        return probe_texts(find_checkpoint(self._encoder))

    def named_probes(self, invitation: Invitation) -> list[str]:
        """Return the probes of which a broadcast file of version 1 speaks."""
        from fktke_flwr.memory.migration import named_probes

        return named_probes(
            whole_words(find_checkpoint(self._encoder)), invitation.public_set.labels
        )

    def key_of(self, name: str) -> Path | None:
        """Return the public key of the site itself, or of a peer that it trusts."""
        is_own = name == self.config.name
        path = self.folder / PUBLIC_KEY_FILE if is_own else self.folder / _PEERS / f"{name}.pub"
        return path if path.is_file() else None

    def trust(self, name: str, public_key: Path) -> str:
        """Accept a peer's files from now on, and return its key's fingerprint."""
        protocol.check_site_name(name)
        fingerprint = keys.fingerprint(public_key)
        if name == self.config.name:
            raise FktkeError(f"{name} is this site's own name")
        trusted = [path.stem for path in self.folder.glob(f"{_PEERS}/*.pub")]
        for other in [self.config.name, *trusted]:
            held = self.key_of(other)
            if held and other == name and keys.fingerprint(held) != fingerprint:
                raise FktkeError(f"another key is trusted for {name}; to replace it, delete {held}")
            if held and other != name and keys.fingerprint(held) == fingerprint:
                raise FktkeError(
                    f"{public_key} is the key of {other}, and a key speaks for one site"
                )
        write_atomically(
            private_folder(self.folder / _PEERS) / f"{name}.pub", public_key.read_bytes()
        )
        return fingerprint

    def settings(self, shared: SharedSettings) -> Settings:
        """Lay what only the site may decide over a run's settings."""
        return parse(Settings, shared.model_dump() | {"encoder": self._encoder})

    def check(self, invitation: Invitation) -> list[str]:
        """Return the warnings, or raise with all that would keep the site from taking part."""
        public_set = invitation.public_set
        checked = check_site_tables(self.spec, public_set.texts, public_set.labels)
        check_models(checked, self._encoder, invitation.terms.settings.prompt_tokens)
        if not (self.config.data or self.config.predictions):
            raise FktkeError(
                "the site has no examples; name a table with --data, or set predictions"
            )
        if self.config.predictions and invitation.terms.settings.epsilon is not None:
            checked.errors.append(f"{PREDICTIONS_VOID_EPSILON}; the invitation has one")
        if not (checked.errors or self.config.language == "english"):
            remedy = "ask the coordinator for a federation with --set language=multilingual"
            checked.errors += language_errors(checked, self._encoder, remedy)
        if not checked.errors:
            self.probes(invitation)
        for strategy in self.config.strategies:
            with checked.noting_errors("setting strategies"):
                require_deployable(strategy)
        refuse(checked.errors)
        return checked.warnings

    @property
    def _encoder(self) -> str:
        config = self.config
        return beside(
            self.folder, config.encoder_folder or fixed(config.encoder, config.fixed_encoder)
        )
