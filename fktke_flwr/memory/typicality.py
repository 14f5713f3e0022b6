"""How like the remembered texts a new one is, for abstaining on those that are like none."""

import torch
from torch import Tensor

from fktke_flwr.memory.contents import SAME_TEXT_COSINE

_NEIGHBOURS = 3
_MOST_REFERENCES = 1000


class Typicality:
    """Ranks a text's closeness to the memory among the remembered texts' closeness to the rest."""

    def __init__(self, remembered: Tensor):
        step = 1 + len(remembered) // _MOST_REFERENCES
        cosines = remembered[::step] @ remembered.T
        self._references = _closeness(cosines.masked_fill_(cosines > SAME_TEXT_COSINE, 0)).msort()

    def of(self, cosines: Tensor) -> Tensor:
        """Return the share of the remembered texts that are more isolated than each new one.

        `cosines` are [new texts, remembered texts].
        """
        ranks = torch.searchsorted(self._references, _closeness(cosines))
        return ranks / max(1, len(self._references))


def _closeness(cosines: Tensor) -> Tensor:
    return cosines.topk(min(_NEIGHBOURS, cosines.shape[1]), dim=1).values.sum(dim=1)
