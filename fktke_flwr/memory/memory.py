"""A client's memory: what it knows by itself, what it heard, and what its operator changed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import torch
from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.errors import FktkeError, RefusalError, name_some
from fktke_flwr.memory.anchors import Anchors
from fktke_flwr.memory.changes import Changes
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.heard import Heard


@dataclass(frozen=True)
class Memory:
    """An immutable memory. It holds nothing that follows from its parts: see `fitting` for that."""

    owner: str
    model_id: str
    config: MemoryConfig
    labels: list[str]
    name_embeddings: Tensor
    """One row for each label, of its name, or in older memories of its description."""
    anchors: Anchors
    """The owner's examples, and the labels' descriptions."""
    example_counts: Mapping[str, int]
    """The sizes of the owner's classes, of which the anchors may hold only a part."""
    heard: Heard
    changes: Changes
    unlabelled: Tensor = field(default_factory=lambda: torch.empty(0))
    """The embeddings of the owner's unlabelled texts."""

    @property
    def peers(self) -> list[str]:
        """The other clients whose claims are held."""
        return [name for name in self.heard.clients if name != self.owner]

    def hearing(self, heard: Heard) -> "Memory":
        """Return the memory with this in place of what it has heard."""
        return replace(self, heard=heard).changed(self.changes)

    def without_peers(self) -> "Memory":
        """Return the memory, had it heard nobody."""
        return self.hearing(self.heard.without(self.peers))

    def changed(self, changes: Changes) -> "Memory":
        """Return the memory with these changes, and with no text or embedding of what they drop."""
        deleted = changes.deleted_traces
        heard = self.heard.without(changes.blocked_peers).erasing(deleted, changes.withdrawn_texts)
        anchors = self.anchors.where(lambda one: one.id not in deleted)
        return replace(self, anchors=anchors, heard=heard, changes=changes)

    def require_peer(self, peer: str) -> None:
        """Refuse a name that never was a peer's."""
        if peer not in {*self.peers, *self.changes.blocked_peers, *self.changes.vouched_peers}:
            known = name_some(self.peers, most=50) or "none"
            raise FktkeError(f"{self.owner} has no peer {peer!r}; its peers are {known}")

    def require_label(self, label: str) -> None:
        """Refuse a name that is no label, and offer the nearest."""
        if label not in self.labels:
            nearest = name_some(get_close_matches(label, self.labels, n=5, cutoff=0))
            raise FktkeError(f"there is no label {label!r}; the nearest are {nearest}")

    def require_continuable(self, strategy: str, public: Iterable[str]) -> None:
        """Refuse a later run that could not build on this memory."""
        if self.peers and strategy != self.config.strategy:
            raise RefusalError(
                f"the client's memory was made by {self.config.strategy}, whose confidences cannot"
                f" be weighed against those of {strategy}"
            )
        if (count := len({*self.heard.claims.texts, *public})) > limits.PUBLIC_TEXTS:
            raise RefusalError(
                f"this run and the earlier ones have {count:,} public texts, and the limit is"
                f" {limits.PUBLIC_TEXTS:,}; `fktke withdraw` erases old ones"
            )
