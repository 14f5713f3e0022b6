"""All that a client has heard: claims on public texts, and centres."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fktke_flwr.memory.centres import Centres
from fktke_flwr.memory.claims import Claims
from fktke_flwr.method.screening.standings import Standing
from fktke_flwr.texts.copies import copy_key


@dataclass(frozen=True)
class Heard:
    """What the clients said, before any screening."""

    embeddings: Tensor
    """One row for each of `claims.texts`."""
    claims: Claims = field(default_factory=Claims)
    centres: Centres = field(default_factory=Centres)
    relay_standings: Mapping[str, Standing] = field(default_factory=dict)
    """The standings of peers whose claims a sparse relay screened whole and then cut."""

    @property
    def clients(self) -> list[str]:
        """Everybody who has been heard."""
        return sorted({*self.claims.clients, *self.centres.clients})

    def with_claims(
        self, claims: Claims, embeddings: Tensor, cut: Mapping[str, Standing] | None = None
    ) -> "Heard":
        """Take in claims, with a row of `embeddings` for each of their texts.

        `cut` holds a sparse relay's standings of the peers.
        """
        joined = self.claims.merged(claims)
        row_of = {text: row for row, text in enumerate(claims.texts)}
        new_rows = [row_of[text] for text in joined.texts[len(self.claims.texts) :]]
        grown = torch.cat([self.embeddings, embeddings[new_rows]])
        still_cut = {n: one for n, one in self.relay_standings.items() if n not in claims.clients}
        return Heard(grown, joined, self.centres, still_cut | dict(cut or {}))

    def without(self, clients: Collection[str]) -> "Heard":
        """Return what everybody else said."""
        centres = self.centres.where(lambda one: one.client not in clients)
        return replace(self, claims=self.claims.without(clients), centres=centres)

    def erasing(self, trace_ids: Collection[str], text_keys: Collection[str]) -> "Heard":
        """Drop these centres, and the public texts with these `copy_key`s."""
        heard, texts = self, self.claims.texts
        if trace_ids:
            heard = replace(heard, centres=self.centres.where(lambda one: one.id not in trace_ids))
        if not text_keys:
            return heard
        rows = [at for at, text in enumerate(texts) if copy_key(text) not in text_keys]
        claims = self.claims.about([texts[at] for at in rows])
        return replace(heard, claims=claims, embeddings=self.embeddings[rows])

    def relabelled(self, old: Sequence[str], indices: Sequence[int], new: Sequence[str]) -> "Heard":
        """Give each old label its index among the new ones. What is said of a dropped one goes."""
        claims = self.claims.relabelled(indices)
        centres = self.centres.relabelled(old, indices, new)
        return replace(self, claims=claims, centres=centres)

    def embedded(self, embed: Callable[[list[str]], Tensor]) -> "Heard":
        """Return the same in the space of another model."""
        return replace(self, embeddings=embed(self.claims.texts), centres=self.centres.moved(embed))
