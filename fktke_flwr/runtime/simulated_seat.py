"""A node of the simulation, which plays whichever client a message names."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import ray
from flwr.common import NDArrays, Scalar

from fktke_flwr.errors import FktkeError
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.plan import Plan, read_plan
from fktke_flwr.runtime.seat import Seat, Values

if TYPE_CHECKING:
    from fktke_flwr.clients.site import Site


class SimulatedSeat(Seat):
    """It finds every client's files in the run's plan."""

    def __init__(self, folder: Path):
        # A real SuperNode must never open a path that the server names.
        if not ray.is_initialized():
            raise FktkeError("this SuperNode is no site; start it with `fktke site start`")
        self._folder = folder.resolve()

    @contextmanager
    def _site(self, config: Values) -> Iterator["Site"]:
        from fktke_flwr.runtime.simulated_site import simulated_site

        if not self._folder.is_dir():
            raise FktkeError("its Ray node cannot see the run's folder; that needs a shared disk")
        name, plan = str(config["client"]), read_plan(self._folder, Plan)
        cpus = max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))
        report = partial(run_folder.report, self._folder)
        yield simulated_site(plan, name, self._folder, cpus, report)

    def _outgoing(self, config: Values, arrays: NDArrays, metrics: Values) -> dict[str, Scalar]:
        return {**metrics, "client": config["client"]}
