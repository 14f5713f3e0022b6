"""Which of a client's classes the public set has too few texts of."""

import torch
from torch import Tensor

_NEIGHBOURS = 3
_MOST_EXAMPLES = 1000
_FAR_EXAMPLES = 0.25
_FEWEST_TEXTS = 3


def is_covered(public: Tensor, examples: Tensor) -> bool:
    """Tell whether some public texts are as near to one class's examples as most of those are."""
    examples = examples[:_MOST_EXAMPLES]
    among_themselves = _closeness((examples @ examples.T).fill_diagonal_(-1))
    near = _closeness(public @ examples.T) >= torch.quantile(among_themselves, _FAR_EXAMPLES)
    return int(near.sum()) >= _FEWEST_TEXTS


def _closeness(cosines: Tensor) -> Tensor:
    return cosines.topk(_NEIGHBOURS, dim=1).values.mean(dim=1)
