"""`fktke peers`."""

from fktke_flwr.cli.options import Client
from fktke_flwr.cli.output import Format, FormatOption, print_rows


def peers(client: Client, form: FormatOption = Format.CSV) -> None:
    """List a client's peers, whether the client hears each, and why."""
    from fktke_flwr.memory.store import MemoryStore

    standings = MemoryStore(client).read_fitted().standings
    columns = ["peer", "standing", "agreement", "overruling", "reason"]
    print_rows(columns, ({"peer": name, **one} for name, one in standings.items()), form)
