"""What an operator has changed in a memory. It lasts through every later run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from torch import Tensor

from fktke_flwr.memory.anchors import Anchor, Anchors
from fktke_flwr.texts.copies import copy_key, correction_key


@dataclass(frozen=True)
class Changes:
    """An operator's word on texts, traces and peers."""

    corrections: Anchors
    """One whose label was dropped waits for the label to return."""
    deleted_traces: frozenset[str] = frozenset()
    withdrawn_texts: frozenset[str] = frozenset()
    """The `copy_key` of each public text that was erased, and that no later run brings back."""
    blocked_peers: frozenset[str] = frozenset()
    vouched_peers: frozenset[str] = frozenset()
    reset_peers: frozenset[str] = frozenset()
    """The peers whose block or vouching was lifted, which no older memory may bring back."""
    blocked_by_settings: frozenset[str] = frozenset()
    """Those of the blocked peers that only a site's settings block, for as long as they do."""
    vouched_by_settings: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        lists = self.deleted_traces, self.withdrawn_texts, self.blocked_peers, self.vouched_peers
        return bool(self.corrections.items) or any(lists)

    def followed_by(self, later: "Changes") -> "Changes":
        """Add the changes that were made in another memory. They win over these."""
        later = later.with_settings((), ())
        joined = replace(
            self.deleting(*later.deleted_traces),
            blocked_peers=self.blocked_peers - later.reset_peers,
            vouched_peers=self.vouched_peers - later.reset_peers,
            reset_peers=self.reset_peers | later.reset_peers,
        ).with_peer_lists(later.blocked_peers, later.vouched_peers)
        withdrawn = self.withdrawn_texts | later.withdrawn_texts
        return replace(joined, withdrawn_texts=withdrawn).correcting(later.corrections)

    def embedded(self, embed: Callable[[list[str]], Tensor]) -> "Changes":
        """Return the same changes in the space of another model."""
        if not (items := self.corrections.items):
            return replace(self, corrections=Anchors([], self.corrections.embeddings.flatten()))
        return replace(self, corrections=Anchors(items, embed([one.text for one in items])))

    def with_peer_lists(self, blocked: Collection[str], vouched: Collection[str]) -> "Changes":
        """Block and vouch for peers, which may not have been heard yet."""
        vouched_peers = self.vouched_peers.union(vouched).difference(blocked)
        return replace(
            self,
            blocked_peers=self.blocked_peers.union(blocked),
            vouched_peers=vouched_peers,
            blocked_by_settings=self.blocked_by_settings.difference(blocked),
            vouched_by_settings=self.vouched_by_settings.difference(vouched),
        )

    def with_settings(self, block: Collection[str], vouch: Collection[str]) -> "Changes":
        """Put a site's lists of today in place of its earlier ones."""
        blocked = self.blocked_peers - self.blocked_by_settings
        vouched = self.vouched_peers - self.vouched_by_settings
        return replace(
            self,
            blocked_peers=blocked.union(block),
            vouched_peers=vouched.union(vouch),
            blocked_by_settings=frozenset(block) - blocked,
            vouched_by_settings=frozenset(vouch) - vouched,
        )

    def resetting(self, peer: str, *, unblock: bool) -> "Changes":
        """Leave a peer to screening again, and with `unblock` hear it again."""
        return replace(
            self,
            blocked_peers=self.blocked_peers - {peer} if unblock else self.blocked_peers,
            vouched_peers=self.vouched_peers - {peer},
            reset_peers=self.reset_peers | {peer},
        )

    def deleting(self, *trace_ids: str) -> "Changes":
        """Drop traces, also if their peers say the same again in a later run."""
        deleted = self.deleted_traces.union(trace_ids)
        corrections = self.corrections.where(lambda one: one.id not in deleted)
        return replace(self, corrections=corrections, deleted_traces=deleted)

    def withdrawing(self, keys: Collection[str]) -> "Changes":
        """Erase the texts with these `copy_key`s, with all claims and corrections of them."""
        ids = [one.id for one in self.corrections.items if copy_key(one.text) in keys]
        return replace(self, withdrawn_texts=self.withdrawn_texts.union(keys)).deleting(*ids)

    def following(self, own_names: Mapping[str, str], former: Mapping[str, str]) -> "Changes":
        """Move each correction to today's label for the own name or the label that it was given."""

        def label_of(one: Anchor) -> str:
            return own_names.get(one.own_name or "") or former.get(one.label, one.label)

        moved = self.corrections.where(lambda one: label_of(one) != one.label)
        items = [Anchor.correction(one.text, label_of(one), one.own_name) for one in moved.items]
        return self.correcting(Anchors(items, moved.embeddings))

    def correcting(self, added: Anchors) -> "Changes":
        """Add corrections of distinct texts. Each replaces any earlier one of the same text."""
        keys = {correction_key(one.text) for one in added.items}
        replaced = [one.id for one in self.corrections.items if correction_key(one.text) in keys]
        rest = self.deleting(*replaced)
        deleted = rest.deleted_traces - {one.id for one in added.items}
        return replace(rest, corrections=rest.corrections + added, deleted_traces=deleted)
