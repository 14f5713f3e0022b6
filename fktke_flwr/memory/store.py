"""The memory on disk: one file, replaced whole, by one writer at a time."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.claims import Anchor, Anchors, Claims
from fktke_flwr.memory.memory import FittedMemory, HarmLimit, Memory, MemoryConfig
from fktke_flwr.tensor_files import CLASSIFIER_FILE, TensorFormat, under

MEMORY_FILE = "memory.safetensors"
CURRENT = "current"
"""In a site's store, this link names the folder of the classifier that is in use."""

_FORMAT = TensorFormat("fktke memory", version=3)
_FIRST_KERNEL = {"sharpness": 3.0, "ridge": 0.3}  # Version 1 had no other.


class MemoryStore:
    """The memory in a client's folder. Nothing here needs a model."""

    def __init__(self, folder: Path):
        self.path = folder / MEMORY_FILE

    def read(self) -> FittedMemory:
        """Return the memory, and the coefficients that pool its evidence."""
        self.require_file()
        header, tensors = _FORMAT.read(self.path)
        config = _FIRST_KERNEL | header["rule"] | {"query": tuple(header["rule"].get("query", ()))}
        memory = Memory(
            owner=header["owner"],
            model_id=header["model_id"],
            config=MemoryConfig(**config),
            labels=header["labels"],
            claims=_claims(header["texts"], header["clients"], tensors),
            embeddings=tensors["embeddings"],
            anchors=Anchors([Anchor(**one) for one in header["anchors"]], tensors["anchors"]),
            deleted_traces=frozenset(header["deleted_traces"]),
            blocked_peers=frozenset(header["forgotten_peers"]),
            vouched_peers=frozenset(header.get("vouched_peers", ())),
            reset_peers=frozenset(header.get("reset_peers", ())),
            withdrawn_texts=frozenset(header.get("withdrawn_texts", ())),
            relay_standings=header.get("relay_standings", {}),
            standings=header.get("standings", {}),
            harm_limit=HarmLimit(**header.get("restraint", {})),
        )
        return FittedMemory(memory, tensors["coefficients"])

    def write(self, fitted: FittedMemory) -> None:
        """Replace the file atomically. A writer holds `lock` from its read until after this."""
        memory, coefficients = fitted
        header = {
            "owner": memory.owner,
            "model_id": memory.model_id,
            "rule": asdict(memory.config),  # "rule" and "restraint" are the format's names.
            "labels": memory.labels,
            "texts": memory.claims.texts,
            "clients": memory.claims.clients,
            "anchors": [asdict(anchor) for anchor in memory.anchors.items],
            "deleted_traces": sorted(memory.deleted_traces),
            "forgotten_peers": sorted(memory.blocked_peers),
            "vouched_peers": sorted(memory.vouched_peers),
            "reset_peers": sorted(memory.reset_peers),
            "withdrawn_texts": sorted(memory.withdrawn_texts),
            "relay_standings": memory.relay_standings,
            "standings": memory.standings,
            "restraint": asdict(memory.harm_limit),
        }
        claims = memory.claims.tensors().items()
        tensors = {
            **{f"claims.{n}": one if one.is_floating_point() else one.int() for n, one in claims},
            "embeddings": memory.embeddings,
            "anchors": memory.anchors.embeddings,
            "coefficients": coefficients,
        }
        _FORMAT.write(self.path, header, tensors)

    def stamp(self) -> tuple[int, ...]:
        """Return a value that changes whenever the file does."""
        self.require_file()
        status = self.path.stat()
        return status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size

    def lock(self) -> FileLock:
        """Return the lock that every writer holds. A thread that holds it can take it again.

        A site's lock lies beside its classifiers, since a run replaces their folders.
        """
        folder = self.path.parent.resolve()
        place = folder.parent if (folder.parent / CURRENT).exists() else folder
        return FileLock(place / ".memory.lock", is_singleton=True)

    def absence(self) -> FktkeError:
        """Return the error that says why the folder has no memory."""
        folder = self.path.parent
        if (folder / CLASSIFIER_FILE).is_file():
            return FktkeError(f"{folder} has no memory: only fktke and fktke-paper keep one")
        return FktkeError(
            f"{folder} has no {self.path.name}; after a finished run, name RUN/clients/NAME, or a"
            " site's store/current"
        )

    def require_file(self) -> None:
        """Refuse a folder that has no memory."""
        if not self.path.is_file():
            raise self.absence()


def _claims(texts: list[str], clients: list[str], tensors: Mapping[str, Tensor]) -> Claims:
    if "labels" in tensors:  # Version 1 has a table.
        return Claims.from_table(texts, clients, tensors["labels"].long(), tensors["confidences"])
    stored = under("claims.", tensors)
    wide = {name: one if one.is_floating_point() else one.long() for name, one in stored.items()}
    return Claims(texts, clients, **wide)
