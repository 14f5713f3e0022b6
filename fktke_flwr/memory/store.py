"""The memory on disk: one file, replaced whole, by one writer at a time."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.anchors import Anchor, Anchors
from fktke_flwr.memory.centres import Centre, Centres
from fktke_flwr.memory.changes import Changes
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.fitting import FittedMemory, fit
from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.migration import migrated
from fktke_flwr.method.calibration import HarmLimit
from fktke_flwr.method.classifier import Classifier
from fktke_flwr.method.learning import Learnt
from fktke_flwr.tensor_files import CLASSIFIER_FILE, TensorFormat, under

MEMORY_FILE = "memory.safetensors"
CURRENT = "current"
"""In a site's store, this link names the folder of the classifier that is in use."""
RECEIVED = "received"
"""In a site's store, this folder has a folder of each peer's files."""
BEFORE = "before"
"""In a site's store, this folder has what was heard before the latest receipt."""

_FORMAT = TensorFormat("fktke memory", version=4)


class MemoryStore:
    """The memory in a client's folder. Nothing here needs a model."""

    def __init__(self, folder: Path):
        self.path = folder / MEMORY_FILE

    def read(self) -> Memory:
        """Return the memory. One of an earlier format is migrated, and the file stays as it is."""
        header, tensors = self._content()
        return _memory(header, tensors) if "fitted" in header else migrated(header, tensors)

    def read_fitted(self) -> FittedMemory:
        """Return the memory with its standings and its classifier."""
        header, tensors = self._content()
        if "fitted" not in header:
            return fit(migrated(header, tensors))
        learnt = None
        if classifier := under("classifier.", tensors):
            limit = HarmLimit(**header["fitted"]["harm_limit"])
            learnt = Learnt(Classifier(**classifier), limit, tensors["means"], tensors["counts"])
        return FittedMemory(_memory(header, tensors), header["fitted"]["standings"], learnt)

    def write(self, memory: Memory) -> FittedMemory:
        """Fit the memory, and replace the file. A writer holds `lock` from its read until then."""
        self._write(fitted := fit(memory))
        return fitted

    def write_only_heard(self, memory: Memory) -> None:
        """Store what a memory has heard, with nothing of the client's own and no classifier."""
        none = memory.anchors.where(lambda one: False)
        bare = replace(
            memory,
            anchors=none,
            example_counts={},
            changes=Changes(none),
            unlabelled=none.embeddings,
        )
        self._write(FittedMemory(bare, {}, None))

    def _write(self, fitted: FittedMemory) -> None:
        memory, heard, changes = fitted.memory, fitted.memory.heard, fitted.memory.changes
        header: dict[str, Any] = {
            "owner": memory.owner,
            "model_id": memory.model_id,
            "config": asdict(memory.config),
            "labels": memory.labels,
            "anchors": list(map(asdict, memory.anchors.items)),
            "example_counts": memory.example_counts,
            "texts": heard.claims.texts,
            "clients": heard.claims.clients,
            "centres": heard.centres.items,
            "probes": heard.centres.probe_texts,
            "relay_standings": heard.relay_standings,
            "corrections": list(map(asdict, changes.corrections.items)),
            "changes": {n: sorted(one) for n, one in vars(changes).items() if n != "corrections"},
            "fitted": {"standings": fitted.standings},
        }
        claims = heard.claims.tensors().items()
        tensors = {
            **{f"claims.{n}": one if one.is_floating_point() else one.int() for n, one in claims},
            "names": memory.name_embeddings,
            "anchors": memory.anchors.embeddings,
            "embeddings": heard.embeddings,
            "centres": heard.centres.vectors,
            "probes": heard.centres.probes,
            "corrections": changes.corrections.embeddings,
            "unlabelled": memory.unlabelled,
        }
        if learnt := fitted.learnt:
            header["fitted"]["harm_limit"] = asdict(learnt.harm_limit)
            tensors |= {f"classifier.{n}": one for n, one in vars(learnt.classifier).items()}
            tensors |= {"means": learnt.means, "counts": learnt.counts}
        _FORMAT.write(self.path, header, {name: one.clone() for name, one in tensors.items()})

    def stamp(self) -> tuple[int, ...]:
        """Return a value that changes whenever the file does."""
        self.require_file()
        status = self.path.stat()
        return status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size

    def lock(self) -> FileLock:
        """Return the lock that every writer holds. A thread that holds it can take it again.

        A site's lock lies beside its classifiers, since a run replaces their folders.
        """
        place = self.site_store or self.path.parent.resolve()
        return FileLock(place / ".memory.lock", is_singleton=True)

    @property
    def site_store(self) -> Path | None:
        """The store of the site whose memory this is, if it is a site's."""
        above = self.path.parent.resolve().parent
        return above if (above / CURRENT).exists() else None

    def absence(self) -> FktkeError:
        """Return the error that says why the folder has no memory."""
        folder = self.path.parent
        if (folder / "export.json").is_file():
            return FktkeError(
                f"{folder} is an export, which has no traces; name the client's folder"
            )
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

    def _content(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        self.require_file()
        return _FORMAT.read(self.path)


def _memory(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Memory:
    anchors, corrections = (
        Anchors([Anchor(**one) for one in header[key]], tensors[key])
        for key in ("anchors", "corrections")
    )
    claims = Claims.from_tensors(header["texts"], header["clients"], under("claims.", tensors))
    items = [Centre(*one) for one in header["centres"]]
    centres = Centres(items, tensors["centres"], header["probes"], tensors["probes"])
    return Memory(
        owner=header["owner"],
        model_id=header["model_id"],
        config=MemoryConfig(**header["config"] | {"query": tuple(header["config"]["query"])}),
        labels=header["labels"],
        name_embeddings=tensors["names"],
        anchors=anchors,
        example_counts=header["example_counts"],
        heard=Heard(tensors["embeddings"], claims, centres, header["relay_standings"]),
        changes=Changes(corrections, **{n: frozenset(one) for n, one in header["changes"].items()}),
        unlabelled=tensors["unlabelled"],
    )
