"""A client's memory: the claims and anchors from which alone its traces are derived."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import NamedTuple

import torch
from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.data.examples import copy_key, correction_key
from fktke_flwr.errors import FktkeError, RefusalError, name_some
from fktke_flwr.memory.claims import SILENT, Anchor, Anchors, Claims
from fktke_flwr.memory.closeness import Closeness
from fktke_flwr.memory.config import HarmLimit, MemoryConfig
from fktke_flwr.memory.decoding import Centres
from fktke_flwr.memory.inflation import deflated
from fktke_flwr.memory.probe_claims import ProbeClaims, lowered, merged, muting, without
from fktke_flwr.memory.screening import Standing, unjudged

SAME_TEXT_COSINE = 0.9995


@dataclass(frozen=True)
class Memory:
    """An immutable memory. Every change returns a new one."""

    owner: str
    model_id: str
    config: MemoryConfig
    labels: list[str]
    claims: Claims
    embeddings: Tensor
    """One row for each of `claims.texts`."""
    anchors: Anchors
    deleted_traces: frozenset[str] = frozenset()
    blocked_peers: frozenset[str] = frozenset()
    vouched_peers: frozenset[str] = frozenset()
    reset_peers: frozenset[str] = frozenset()
    """The peers whose block or vouching was lifted, which no older memory may bring back."""
    withdrawn_texts: frozenset[str] = frozenset()
    """The `copy_key` of each public text that was erased, and that no later run brings back."""
    relay_standings: Mapping[str, Standing] = field(default_factory=dict)
    """The standings of peers whose claims a sparse relay screened whole and then cut."""
    standings: Mapping[str, Standing] = field(default_factory=dict)
    """The standings follow from the claims, and `judging.screened` brings them up to date."""
    inflations: Mapping[str, float] = field(default_factory=dict)
    """The peers that overstate their confidence, each with what it adds on probes."""
    probe_claims: Sequence[ProbeClaims] = ()
    name_embeddings: Tensor = field(default_factory=lambda: torch.empty(0))
    """One row for each label, from which decoding starts."""
    example_counts: Mapping[str, int] = field(default_factory=dict)
    """The sizes of the owner's classes, of which the anchors may hold only a part."""
    centres: Centres = field(default_factory=Centres)
    """The centres follow from the claims. `refit` brings them up to date, and the next two."""
    closeness: Closeness | None = None
    harm_limit: HarmLimit = field(default_factory=HarmLimit)

    @classmethod
    def blank(
        cls,
        owner: str,
        model_id: str,
        config: MemoryConfig,
        labels: Sequence[str],
        anchors: Anchors,
    ) -> "Memory":
        """Return a memory that has heard nothing yet."""
        return cls(owner, model_id, config, list(labels), Claims(), anchors.embeddings[:0], anchors)

    @property
    def peers(self) -> list[str]:
        """The other clients whose claims are held."""
        on_probes = (client for one in self.probe_claims for client in one.by_client)
        return sorted({*self.claims.clients, *on_probes} - {self.owner})

    @property
    def has_noisy_centres(self) -> bool:
        """Whether some claims on probes were made under `epsilon`."""
        return any(one.is_noisy for one in self.probe_claims)

    @property
    def first_anchor_row(self) -> int:
        """Where the anchors begin in `all_embeddings`."""
        return len(self.claims.texts) + len(self.centres.items)

    def all_embeddings(self) -> Tensor:
        """Return a row for each public text, then for each centre, then for each anchor."""
        return torch.cat([self.embeddings, self.centres.embeddings, self.anchors.embeddings])

    @property
    def corrections(self) -> list[Anchor]:
        """The operator's corrections. One whose label was dropped waits for the label to return."""
        return [
            anchor
            for anchor in self.anchors.items
            if anchor.origin == "correction" and anchor.id not in self.deleted_traces
        ]

    @property
    def has_changes(self) -> bool:
        """Whether the memory holds any change by an operator."""
        lists = self.deleted_traces, self.withdrawn_texts, self.blocked_peers, self.vouched_peers
        return bool(self.corrections) or any(lists)

    @property
    def credible_claims(self) -> Claims:
        """The claims on public texts that have passed screening."""
        muted, excluded = self._unheard()
        return deflated(self.claims.without(excluded), self.inflations).muting(muted)

    @property
    def credible_probe_claims(self) -> list[ProbeClaims]:
        """The claims on probes that have passed screening."""
        muted, excluded = self._unheard()
        return without(muting(lowered(self.probe_claims, self.inflations), muted), excluded)

    @property
    def peer_standings(self) -> dict[str, Standing]:
        """What screening found of each peer, and where the operator has decided instead."""
        names = sorted({*self.peers, *self.blocked_peers})
        judged = {**self.relay_standings, **self.standings}
        found = {name: judged.get(name, unjudged()).copy() for name in names}
        for name in self.vouched_peers.intersection(names):
            found[name]["standing"] = "vouched for"
        for name in self.blocked_peers:
            found[name]["standing"] = "blocked"
        return found

    def require_peer(self, peer: str) -> None:
        """Refuse a name that never was a peer's."""
        if peer not in {*self.peers, *self.blocked_peers, *self.vouched_peers}:
            known = name_some(self.peers, most=50) or "none"
            raise FktkeError(f"{self.owner} has no peer {peer!r}; its peers are {known}")

    def require_label(self, label: str) -> None:
        """Refuse a name that is no label, and offer the nearest."""
        if label not in self.labels:
            nearest = name_some(get_close_matches(label, self.labels, n=5, cutoff=0))
            raise FktkeError(f"there is no label {label!r}; the nearest are {nearest}")

    def require_continuable(self, strategy: str, public: Iterable[str]) -> None:
        """Refuse a later run that could not build on this memory."""
        if strategy != self.config.strategy:
            raise RefusalError(
                f"the client's memory was made by {self.config.strategy}, whose confidences cannot"
                f" be weighed against those of {strategy}"
            )
        if (count := len({*self.claims.texts, *public})) > limits.PUBLIC_TEXTS:
            raise RefusalError(
                f"this run and the earlier ones have {count:,} public texts, and the limit is"
                f" {limits.PUBLIC_TEXTS:,}; `fktke withdraw` erases old ones"
            )

    def with_claims(
        self, claims: Claims, embeddings: Tensor, cut: Mapping[str, Standing] | None = None
    ) -> "Memory":
        """Take in claims, with a row of `embeddings` for each of their texts.

        `cut` holds a sparse relay's standings of the peers.
        """
        joined = self.claims.merged(claims.without(self.blocked_peers))
        row_of = {text: row for row, text in enumerate(claims.texts)}
        new_rows = [row_of[text] for text in joined.texts[len(self.claims.texts) :]]
        grown = torch.cat([self.embeddings, embeddings[new_rows]])
        still_cut = {n: one for n, one in self.relay_standings.items() if n not in claims.clients}
        standings = still_cut | dict(cut or {})
        return replace(self, claims=joined, embeddings=grown, relay_standings=standings).erased()

    def with_probe_claims(self, claims: ProbeClaims) -> "Memory":
        """Take in claims on probes."""
        heard = without(merged(self.probe_claims, claims), self.blocked_peers)
        return replace(self, probe_claims=heard)

    def carried_over_from(
        self, earlier: "Memory", embed: Callable[[list[str]], Tensor]
    ) -> "Memory":
        """Take over an earlier memory's claims, but for those of labels that have been dropped."""
        index_of = {label: index for index, label in enumerate(self.labels)}
        is_same_model = earlier.model_id == self.model_id
        new_indices = [index_of.get(name, SILENT) for name in earlier.labels]
        on_probes = [one.relabelled(new_indices) for one in earlier.probe_claims]
        return replace(
            self,
            claims=earlier.claims.relabelled(new_indices),
            probe_claims=[one if is_same_model else one.embedded(embed) for one in on_probes],
            embeddings=earlier.embeddings if is_same_model else embed(earlier.claims.texts),
            relay_standings=earlier.relay_standings,
        )

    def with_changes_of(self, other: "Memory", embed: Callable[[list[str]], Tensor]) -> "Memory":
        """Make the changes that an operator has made in another memory. They win over ours."""
        memory = replace(
            self,
            blocked_peers=self.blocked_peers - other.reset_peers,
            vouched_peers=self.vouched_peers - other.reset_peers,
            reset_peers=self.reset_peers | other.reset_peers,
            deleted_traces=self.deleted_traces | other.deleted_traces,
            withdrawn_texts=self.withdrawn_texts | other.withdrawn_texts,
        ).with_peer_lists(other.blocked_peers, other.vouched_peers)
        ids = {one.id for one in other.corrections}
        corrections = other.anchors.where(lambda anchor: anchor.id in ids)
        if other.model_id != self.model_id and ids:
            corrections = replace(
                corrections, embeddings=embed([one.text for one in corrections.items])
            )
        memory = memory._with_corrections(corrections) if ids else memory
        return memory.erased()

    def with_peer_lists(self, blocked: Collection[str], vouched: Collection[str]) -> "Memory":
        """Block and vouch for peers that may not have been heard yet."""
        return replace(
            self,
            claims=self.claims.without(blocked),
            probe_claims=without(self.probe_claims, blocked),
            blocked_peers=self.blocked_peers.union(blocked),
            vouched_peers=self.vouched_peers.union(vouched).difference(blocked),
        )

    def forgetting(self, peer: str, *, block: bool = True) -> "Memory":
        """Drop all that `peer` said, and with `block` ignore what it says from now on."""
        self.require_peer(peer)
        memory = self.with_peer_lists({peer}, ())
        if block:
            return memory
        unblocked = self.blocked_peers - {peer}
        return replace(memory, blocked_peers=unblocked, reset_peers=self.reset_peers | {peer})

    def vouching(self, peer: str, *, trusted: bool = True) -> "Memory":
        """Hear `peer` whatever screening finds, or without `trusted` screen it again."""
        self.require_peer(peer)
        if trusted and peer in self.blocked_peers:
            raise FktkeError(f"{peer} is blocked; unblock the peer with `fktke forget --no-block`")
        if trusted:
            return replace(self, vouched_peers=self.vouched_peers | {peer})
        unvouched = self.vouched_peers - {peer}
        return replace(self, vouched_peers=unvouched, reset_peers=self.reset_peers | {peer})

    def following_names(self, labels: Mapping[str, str]) -> "Memory":
        """Move each correction that was given by an own name to that name's label of today."""
        moved = [
            (row, Anchor.correction(one.text, label, one.own_name))
            for row, one in enumerate(self.anchors.items)
            if (label := labels.get(one.own_name or "", one.label)) != one.label
        ]
        embeddings = self.anchors.embeddings[[row for row, _ in moved]]
        return self._with_corrections(Anchors([one for _, one in moved], embeddings))

    def deleting(self, *trace_ids: str) -> "Memory":
        """Drop traces, also if their peers say the same again in a later run."""
        return replace(self, deleted_traces=self.deleted_traces.union(trace_ids)).erased()

    def withdrawing(self, keys: Collection[str]) -> "Memory":
        """Erase the texts with these `copy_key`s, with all claims and corrections of them."""
        corrections = [one.id for one in self.corrections if copy_key(one.text) in keys]
        return replace(self, withdrawn_texts=self.withdrawn_texts.union(keys)).deleting(
            *corrections
        )

    def erased(self) -> "Memory":
        """Return the memory with no text or embedding of what was deleted or withdrawn."""
        memory = replace(
            self, anchors=self.anchors.where(lambda a: a.id not in self.deleted_traces)
        )
        if not self.withdrawn_texts:
            return memory
        texts = self.claims.texts
        rows = [at for at, text in enumerate(texts) if copy_key(text) not in self.withdrawn_texts]
        claims = self.claims.about([texts[at] for at in rows])
        return replace(memory, claims=claims, embeddings=self.embeddings[rows])

    def corrected(self, corrections: Anchors) -> "Memory":
        """Add corrections of distinct texts. Each replaces any earlier one of the same text."""
        for label in {one.label for one in corrections.items}:
            self.require_label(label)
        memory = self._with_corrections(corrections)
        held = memory.anchors.where(lambda anchor: anchor.origin == "correction")
        are_twins = corrections.embeddings @ held.embeddings.T > SAME_TEXT_COSINE
        for new, old in are_twins.nonzero().tolist():
            added, twin = corrections.items[new], held.items[old]
            if (twin.label, twin.own_name) != (added.label, added.own_name):
                remedy = (
                    "keep one" if twin in corrections.items else f"delete the trace {twin.id} first"
                )
                raise FktkeError(
                    f"the encoder cannot tell {added.text!r:.80} from {twin.text!r:.80}, whose"
                    f" correction has another label; {remedy}, or use an encoder that reads both"
                )
        return memory

    def _unheard(self) -> tuple[dict[str, list[int]], list[str]]:
        """Return the labels for which some peers are not heard, and the peers that never are."""
        standings = self.peer_standings
        judged = [(name, standings[name]) for name in self.peers if name not in self.vouched_peers]
        muted = {
            name: [at for at, label in enumerate(self.labels) if label in one["muted_labels"]]
            for name, one in judged
            if one["muted_labels"]
        }
        return muted, [name for name, one in judged if one["standing"] == "excluded"]

    def _with_corrections(self, added: Anchors) -> "Memory":
        keys = {correction_key(one.text) for one in added.items}
        replaced = {one.id for one in self.corrections if correction_key(one.text) in keys}
        anchors = self.anchors.where(lambda anchor: anchor.id not in replaced) + added
        deleted = (self.deleted_traces | replaced) - {one.id for one in added.items}
        return replace(self, anchors=anchors, deleted_traces=deleted)


class FittedMemory(NamedTuple):
    """A memory, with the regression that was solved for exactly its traces."""

    memory: Memory
    coefficients: Tensor
    """The coefficients are [remembered texts, labels], or empty for a memory that does not pool."""
