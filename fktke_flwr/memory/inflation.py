"""Find the peers that overstate their confidence on public texts, and scale it down.

Such a peer's surest claims are right, so it is heard, and its guesses would outvote the rest.
"""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from fktke_flwr.memory.claims import SILENT, Claims
from fktke_flwr.memory.screening import is_flat

_MOST_EXCESS, _MOST_EXCESS_IF_NEVER_UNSURE = 0.1, 0.03
_UNSURE_SHARE, _MOST_RISE_WHERE_UNSURE = 0.1, 0.12
_FEWEST_CLAIMS, _FEWEST_SHARED, _FEWEST_CLIENTS = 20, 5, 3


def inflating_clients(claims: Claims) -> set[str]:
    """Return the clients that are much surer than those who agree with them, or never unsure."""
    labels, confidences = claims.table()
    spoken = confidences.masked_fill(labels == SILENT, torch.nan)
    judged = ((labels != SILENT).sum(dim=0) >= _FEWEST_CLAIMS).nonzero()[:, 0].tolist()
    if len(judged) < _FEWEST_CLIENTS:
        return set()
    lows, is_sure = (
        spoken.nanquantile(_UNSURE_SHARE, dim=0),
        spoken >= spoken.nanmedian(dim=0).values,
    )
    found = set()
    for at in judged:
        if is_flat(confidences[labels[:, at] != SILENT, at].numpy()):
            continue  # Its claims have no order to keep, and screening excludes it.
        rows = is_sure[:, at]
        agrees = (labels[rows] == labels[rows, at, None]) & is_sure[rows]
        excesses = (spoken[rows, at, None] - spoken[rows]).masked_fill(~agrees, torch.nan)
        has_say = (agrees.sum(dim=0) >= _FEWEST_SHARED).index_fill(0, torch.tensor(at), False)
        excess = (
            excesses[:, has_say].nanmedian(dim=0).values.quantile(0.5) if has_say.any() else None
        )
        is_never_unsure = lows[at] > lows[judged].median() + _MOST_RISE_WHERE_UNSURE
        most = _MOST_EXCESS_IF_NEVER_UNSURE if is_never_unsure else _MOST_EXCESS
        if is_never_unsure if excess is None else excess > most:
            found.add(claims.clients[at])
    return found


def deflated(claims: Claims, inflating: Collection[str]) -> Claims:
    """Lower some clients' confidences to those that the others give at the same rank."""
    is_theirs = [claims.speakers == at for at in range(len(claims.clients))] if inflating else []
    by_client = {
        name: rows for name, rows in zip(claims.clients, is_theirs, strict=False) if rows.any()
    }
    others = [
        claims.confidences[rows].msort()
        for name, rows in by_client.items()
        if name not in inflating
    ]
    if not others:
        return claims
    confidences = claims.confidences.clone()
    for rows in (by_client[name] for name in inflating if name in by_client):
        own = confidences[rows]
        ranks = torch.searchsorted(own.msort(), own) / len(own)
        usual = torch.stack([_at_ranks(one, ranks) for one in others]).median(dim=0).values
        confidences[rows] = own.minimum(usual)
    return replace(claims, confidences=confidences)


def _at_ranks(in_order: Tensor, ranks: Tensor) -> Tensor:
    return in_order[(ranks * len(in_order)).long()]
