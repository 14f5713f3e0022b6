"""The memory on disk: one file, replaced whole, by one writer at a time."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.claims import Anchor, Anchors, Claims
from fktke_flwr.memory.closeness import Closeness
from fktke_flwr.memory.config import HarmLimit, MemoryConfig
from fktke_flwr.memory.decoding import Centre, Centres
from fktke_flwr.memory.memory import FittedMemory, Memory
from fktke_flwr.memory.probe_claims import Measurements, ProbeClaims
from fktke_flwr.tensor_files import CLASSIFIER_FILE, EXPORT_FILE, TensorFormat, under

MEMORY_FILE = "memory.safetensors"
CURRENT = "current"
"""In a site's store, this link names the folder of the classifier that is in use."""

_FORMAT = TensorFormat("fktke memory", version=3)
_LEVELS = 255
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
            inflations=header.get("inflations", {}),
            harm_limit=HarmLimit(**header.get("restraint", {})),
        )
        if "probes" in header:
            memory = _with_probes(memory, header["probes"], under("probes.", tensors))
        return FittedMemory(memory, tensors["coefficients"])

    def write(self, fitted: FittedMemory) -> None:
        """Replace the file atomically. A writer holds `lock` from its read until after this."""
        memory, coefficients = fitted
        header: dict[str, Any] = {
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
            "inflations": memory.inflations,
            "restraint": asdict(memory.harm_limit),
        }
        claims = memory.claims.tensors().items()
        tensors = {
            **{f"claims.{n}": one if one.is_floating_point() else one.int() for n, one in claims},
            "embeddings": memory.embeddings,
            "anchors": memory.anchors.embeddings,
            "coefficients": coefficients,
        }
        header["probes"], of_probes = _probe_parts(memory)
        tensors |= {f"probes.{name}": tensor for name, tensor in of_probes.items()}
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
        if (folder / EXPORT_FILE).is_file():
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


def _probe_parts(memory: Memory) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and the tensors that hold the claims on probes, and what they gave."""
    header = {
        "sets": [
            {"texts": one.texts, "is_noisy": one.is_noisy, "clients": list(one.by_client)}
            for one in memory.probe_claims
        ],
        "centres": [centre._asdict() for centre in memory.centres.items],
        "example_counts": memory.example_counts,
    }
    tensors = {"names": memory.name_embeddings, "centres": memory.centres.embeddings}
    for at, one in enumerate(memory.probe_claims):
        labels, confidences = map(torch.stack, zip(*one.by_client.values(), strict=True))
        tensors[f"{at}.embeddings"], tensors[f"{at}.labels"] = one.embeddings.half(), labels.short()
        tensors[f"{at}.confidences"] = (confidences * _LEVELS).round().byte()
    if memory.closeness:
        tensors |= {f"closeness.{name}": one for name, one in vars(memory.closeness).items()}
    return header, tensors


def _with_probes(memory: Memory, header: dict[str, Any], tensors: Mapping[str, Tensor]) -> Memory:
    sets = []
    for at, one in enumerate(header["sets"]):
        labels, levels = tensors[f"{at}.labels"].long(), tensors[f"{at}.confidences"]
        said = dict(zip(one["clients"], map(Measurements, labels, levels / _LEVELS), strict=True))
        sets.append(
            ProbeClaims.of(one["texts"], tensors[f"{at}.embeddings"], one["is_noisy"], said)
        )
    centres = [Centre(**one | {"clients": tuple(one["clients"])}) for one in header["centres"]]
    closeness = under("closeness.", tensors)
    return replace(
        memory,
        probe_claims=sets,
        name_embeddings=tensors["names"],
        example_counts=header["example_counts"],
        centres=Centres(centres, tensors["centres"]),
        closeness=Closeness(**closeness) if closeness else None,
    )


def _claims(texts: list[str], clients: list[str], tensors: Mapping[str, Tensor]) -> Claims:
    if "labels" in tensors:  # Version 1 has a table.
        return Claims.from_table(texts, clients, tensors["labels"].long(), tensors["confidences"])
    stored = under("claims.", tensors)
    wide = {name: one if one.is_floating_point() else one.long() for name, one in stored.items()}
    return Claims(texts, clients, **wide)
