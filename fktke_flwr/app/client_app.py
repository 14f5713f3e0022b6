"""The ClientApp: a site's own client on a real SuperNode, and any client in a simulation."""

import traceback
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context, Message
from flwr.client import Client
from flwr.clientapp import ClientApp

from fktke_flwr.errors import FktkeError
from fktke_flwr.processes.environment import collect_less_often
from fktke_flwr.runs.run_folder import progress_log


def _client(context: Context) -> Client:
    # Flower also imports this module in the server's process, so torch is imported only in here.
    collect_less_often()
    # Only a SuperNode's operator can set its node config.
    if folder := context.node_config.get("site"):
        return _site_client(Path(str(folder)), Path(str(context.node_config["config"])), context)
    return _simulated_client(Path(str(context.run_config.get("out"))))


def _site_client(folder: Path, config: Path, context: Context) -> Client:
    from fktke_flwr.deployment.site_client import SiteClient
    from fktke_flwr.deployment.site_folder import SiteFolder

    return SiteClient(SiteFolder.open(folder, config), context.run_id).to_client()


def _simulated_client(out: Path) -> Client:
    import ray

    # A real SuperNode must never open a path that the server names.
    if not ray.is_initialized():
        raise FktkeError(
            "this SuperNode is no site of a federation; start it with `fktke site start`"
        )

    from fktke_flwr.simulation.client import SimulatedClient

    cpus = max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))
    return SimulatedClient(out.resolve(), cpus, progress_log(out.resolve())).to_client()


def _keep_causes_at_the_site(
    message: Message, context: Context, answer: Callable[[Message, Context], Message]
) -> Message:
    """Flower would send the coordinator the text of any exception that reaches it."""
    if "site" not in context.node_config:
        return answer(message, context)
    try:
        return answer(message, context)
    except Exception:
        traceback.print_exc()
    from fktke_flwr.deployment.protocol import FAILED

    raise FktkeError(FAILED)


app = ClientApp(client_fn=_client, mods=[_keep_causes_at_the_site])
