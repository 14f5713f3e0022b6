"""A client's own classes, and the classes that it asks to be taught."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fktke_flwr.files import seed_from
from fktke_flwr.settings import Queries

_OWN_CLASS_EXAMPLES = 5


def own_classes(local_labels: Iterable[str]) -> dict[str, int]:
    """Return the classes that a client has enough examples of, with their number."""
    return {label: n for label, n in Counter(local_labels).items() if n >= _OWN_CLASS_EXAMPLES}


def draw_query(
    name: str, labels_by_client: Mapping[str, Sequence[str]], kind: Queries, seed: int
) -> tuple[str, ...]:
    """Draw among the classes that a client lacks and a peer has, alike under every method.

    A client that lacks none asks for its rarest.
    """
    if kind == "all":
        return ()
    own = own_classes(labels_by_client[name])
    taught = {label for labels in labels_by_client.values() for label in own_classes(labels)}
    lacking = sorted(taught - set(own)) or sorted(own, key=lambda label: (own[label], label))[:1]
    rng = np.random.default_rng(seed_from("query", name, seed))
    count = rng.integers(2, len(lacking) + 1) if kind == "multi" and len(lacking) > 1 else 1
    return tuple(sorted(lacking[at] for at in rng.permutation(len(lacking))[:count]))
