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
_MOST_TIMES_THE_SHORTFALL = 2
_MOST_EXCESS_EVER = 0.19  # Or an accomplice that plays unsure could lift the bar at will.
_UNSURE_SHARE, _MOST_RISE_WHERE_UNSURE = 0.01, 0.11
_FEWEST_CLAIMS, _FEWEST_SHARED, _FEWEST_CLIENTS = 20, 5, 3


def inflating_clients(claims: Claims) -> set[str]:
    """Return the clients that are much surer than those who agree with them, or never unsure.

    A larger class makes an honest client surer too. So the further the least sure client falls
    short of the others, the surer one may be.
    """
    labels, confidences = claims.table()
    is_judged = (labels != SILENT).sum(dim=0) >= _FEWEST_CLAIMS
    for at in is_judged.nonzero()[:, 0]:
        # A flat client's claims have no order to keep, and screening excludes it.
        is_judged[at] = not is_flat(confidences[labels[:, at] != SILENT, at].numpy())
    if is_judged.sum() < _FEWEST_CLIENTS:
        return set()
    spoken = confidences.masked_fill(labels == SILENT, torch.nan)[:, is_judged]
    excesses = _excesses(labels[:, is_judged], spoken)
    shortfall = -excesses.nan_to_num().min()
    is_surer = excesses > (_MOST_TIMES_THE_SHORTFALL * shortfall).clamp(
        _MOST_EXCESS, _MOST_EXCESS_EVER
    )
    lows = spoken.nanquantile(_UNSURE_SHARE, dim=0)
    is_never_unsure = lows > lows.median() + _MOST_RISE_WHERE_UNSURE
    is_unexcused = excesses.isnan() | (excesses > _MOST_EXCESS_IF_NEVER_UNSURE)
    is_inflating = is_surer | (is_never_unsure & is_unexcused)
    return {claims.clients[at] for at in is_judged.nonzero()[is_inflating, 0]}


def _excesses(labels: Tensor, spoken: Tensor) -> Tensor:
    """Return how much surer each client is than those who agree with it, or NaN if none do."""
    is_sure, excesses = spoken >= spoken.nanmedian(dim=0).values, []
    for at, rows in enumerate(is_sure.T):
        agrees = (labels[rows] == labels[rows, at, None]) & is_sure[rows]
        gaps = (spoken[rows, at, None] - spoken[rows]).masked_fill(~agrees, torch.nan)
        has_say = (agrees.sum(dim=0) >= _FEWEST_SHARED).index_fill(0, torch.tensor(at), False)
        excesses.append(gaps.nanmedian(dim=0).values.where(has_say, torch.nan).nanquantile(0.5))
    return torch.stack(excesses)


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
