"""FKT-KE in a Flower app of your own: each node takes one client's table from a federation."""

from pathlib import Path

import pandas
from flwr.app import Context
from flwr.client import Client
from flwr.clientapp import ClientApp
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import ServerApp

from fktke_flwr.flower import FktkeClient, Relay


def tables(context: Context) -> list[Path]:
    """Return each client's table."""
    found = sorted(Path(str(context.run_config["federation"])).glob("clients/*.csv"))
    if not found:
        raise ValueError("set federation to the absolute path of a folder from `fktke split`")
    return found


def read(path: Path) -> pandas.DataFrame | None:
    """Return a table with every cell as it was typed, if there is such a file."""
    return pandas.read_csv(path, dtype=str, keep_default_na=False) if path.exists() else None


def client_fn(context: Context) -> Client:
    """Build this node's client."""
    config, table = context.run_config, tables(context)[int(context.node_config["partition-id"])]
    federation = table.parent.parent
    return FktkeClient.from_examples(
        read(table),
        labels=(federation / "labels.txt").read_text(encoding="utf-8").splitlines(),
        folder=Path(str(config["out"]), table.stem),
        public=read(federation / "public.csv"),
        test=read(federation / "test.csv"),
        # Whoever runs this simulation holds all tables. Between real partners, keep the defaults.
        settings={"epsilon": "off", "share_scores": True}
        | dict.fromkeys(["backbone", "encoder"], config["model"]),
    ).to_client()


def server_fn(context: Context) -> ServerAppComponents:
    """Relay every client's broadcast to the others, once."""
    strategy = Relay(min_available_clients=len(tables(context)))
    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=1))


client_app = ClientApp(client_fn=client_fn)
server_app = ServerApp(server_fn=server_fn)
