"""The ClientApp: seat the client that a message is for, and name it if it fails."""

import traceback
from pathlib import Path
from pkgutil import resolve_name

import ray
from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar

from fktke_flwr.errors import FktkeError
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.methods import find_method
from fktke_flwr.runtime.plan import read_plan


class _Seat(NumPyClient):
    """A simulated node. A failure travels as a reply, since Flower would drop the client's name."""

    def __init__(self, folder: Path):
        self._folder = folder

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        name = str(config["client"])
        try:
            arrays, count, metrics = self._client(name).fit(parameters, config)
        except Exception as error:
            arrays, count, metrics = [], 0, _failure(error)
        return arrays, count, {**metrics, "client": name}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        name = str(config["client"])
        try:
            loss, count, metrics = self._client(name).evaluate(parameters, config)
        except Exception as error:
            loss, count, metrics = 0.0, 0, _failure(error)
        return loss, count, {**metrics, "client": name}

    def _client(self, name: str) -> NumPyClient:
        # Flower also imports this module in the server's process, which needs no torch.
        import torch

        from fktke_flwr.clients.site import Site
        from fktke_flwr.models.hardware import Hardware

        torch.set_num_threads(1)  # See Hardware.map.
        plan = read_plan(self._folder)
        earlier = plan.continue_from and run_folder.client_folder(plan.continue_from, name)
        site = Site(
            spec=plan.clients[name],
            settings=plan.settings,
            labels=plan.labels,
            public_table=plan.public_table,
            test_table=plan.test_table,
            folder=run_folder.client_folder(self._folder, name),
            earlier_folder=earlier if earlier and earlier.is_dir() else None,
            hardware=Hardware.detect(plan.settings.precision, threads=_assigned_cpus()),
            report=lambda message: run_folder.report(self._folder, f"{name}: {message}"),
        )
        client: NumPyClient = resolve_name(find_method(plan.settings.strategy).client)(site)
        return client


def _failure(error: Exception) -> dict[str, Scalar]:
    if isinstance(error, FktkeError):
        return {"failure": str(error)}
    traceback.print_exc()
    return {"failure": f"{type(error).__name__}: {error}"}


def _assigned_cpus() -> int:
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))


def _seat(context: Context) -> Client:
    return _Seat(Path(str(context.run_config["out"])).resolve()).to_client()


app = ClientApp(client_fn=_seat)
