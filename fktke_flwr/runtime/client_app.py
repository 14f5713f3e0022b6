"""The ClientApp: a site's own seat on a real SuperNode, and any client's in a simulation."""

from pathlib import Path

from flwr.app import Context
from flwr.client import Client
from flwr.clientapp import ClientApp

from fktke_flwr.runtime.collector import collect_less_often


def _seat(context: Context) -> Client:
    collect_less_often()
    # Only a SuperNode's operator can set its node config.
    if folder := context.node_config.get("site"):
        from fktke_flwr.runtime.deployment.site_folder import SiteFolder
        from fktke_flwr.runtime.deployment.site_seat import SiteSeat

        home = SiteFolder.open(Path(str(folder)), Path(str(context.node_config["config"])))
        return SiteSeat(home, context.run_id).to_client()

    from fktke_flwr.runtime.simulated_seat import SimulatedSeat

    return SimulatedSeat(Path(str(context.run_config.get("out")))).to_client()


app = ClientApp(client_fn=_seat)
