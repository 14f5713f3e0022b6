"""From ε to noise and back. Gaussian releases add up exactly, by their *precision*, 1 / noise²."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from fktke_flwr.settings import SharedSettings

TOTAL_DELTA = 1e-5
"""Totals and ceilings are stated at this δ, so that no run can buy a low ε with a high one."""

_ROUNDING = 1e-6


class Guarantee(NamedTuple):
    """The terms of one release."""

    epsilon: float
    delta: float = TOTAL_DELTA

    @property
    def noise(self) -> float:
        """The least deviation of Gaussian noise that hides a change of length 1."""
        return _least_noise(*self)

    @property
    def precision(self) -> float:
        """What the release costs each record that it covers."""
        return self.noise**-2


@cache
def _least_noise(epsilon: float, delta: float) -> float:
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta))


def guarantee_of(settings: SharedSettings) -> Guarantee | None:
    """Return the guarantee that a run or an invitation asks for."""
    return None if settings.epsilon is None else Guarantee(settings.epsilon, settings.delta)


@cache
def epsilon_of(precision: float) -> float:
    """Return the ε of releases that have this precision together."""
    if not precision:
        return 0.0
    from dp_accounting import get_epsilon_gaussian

    # Its search leaves noise in the tenth digit, by which 4 would seem to be more than 4.
    return round(float(get_epsilon_gaussian(precision**-0.5, TOTAL_DELTA)), 6)


def is_within(precision: float, most: float) -> bool:
    """Compare two precisions, but for rounding."""
    return precision <= most * (1 + _ROUNDING)


def excess(ceiling: float, earlier: Iterable[float], asked: Guarantee | None) -> str:
    """Say how a release after those of these precisions would pass the ceiling, if it would."""
    if asked is None:
        return f"the client has max_epsilon={ceiling:g}, and the run sets no epsilon"
    if is_within(total := sum(earlier) + asked.precision, Guarantee(ceiling).precision):
        return ""
    cause = f"the run would take its total to {epsilon_of(total):.2f}"
    return f"the client has max_epsilon={ceiling:g}, and {cause}"
