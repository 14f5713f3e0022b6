"""Warn a client of the classes that it has no way to teach."""

import torch
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.data.queries import own_classes
from fktke_flwr.errors import name_some
from fktke_flwr.method.summaries import FEWEST_IN_A_CENTRE
from fktke_flwr.models.encoded import EncodedClient

_NEIGHBOURS = 3
_MOST_EXAMPLES = 1000
_FAR_EXAMPLES = 0.25


def warn_of_poor_coverage(context: ClientContext, encoded: EncodedClient) -> None:
    """Name the client's classes that its peers cannot learn from a centre or a public text."""
    own, labels = own_classes(context.examples.labels), list(context.labels)
    public, examples = encoded.public.embeddings, encoded.examples.embeddings
    uncovered = [
        label
        for label, count in sorted(own.items())
        if not (context.probe_centres and count >= FEWEST_IN_A_CENTRE)
        and not is_covered(public, examples[encoded.labels == labels.index(label)])
    ]
    names, some = name_some(uncovered, most=len(own)), f"{len(uncovered)} of its {len(own)} classes"
    if uncovered and context.probe_centres:
        context.progress(
            f"warning: peers will learn little or nothing of {names}, since the client has under"
            f" {FEWEST_IN_A_CENTRE} examples of each"
        )
    elif uncovered:
        context.progress(
            f"warning: the client finds hardly any public text like {some}, so it cannot teach"
            f" {names}"
        )


def is_covered(public: Tensor, examples: Tensor) -> bool:
    """Tell whether some public texts are as near to one class's examples as most of those are."""
    examples = examples[:_MOST_EXAMPLES]
    among_themselves = _closeness((examples @ examples.T).fill_diagonal_(-1))
    near = _closeness(public @ examples.T) >= torch.quantile(among_themselves, _FAR_EXAMPLES)
    return int(near.sum()) >= _NEIGHBOURS


def _closeness(cosines: Tensor) -> Tensor:
    return cosines.topk(_NEIGHBOURS, dim=1).values.mean(dim=1)
