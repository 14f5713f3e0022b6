"""An exchange with no server: the site's own client and a relay, fed with signed files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from flwr.common import Code, FitRes, NDArrays, Status, ndarrays_to_parameters
from pydantic import AwareDatetime, Field

from fktke_flwr.data.client_tables import ClientTables
from fktke_flwr.deployment.broadcast_file import BroadcastFile
from fktke_flwr.deployment.protocol import Document, Invitation, SiteName
from fktke_flwr.deployment.site_client import SiteClient
from fktke_flwr.deployment.site_folder import KEY_FILE, SiteFolder
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.files import digest, write_json
from fktke_flwr.memory.screening import screen
from fktke_flwr.memory.store import CURRENT, MemoryStore
from fktke_flwr.settings import Strict
from strategies.base import Config, Recorder
from strategies.fktke import Relay
from strategies.messages import Exchange
from strategies.roster import SimulatedRoster

_RECEIPTS_FILE = "received.json"
_CLOCK_ERROR = timedelta(days=1)


class _Receipt(Strict):
    time: AwareDatetime
    taken_in_by: str = ""
    """A digest of the site's settings and examples, once the file is in its classifier."""


class _Receipts(Document):
    """The time of each peer's latest file. It is noted first, so no kill lets an older one in."""

    peers: dict[SiteName, _Receipt] = Field(default_factory=dict)


