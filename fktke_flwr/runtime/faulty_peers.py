"""The faulty peers that the settings add to a simulation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fktke_flwr.data.federation import ClientSpec
from fktke_flwr.files import seed_from
from fktke_flwr.settings import Settings


def faulty_names(settings: Settings) -> list[str]:
    """Return what they are called."""
    return [f"faulty-{number}" for number in range(1, settings.faulty_peers + 1)]


def faulty_specs(honest: Sequence[ClientSpec], settings: Settings) -> dict[str, ClientSpec]:
    """Give each a copy of some client's examples: its own client's, or for colluders the same."""
    order = np.random.default_rng(seed_from("faulty", settings.seed)).permutation(len(honest))
    step = 0 if settings.fault == "colluding" else 1
    return {
        name: replace(honest[order[step * at % len(honest)]], name=name, fault=settings.fault)
        for at, name in enumerate(faulty_names(settings))
    }
