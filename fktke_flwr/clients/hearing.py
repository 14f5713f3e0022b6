"""Turn the relay's messages into what a memory has heard."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.clients.broadcasting import unpacked
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.memory.claims import SILENT, Claims
from fktke_flwr.memory.heard import Heard
from fktke_flwr.method.probes import cosines_of, decoder
from fktke_flwr.method.screening.standings import Standing, unjudged
from fktke_flwr.method.summaries import Summary
from strategies.messages import CONFIDENCE_LEVELS, Broadcast, Delivery
from strategies.sparse_relay import NOBODY, Shortlist


def with_broadcasts(
    heard: Heard,
    context: ClientContext,
    delivery: Delivery,
    embed: Callable[[Sequence[str]], Tensor],
) -> Heard:
    """Lay a round over what was heard. A client that is absent keeps its older claims."""
    rows, said = context.exchange.rows(delivery.number), delivery.broadcasts
    labels, confidences = (
        torch.stack(one, dim=1) for one in zip(*map(unpacked, said.values()), strict=True)
    )
    spoken = labels.masked_fill(confidences == 0, SILENT)
    claims = Claims.from_table(
        [context.public[row] for row in rows], list(said), spoken, confidences
    )
    heard = heard.with_claims(claims, embed(context.public)[rows])
    if not (
        on_probes := {name: unpacked(one.on_probes) for name, one in said.items() if one.on_probes}
    ):
        return heard

    names, probes = list(context.labels), embed(context.probes)
    due = {names[at] for at in context.exchange.labels(delivery.number)}
    kept = heard.centres.where(lambda one: not (one.client in on_probes and one.label in due))
    # In float32, a centre's last digits would depend on how many others its round carries.
    decoding, is_noisy = decoder(probes).double(), context.settings.epsilon is not None
    summaries = {
        name: Summary(one[0], (cosines_of(one[1]).double() @ decoding).float())
        for name, one in on_probes.items()
    }
    centres = replace(kept, probe_texts=context.probes, probes=probes).with_summaries(
        summaries, names, is_noisy=is_noisy
    )
    return replace(
        heard, centres=centres.where(lambda one: one.is_noisy or one.number < limits.PROBE_CENTRES)
    )


def with_shortlist(
    heard: Heard, context: ClientContext, shortlist: Shortlist, own: Broadcast, public: Tensor
) -> Heard:
    """Take in a sparse relay's claims and standings, and the client's `own` claims."""
    peers = list(shortlist.standings)
    speakers = np.vstack([shortlist.speakers, np.full(len(public), len(peers))])
    levels = np.vstack([shortlist.confidence_levels, own.confidence_levels])
    said = ((speakers != NOBODY) & (levels > 0)).nonzero()
    claims = Claims(
        context.public,
        [*peers, context.spec.name],
        rows=torch.tensor(said[1]),
        speakers=torch.tensor(speakers[said]),
        labels=torch.tensor(np.vstack([shortlist.labels, own.labels])[said]),
        confidences=torch.tensor(levels[said] / CONFIDENCE_LEVELS).float(),
        unnamed=torch.tensor(shortlist.unnamed[said]),
    )
    # Any field that a `Standing` does not have is dropped.
    standings = {
        n: cast(Standing, {key: one[key] for key in unjudged()})
        for n, one in shortlist.standings.items()
    }
    return heard.with_claims(claims, public, standings)
