"""Screen the peers in a memory, and keep what the credible ones said."""

import math
from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.memory import Memory
from fktke_flwr.method.posterior import Labelled, Posterior
from fktke_flwr.method.screening.centres import OwnView, screen_centres
from fktke_flwr.method.screening.public_texts import screen
from fktke_flwr.method.screening.standings import Standing, strictest, unjudged
from fktke_flwr.method.summaries import FEWEST_IN_A_CENTRE, sums_by

_LONGEST_CENTRE = 1.25  # A centre has a length of 1 at most, and rounding adds a little.
_SHORTEST_CENTRE = 0.1  # Noise alone gives a half. Confidences that are all the same give 0.


def standings_of(
    memory: Memory, examples: Tensor, labels: Tensor, described: Labelled
) -> dict[str, Standing]:
    """Return what screening finds of each peer, and where the operator has decided instead."""
    found, changes = dict(memory.heard.relay_standings), memory.changes
    if memory.config.screening and not memory.config.as_printed:
        on_centres = _by_centres(memory, examples, labels, described)
        liars = _excluded(on_centres) - changes.vouched_peers  # They are no witnesses either.
        claims = memory.heard.claims.without({*found, *liars})
        table, trusted = claims.table(), {memory.owner, *changes.vouched_peers}
        on_texts = screen(
            claims.clients, memory.labels, table[0].numpy(), table[1].numpy(), trusted
        )
        found = strictest(found, on_texts, on_centres)
    names = sorted({*memory.peers, *changes.blocked_peers})
    standings = {name: found.get(name, unjudged()).copy() for name in names}
    for name in changes.vouched_peers.intersection(names):
        standings[name]["standing"] = "vouched for"
    for name in changes.blocked_peers:
        standings[name]["standing"] = "blocked"
    return standings


def credible(memory: Memory, standings: Mapping[str, Standing]) -> Heard:
    """Return what has passed screening."""
    heard = memory.heard.without(_excluded(standings))
    muted = {
        n: one["muted_labels"] for n, one in standings.items() if one["standing"] == "partly heard"
    }
    indices = {
        name: [at for at, label in enumerate(memory.labels) if label in one]
        for name, one in muted.items()
    }
    centres = heard.centres.where(lambda one: one.label not in muted.get(one.client, ()))
    return replace(heard, claims=heard.claims.muting(indices), centres=centres)


def _excluded(standings: Mapping[str, Standing]) -> set[str]:
    return {name for name, one in standings.items() if one["standing"] == "excluded"}


def _by_centres(
    memory: Memory, examples: Tensor, labels: Tensor, described: Labelled
) -> dict[str, Standing]:
    centres, names = memory.heard.centres, memory.name_embeddings
    if not centres.items:
        return {}
    lengths = centres.vectors.norm(dim=1).tolist()
    impossible = {
        one.client
        for one, length in zip(centres.items, lengths, strict=True)
        if not _SHORTEST_CENTRE < length <= _LONGEST_CENTRE
    }
    impossible -= {memory.owner, *memory.changes.vouched_peers}
    centres = centres.where(lambda one: one.client not in impossible)

    sums, shape = centres.sums(memory.labels, names.shape[1]), (len(centres.clients), len(names))
    cells = sums.speakers * len(names) + sums.labels
    # Several releases are scaled to have the noise of one.
    scaled = sums.vectors / cells.bincount()[cells, None].sqrt()
    table = sums_by(cells, scaled, math.prod(shape)).unflatten(0, shape)
    alone = Posterior.prior(
        names, examples, labels, memory.heard.embeddings, centres.probes, described
    )
    is_held = labels.bincount(minlength=len(names)) >= FEWEST_IN_A_CENTRE
    found = screen_centres(
        centres.clients,
        memory.labels,
        table.numpy(),
        float(sums.is_noisy.any()),
        OwnView(alone.given_examples(examples, labels).means.numpy(), is_held.numpy()),
        {memory.owner, *memory.changes.vouched_peers},
    )
    excluded = unjudged()
    excluded.update(
        {"standing": "excluded", "reason": "no centre can give its confidences on the probes"}
    )
    return found | dict.fromkeys(impossible, excluded)
