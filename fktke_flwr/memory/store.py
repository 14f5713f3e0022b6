"""The memory on disk: one file, replaced whole, by one writer at a time."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.anchors import Anchor, Anchors
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.contents import Memory, Restraint, Rule
from fktke_flwr.memory.settling import settle
from fktke_flwr.memory.traces import Trace, consolidate
from fktke_flwr.records import CLASSIFIER_FILE, RecordFormat, under

_FORMAT = RecordFormat("fktke memory", version=2)
_FIRST_KERNEL = {"sharpness": 3.0, "ridge": 0.3}  # Version 1 had no other.


class MemoryStore:
    """The memory in a client's folder. Nothing here needs a model."""

    def __init__(self, folder: Path):
        self.path = folder / "memory.safetensors"

    def read(self) -> tuple[Memory, Tensor]:
        """Return the memory, and the coefficients that pool its evidence."""
        self._must_exist()
        header, tensors = _FORMAT.read(self.path)
        rule = _FIRST_KERNEL | header["rule"] | {"query": tuple(header["rule"].get("query", ()))}
        memory = Memory(
            owner=header["owner"],
            model_id=header["model_id"],
            rule=Rule(**rule),
            labels=header["labels"],
            claims=_claims(header["texts"], header["clients"], tensors),
            embeddings=tensors["embeddings"],
            anchors=Anchors([Anchor(**one) for one in header["anchors"]], tensors["anchors"]),
            deleted_traces=frozenset(header["deleted_traces"]),
            forgotten_peers=frozenset(header["forgotten_peers"]),
            vouched_peers=frozenset(header.get("vouched_peers", ())),
            relay_standings=header.get("relay_standings", {}),
            standings=header.get("standings", {}),
            restraint=Restraint(**header.get("restraint", {})),
        )
        return memory, tensors["coefficients"]

    def stamp(self) -> tuple[int, ...]:
        """Return a value that changes whenever the file does."""
        self._must_exist()
        status = self.path.stat()
        return status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size

    def update(self, change: Callable[[Memory], Memory]) -> None:
        """Change the memory."""
        self._must_exist()
        self.replace(lambda: change(self.read()[0]))

    def replace(self, make: Callable[[], Memory]) -> None:
        """Make and write the memory under one lock, so that no concurrent change is lost."""
        with self.lock():
            self._write(make())

    def lock(self) -> FileLock:
        """Return the lock that every writer holds."""
        return FileLock(self.path.with_name(".memory.lock"))

    def traces(self, words: str, label: str | None, peer: str | None) -> list[Trace]:
        """Return the traces whose text holds all the words, and that fit the filters given."""
        memory, _ = self.read()
        if label is not None:
            memory.require_label(label)
        if peer is not None:
            memory.require_peer(peer)
        wanted = words.casefold().split()
        return [
            trace
            for _, trace in consolidate(memory)
            if all(word in trace.text.casefold() for word in wanted)
            and label in (None, trace.label)
            and peer in (None, *trace.peers)
        ]

    def forget(self, peer: str, *, block: bool = True) -> None:
        """Take back all that `peer` contributed."""
        self.update(lambda memory: memory.forgetting(peer, block=block))

    def vouch(self, peer: str, *, trusted: bool = True) -> None:
        """Hear `peer` whatever screening finds, or take that back."""
        self.update(lambda memory: memory.vouching(peer, trusted=trusted))

    def delete_trace(self, trace_id: str) -> None:
        """Delete one trace."""

        def delete(memory: Memory) -> Memory:
            known = {trace.id for _, trace in consolidate(memory)} | memory.deleted_traces
            if trace_id not in known:
                raise FktkeError(f"{memory.owner} has no trace {trace_id!r}")
            return memory.deleting(trace_id)

        self.update(delete)

    def _write(self, changed: Memory) -> None:
        memory, coefficients = settle(changed)
        header = {
            "owner": memory.owner,
            "model_id": memory.model_id,
            "rule": asdict(memory.rule),
            "labels": memory.labels,
            "texts": memory.claims.texts,
            "clients": memory.claims.clients,
            "anchors": [asdict(anchor) for anchor in memory.anchors.items],
            "deleted_traces": sorted(memory.deleted_traces),
            "forgotten_peers": sorted(memory.forgotten_peers),
            "vouched_peers": sorted(memory.vouched_peers),
            "relay_standings": memory.relay_standings,
            "standings": memory.standings,
            "restraint": asdict(memory.restraint),
        }
        tensors = {
            **{
                f"claims.{name}": one if one.is_floating_point() else one.int()
                for name, one in memory.claims.tensors().items()
            },
            "embeddings": memory.embeddings,
            "anchors": memory.anchors.embeddings,
            "coefficients": coefficients,
        }
        _FORMAT.write(self.path, header, tensors)

    def absence(self) -> FktkeError:
        """Return the error that says why the folder has no memory."""
        folder = self.path.parent
        if (folder / CLASSIFIER_FILE).is_file():
            return FktkeError(f"{folder} has no memory: only fktke and fktke-paper keep one")
        return FktkeError(
            f"{folder} has no {self.path.name}; after a finished run, name RUN/clients/NAME, or a"
            " site's store/current"
        )

    def _must_exist(self) -> None:
        if not self.path.is_file():
            raise self.absence()


def _claims(texts: list[str], clients: list[str], tensors: Mapping[str, Tensor]) -> Claims:
    if "labels" in tensors:  # Version 1 has a table.
        return Claims.from_table(texts, clients, tensors["labels"].long(), tensors["confidences"])
    stored = under("claims.", tensors)
    wide = {name: one if one.is_floating_point() else one.long() for name, one in stored.items()}
    return Claims(texts, clients, **wide)
