"""From what the relay sends to a memory's claims."""

from typing import cast

import numpy as np
import torch

from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.screening import Standing, unjudged
from strategies.broadcast import CONFIDENCE_LEVELS, Broadcast
from strategies.shortlist import NOBODY, Shortlist


def whole_claims(texts: list[str], clients: list[str], stacked: Broadcast) -> Claims:
    """Return all that these clients said about the texts."""
    labels = torch.tensor(stacked.labels.T.astype(int))
    return Claims.from_table(texts, clients, labels, torch.tensor(stacked.confidences.T).float())


def shortlisted_claims(texts: list[str], name: str, own: Broadcast, told: Shortlist) -> Claims:
    """Return the claims on a shortlist, and those of the client that it was made for."""
    peers = list(told.standings)
    speakers = np.vstack([told.speakers, np.full(len(texts), len(peers))])
    said = (speakers != NOBODY).nonzero()
    return Claims(
        texts,
        [*peers, name],
        rows=torch.tensor(said[1]),
        speakers=torch.tensor(speakers[said]),
        labels=torch.tensor(np.vstack([told.labels, own.labels])[said]),
        confidences=torch.tensor(
            np.vstack([told.confidence_levels, own.confidence_levels])[said] / CONFIDENCE_LEVELS
        ).float(),
        unnamed=torch.tensor(told.unnamed[said]),
    )


def relay_standings(told: Shortlist) -> dict[str, Standing]:
    """Return the relay's findings, with no field but a standing's own."""
    return {
        name: cast(Standing, {key: found[key] for key in unjudged()})
        for name, found in told.standings.items()
    }
