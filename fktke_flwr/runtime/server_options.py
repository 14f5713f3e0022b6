"""What some strategies are handed, since they import nothing but Flower and NumPy."""

from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fktke_flwr.runtime.plan import AnyPlan, Plan


def relay(plan: "AnyPlan") -> dict[str, object]:
    """Return the screening that comes before claims are cut."""
    from fktke_flwr.memory.screening import screen

    return {"labels": list(plan.labels), "screen": screen}


def fedboost(plan: "Plan", *, weighted: bool = False) -> dict[str, object]:
    """Return how to sample the models, and how fast their shares move."""
    settings = plan.settings
    return {
        "budget": settings.fedboost_budget,
        "weighted": weighted,
        "learning_rate": settings.learning_rate,
        "seed": settings.seed,
    }


def pfnm(plan: "Plan") -> dict[str, object]:
    """Return the solver that matches hidden units, and its settings."""
    from scipy.optimize import linear_sum_assignment

    settings = plan.settings
    return {
        "assign": linear_sum_assignment,
        "variance": settings.pfnm_variance,
        "seed": settings.seed,
    }


def perada(plan: "Plan") -> dict[str, object]:
    """Return the distillation on the public set. It is the one server that runs a model."""
    from fktke_flwr.clients.perada import distil_on_public_set
    from fktke_flwr.models.ground import CommonGround
    from fktke_flwr.models.hardware import Hardware

    [model] = {spec.model for spec in plan.clients.values()}
    hardware = Hardware.for_training(plan.settings.precision, threads=1)
    ground = CommonGround(model, len(plan.labels), plan.read_public, plan.settings, hardware)
    return {"distil": partial(distil_on_public_set, ground)}
