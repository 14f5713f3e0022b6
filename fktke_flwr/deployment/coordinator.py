"""A coordinator's folder: its configuration, keys, public set and register of sites."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from filelock import FileLock, Timeout
from pydantic import Field, field_validator

from fktke_flwr import limits
from fktke_flwr.data.checks import catch_all_errors, require_something_to_label
from fktke_flwr.data.examples import Examples, read_examples, write_examples
from fktke_flwr.data.federation import beside
from fktke_flwr.data.labels import (
    class_count_errors,
    label_lines,
    look_alike_errors,
    read_label_file,
)
from fktke_flwr.data.listing import find_table
from fktke_flwr.deployment import keys, protocol
from fktke_flwr.deployment.invitation import INVITATION_FILE, Invitation
from fktke_flwr.deployment.partners import RosterFile
from fktke_flwr.deployment.protocol import PublicSet
from fktke_flwr.deployment.renaming import renamed
from fktke_flwr.deployment.signed_files import next_number
from fktke_flwr.errors import FktkeError, name_some, refuse
from fktke_flwr.files import lock_or_refuse, new_folder, read_small, write_atomically, write_json
from fktke_flwr.models.checkpoints import find_checkpoint, fixed
from fktke_flwr.models.vocabulary import probe_texts
from fktke_flwr.processes.environment import is_listening
from fktke_flwr.runs.registry import require_deployable
from fktke_flwr.settings import (
    DeployedSettings,
    Strict,
    parse,
    read_toml,
    without_probes_unless_named,
)

CONFIG_FILE = "coordinator.toml"

_SITES_FILE = "sites.json"
_ISSUED_FILE = "issued.json"
_SERVING_LOCK_FILE = ".link.lock"


class CoordinatorConfig(Strict):
    """The content of coordinator.toml. docs/settings.md explains each key."""

    version: protocol.VersionWithProbes = protocol.VERSION_WITH_PROBES
    address: protocol.Address | None = None
    listen: protocol.Address | None = None
    control_port: int = Field(default=9092, gt=0, lt=2**16)
    tls: bool = True
    authentication: bool = True
    fixed_encoder: str | None = None
    encoder_samples: dict[str, protocol.Sample] | None = None
    encoder_folder: str | None = Field(default=None, min_length=1)
    settings: DeployedSettings = DeployedSettings(probe_centres=0)

    _before_probes = field_validator("settings", mode="before")(without_probes_unless_named)


@dataclass(frozen=True)
class Coordinator:
    """A coordinator's folder, and the configuration that was read from it."""

    folder: Path
    config: CoordinatorConfig

    def __post_init__(self) -> None:
        if self.config.authentication and not self.config.tls:
            raise FktkeError("Flower authenticates only over TLS; switch both off, or neither")
        require_deployable(self.config.settings.strategy)

    @classmethod
    def open(cls, folder: Path) -> "Coordinator":
        """Read the folder that `create` made."""
        return cls(folder.resolve(), read_toml(CoordinatorConfig, folder / CONFIG_FILE))

    @classmethod
    def create(
        cls,
        folder: Path,
        values: Mapping[str, object],
        public: str | None,
        text_column: str,
        labels: Path,
    ) -> "Coordinator":
        """Make a new federation, with its certificate authority and invitation."""
        listen = values["address"] and _everywhere_unless_local(str(values["address"]))
        coordinator = cls(folder.resolve(), parse(CoordinatorConfig, {"listen": listen, **values}))
        public_set = _read_public_set(public, text_column, labels)
        if errors := look_alike_errors(public_set.labels, public_set.labels):
            raise FktkeError(f"{labels}: {errors[0]}")
        require_something_to_label(len(public_set.texts), coordinator.config.settings)
        refuse(catch_all_errors(coordinator.config.settings.catch_all, public_set.labels))
        with new_folder(folder) as draft:
            if public_set.texts:
                write_examples(draft / "public.csv", Examples(public_set.texts))
            write_atomically(draft / "labels.txt", label_lines(public_set.labels))
            keys.create_authority(draft / "ca.crt", draft / "ca.key")
            config = coordinator.config.model_dump(exclude_none=True)
            write_atomically(draft / CONFIG_FILE, tomli_w.dumps(config).encode())
        return coordinator

    @property
    def addresses(self) -> tuple[str, str]:
        """The address that sites dial, and the one to listen on."""
        if not (address := self.config.address):
            raise FktkeError(
                f"the federation exchanges files; for a server, add an `address` to {CONFIG_FILE}"
            )
        return address, self.config.listen or _everywhere_unless_local(address)

    @property
    def authority(self) -> Path | None:
        """The authority's certificate, or none without TLS."""
        return self.folder / "ca.crt" if self.config.tls else None

    def serving(self) -> AbstractContextManager[object]:
        """Mark the coordinator as started, for the length of a `with` block."""
        refusal = f"the coordinator in {self.folder} is running already"
        # `is_serving` holds the lock for a moment.
        return lock_or_refuse(self.folder / _SERVING_LOCK_FILE, refusal, seconds=1)

    @property
    def is_serving(self) -> bool:
        """Whether this coordinator's SuperLink is up. Another's may be using the same port."""
        try:
            with FileLock(self.folder / _SERVING_LOCK_FILE).acquire(blocking=False):
                return False
        except Timeout:
            return is_listening(self.config.control_port)

    def public_set(self) -> PublicSet:
        """Read public.csv and labels.txt as they are now."""
        table = find_table(self.folder, "public")
        return renamed(
            _read_public_set(table, "text", self.folder / "labels.txt"), self._issued(), ()
        )

    def probes(self, settings: DeployedSettings) -> list[str]:
        """Return a run's probes, for which the encoder's tokenizer is all that is loaded."""
        encoder = beside(
            self.folder,
            self.config.encoder_folder or fixed(settings.encoder, self.config.fixed_encoder),
        )
        return probe_texts(find_checkpoint(encoder)) if settings.has_probes else []

    def invite(self, renames: Sequence[str] = ()) -> Invitation:
        """Write the invitation anew. Each `OLD=NEW` renames a label, or merges it into another."""
        config, issued, label_file = self.config, self._issued(), self.folder / "labels.txt"
        listed = _read_public_set(find_table(self.folder, "public"), "text", label_file)
        public_set = renamed(listed, issued, renames)
        require_something_to_label(len(public_set.texts), config.settings)
        refuse(
            catch_all_errors(config.settings.catch_all, public_set.labels, public_set.former_labels)
        )
        invitation = Invitation(
            address=config.address,
            authority=self.authority.read_text() if self.authority else None,
            authentication=config.authentication,
            terms=protocol.terms_of(config.settings, public_set.fingerprint),
            fixed_encoder=config.fixed_encoder,
            encoder_sample=(config.encoder_samples or {}).get(config.settings.encoder),
            public_set=public_set,
        )
        # The copy is the federation's history, wherever the invitation is moved to.
        if issued and invitation.says_the_same_as(issued):
            issued.copy_to(self.folder / _ISSUED_FILE)
        else:
            (invitation.after(issued) if issued else invitation).write(self.folder / _ISSUED_FILE)
        if public_set.labels != listed.labels:
            write_atomically(label_file, label_lines(public_set.labels))
        written = Invitation.read(self.folder / _ISSUED_FILE)
        written.copy_to(self.folder / INVITATION_FILE)
        return written

    def write_roster(self, out: Path) -> RosterFile:
        """Sign the keys of all registered sites."""
        with self.register_lock():
            register = self.register()
            if keyless := [name for name in register.sites if name not in register.keys]:
                raise FktkeError(
                    f"no key is kept for {name_some(keyless)}; give each site's with `fktke"
                    " coordinator register`"
                )
            if not register.sites:
                raise FktkeError("no site is registered; see `fktke coordinator register`")
            if out.exists() and not read_small(out, limits.SETTINGS_BYTES).startswith(
                RosterFile.opening()
            ):
                raise FktkeError(f"{out} exists, and is no roster; name a new file")
            roster = RosterFile(
                signer=keys.key_in_certificate((self.folder / "ca.crt").read_text()),
                number=next_number(register.last_roster),
                partners={name: register.keys[name] for name in sorted(register.sites)},
                removed=sorted(register.keys.keys() - register.sites.keys()),
            )
            self.change_register(last_roster=roster.number)
            roster.write(out, self.folder / "ca.key")
        return roster

    @property
    def has_register(self) -> bool:
        """Whether any site was ever registered."""
        return (self.folder / _SITES_FILE).exists()

    def register_lock(self) -> FileLock:
        """Return the lock to hold while the register, or the SuperLink's copy of it, changes."""
        return FileLock(self.folder / ".sites.lock")

    def register(self) -> "Register":
        """Read the register of sites."""
        path = self.folder / _SITES_FILE
        return (
            Register.from_json(path.read_bytes(), path) if self.has_register else Register(sites={})
        )

    def sites(self) -> dict[str, str | None]:
        """Return each registered site's node id, which is `None` where no server asks for one."""
        return self.register().sites

    def change_register(self, **changes: object) -> None:
        """Replace parts of the register."""
        values = self.register().model_dump(exclude={"version"}) | changes
        write_json(self.folder / _SITES_FILE, parse(Register, values).model_dump())

    def _issued(self) -> Invitation | None:
        files = (self.folder / name for name in (_ISSUED_FILE, INVITATION_FILE))
        return next((Invitation.read(one) for one in files if one.exists()), None)


class Register(protocol.Document):
    """The content of sites.json."""

    version: protocol.VersionWithProbes = protocol.VERSION_WITH_PROBES
    sites: dict[protocol.SiteName, str | None]
    keys: dict[protocol.SiteName, str] = {}
    """The public keys, those of revoked sites too."""
    last_roster: int = 0


def _read_public_set(table: str | Path | None, text_column: str, label_file: Path) -> PublicSet:
    most = limits.PUBLIC_TEXTS
    public = read_examples(table, text_column, None, most_rows=most) if table else Examples([])
    if public.images:
        raise FktkeError(f"{table} holds images, and a deployment needs text")
    labels = read_label_file(label_file)
    if errors := class_count_errors(labels):
        raise FktkeError(f"{label_file}: {errors[0]}")
    return PublicSet(texts=public.texts, labels=labels)


def _everywhere_unless_local(address: str) -> str:
    host, _, port = address.rpartition(":")
    is_local = host == "localhost" or host.startswith("127.")
    return f"{'127.0.0.1' if is_local else '0.0.0.0'}:{port}"