@dataclass(frozen=True)
class FileExchange:
    """One site's part in an exchange of files, on the terms of its invitation, in one round."""

    site: SiteFolder
    progress: Progress

    def broadcast(self, out: Path) -> None:
        """Write the site's broadcast, once its ledger and its log have it."""
        if not out.parent.is_dir():
            raise FktkeError(f"cannot write {out}: its folder is missing")
        if out.exists() and not BroadcastFile.is_replaceable(out, self.site.config.name):
            raise FktkeError(f"{out} exists, and is no broadcast of this site; name a new file")
        self._check()
        arrays, _, reply = self._client.fit([], self._config | {"deliveries": "[]"})
        self._require_success(reply)
        fields = {
            "site": self.site.config.name,
            "invitation": self._invitation.checksum,
            "time": datetime.now(UTC),
            "probes": reply.get("probes", ""),
        }
        file = BroadcastFile.model_validate(fields | BroadcastFile.pack(arrays))
        file.write(out, self.site.folder / KEY_FILE)

    def read(self, path: Path) -> BroadcastFile:
        """Read a file of this site's or of a trusted peer's."""
        file = BroadcastFile.read(path, self._invitation.checksum, self._exchange, self.site.key_of)
        if file.time > datetime.now(UTC) + _CLOCK_ERROR:  # It would shut out all later files.
            raise FktkeError(f"{path} is dated {file.time:%F}; one of the two clocks is wrong")
        if file.centres and file.probes != self._exchange.probe_fingerprint:
            raise FktkeError(
                f"{path} is about other probes than this site's, so the encoders differ"
            )
        return file

    def claims(self, file: BroadcastFile) -> Iterator[tuple[str, str, float]]:
        """Yield the text, the label and the confidence of every claim. A probe has one a centre."""
        said, public = file.broadcast(self._exchange), self._invitation.public_set
        labels = list(public.labels)
        yield from zip(
            public.texts, [labels[at] for at in said.labels], said.confidences.tolist(), strict=True
        )
        if on_probes := said.on_probes:
            for text, label, levels in zip(
                self._probes, on_probes.labels, on_probes.confidences.T.tolist(), strict=True
            ):
                yield from (
                    (text, labels[label], one)
                    for one in levels[:1] + list(filter(None, levels[1:]))
                )

    def receive(self, paths: Sequence[Path]) -> list[str]:
        """Take in the files that are new, or none if any is refused. Return their sites."""
        files, refusals = {}, []
        for path in paths:
            try:
                files[path] = self.read(path)
            except FktkeError as error:
                refusals.append(str(error))
        if refusals:
            raise FktkeError("\n".join([*refusals, "nothing was taken in"]))
        with FileLock(self.site.store / ".receive.lock"):
            if new := self._newest(files):
                self._check()
                self._note(new.values(), taken_in_by="")
                self._require_success(self._client.evaluate(*self._relayed(new))[2])
                self._note(new.values(), self._state)
        return sorted(new)

    def _newest(self, files: Mapping[Path, BroadcastFile]) -> dict[str, BroadcastFile]:
        receipts, new = self._receipts().peers, dict[str, BroadcastFile]()
        heard, blocked = self._heard_and_blocked()
        for path, file in sorted(files.items(), key=lambda item: item[1].time, reverse=True):
            held = new.get(file.site) or receipts.get(file.site)
            is_in = file.site in new or (
                file.site in heard
                and isinstance(held, _Receipt)
                and held.taken_in_by == self._state
            )
            if file.site == self.site.config.name:
                why = "is the site's own broadcast"
            elif file.site in blocked:
                why = f"is from {file.site}, who is blocked"
            elif held and file.time < held.time:
                why = f"is older than another file of {file.site}"
            elif held and file.time == held.time and is_in:
                why = f"repeats a file of {file.site}"
            else:
                new[file.site] = file
                continue
            self.progress(f"{path} {why}, and changes nothing")
        return new

    def _heard_and_blocked(self) -> tuple[set[str], set[str]]:
        store, listed = MemoryStore(self.site.store / CURRENT), set(self.site.spec.block)
        if not store.path.exists():
            return set(), listed
        memory = store.read().memory
        return set(memory.peers), listed | memory.blocked_peers

    def _relayed(self, files: Mapping[str, BroadcastFile]) -> tuple[NDArrays, Config]:
        name, exchange = self.site.config.name, self._exchange
        roster = SimulatedRoster(sorted({name, *files}))
        relay = Relay(
            roster, exchange, Recorder(), list(self._invitation.public_set.labels), screen
        )
        replies = {
            peer: FitRes(
                Status(Code.OK, ""),
                ndarrays_to_parameters(file.broadcast(exchange).arrays),
                0,
                {"fingerprint": exchange.fingerprint, "probes": file.probes},
            )
            for peer, file in files.items()
        }
        relay.aggregate(1, replies)
        arrays, config = relay.delivery(name)
        return arrays, self._config | config

    def _receipts(self) -> _Receipts:
        path = self.site.store / _RECEIPTS_FILE
        return _Receipts.from_json(path.read_bytes(), path) if path.exists() else _Receipts()

    def _note(self, files: Collection[BroadcastFile], taken_in_by: str) -> None:
        new = {one.site: _Receipt(time=one.time, taken_in_by=taken_in_by) for one in files}
        receipts = _Receipts(peers=self._receipts().peers | new)
        write_json(self.site.store / _RECEIPTS_FILE, receipts.model_dump(mode="json"))

    def _check(self) -> None:
        for warning in self.site.check(self._invitation):
            self.progress(f"warning: {warning}")

    def _require_success(self, reply: Config) -> None:
        if failure := reply.get("failure"):
            raise FktkeError(str(failure))

    @property
    def _client(self) -> SiteClient:
        return _FileClient(self.site, "by files", self.progress)

    @cached_property
    def _state(self) -> str:
        spec, public = self.site.spec, self._invitation.public_set.texts
        own = ClientTables.read(spec, public if spec.predictions else []).examples
        return digest(self.site.config.model_dump_json(), own.texts, own.labels)

    @cached_property
    def _invitation(self) -> Invitation:
        return self.site.invitation()

    @cached_property
    def _probes(self) -> list[str]:
        return self.site.probes(self._invitation)

    @cached_property
    def _exchange(self) -> Exchange:
        public, probes = self._invitation.public_set, self._probes
        sizes = len(public.texts), len(public.labels)
        return Exchange(1, *sizes, public.fingerprint, len(probes), digest(probes))

    @property
    def _config(self) -> Config:
        terms = self._invitation.terms.in_a_run()
        terms = terms.model_copy(
            update={"settings": terms.settings.model_copy(update={"rounds": 1})}
        )
        return {"client": self.site.config.name, "round": 1, "terms": terms.model_dump_json()}


class _FileClient(SiteClient):
    """Its replies stay on this machine, but for a broadcast's arrays."""

    def _cause(self, error: Exception) -> str:
        if not isinstance(error, FktkeError | OSError):
            raise error
        return str(error)

    def _outgoing(self, config: Config, arrays: NDArrays, metrics: Config) -> Config:
        return super()._outgoing(config, arrays, metrics) if arrays else metrics
