"""A simulated client's files and settings, found through its run's plan."""

from collections.abc import Callable
from pathlib import Path

from fktke_flwr.clients.site import Site
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runtime.budgets import simulated_ledger
from fktke_flwr.runtime.plan import Plan
from fktke_flwr.runtime.run_folder import client_folder


def simulated_site(
    plan: Plan, name: str, run: Path, threads: int, report: Callable[[str], None]
) -> Site:
    """Set up one of the plan's clients, for the run in the folder `run`."""
    spec, folder = plan.clients[name], client_folder(run, name)
    continued = plan.continue_from and client_folder(plan.continue_from, name)
    earlier = continued if continued and continued.is_dir() else None
    return Site(
        spec=spec,
        settings=plan.settings,
        labels=plan.labels,
        read_public=plan.read_public,
        test_table=plan.test_table,
        folder=folder,
        earlier_folder=earlier,
        ledger=simulated_ledger(plan, name, run),
        hardware=Hardware.for_training(plan.settings.precision, threads),
        report=lambda message: report(f"{name}: {message}"),
    )
