"""Turn the relay's messages into what a memory has heard."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.clients.broadcasting import unpacked
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.memory.centres import Centres
from fktke_flwr.memory.claims import SILENT, Claims
from fktke_flwr.memory.heard import Heard
from fktke_flwr.method.claims import Said
from fktke_flwr.method.probes import cosines_of, decoder
from fktke_flwr.method.screening.standings import Standing, unjudged
from fktke_flwr.method.summaries import Summary
from strategies.messages import CONFIDENCE_LEVELS, Broadcast, Delivery
from strategies.sparse_relay import NOBODY, Shortlist

Embed = Callable[[Sequence[str]], Tensor]


def with_broadcasts(
    heard: Heard, context: ClientContext, delivery: Delivery, embed: Embed
) -> Heard:
    """Lay a round over what was heard. A client that is absent keeps its older claims."""
    said, rows = delivery.broadcasts, context.exchange.rows(delivery.number)
    heard = with_claims(
        heard, context, rows, {name: unpacked(one) for name, one in said.items()}, embed
    )
    if not context.probes:
        return heard
    names, is_noisy = list(context.labels), context.settings.epsilon is not None
    due = {names[at] for at in context.exchange.labels(delivery.number)}
    centres = heard.centres.where(lambda one: not (one.client in said and one.label in due))
    if on_probes := {name: unpacked(one.on_probes) for name, one in said.items() if one.on_probes}:
        summaries = decoded(on_probes, embed(context.probes))
        centres += as_centres(summaries, names, context, embed, is_noisy=is_noisy)
    return replace(heard, centres=centres)


def with_claims(
    heard: Heard, context: ClientContext, rows: range, said: Mapping[str, Said], embed: Embed
) -> Heard:
    """Lay some clients' claims on these rows of the public set over what was heard."""
    if not said:
        return heard
    labels, confidences = (torch.stack(one, dim=1) for one in zip(*said.values(), strict=True))
    texts = [context.public[row] for row in rows]
    spoken = labels.masked_fill(confidences == 0, SILENT)
    claims = Claims.from_table(texts, list(said), spoken, confidences)
    return heard.with_claims(claims, embed(context.public)[rows])


def decoded(on_probes: Mapping[str, Said], probes: Tensor) -> dict[str, Summary]:
    """Return the centres that some clients' claims on the probes spell."""
    # In float32, a centre's last digits would depend on how many others its round carries.
    decoding = decoder(probes).double()
    return {
        name: Summary(labels, (cosines_of(confidences).double() @ decoding).float())
        for name, (labels, confidences) in on_probes.items()
    }


def as_centres(
    summaries: Mapping[str, Summary],
    labels: Sequence[str],
    context: ClientContext,
    embed: Embed,
    *,
    is_noisy: bool,
) -> Centres:
    """Return summaries as a memory holds them, with no more of a label than may be sent."""
    none = Centres(probe_texts=context.probes, probes=embed(context.probes))
    centres = none.with_summaries(summaries, labels, is_noisy=is_noisy)
    return centres.where(lambda one: is_noisy or one.number < limits.PROBE_CENTRES)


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
