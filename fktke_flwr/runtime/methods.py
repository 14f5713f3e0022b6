"""The registry of methods."""

from typing import NamedTuple

from fktke_flwr.errors import FktkeError


class Method(NamedTuple):
    """A client and a strategy. They are named, not imported, so the server loads no torch."""

    client: str
    strategy: str


METHODS = {
    "fktke": Method("fktke_flwr.clients.fktke:FktkeClient", "strategies.relay:Relay"),
    "fktke-paper": Method("fktke_flwr.clients.fktke:PaperClient", "strategies.relay:Relay"),
}


def find_method(name: str) -> Method:
    """Return the method that the setting `strategy` names."""
    if name not in METHODS:
        raise FktkeError(f"unknown strategy {name!r}; the strategies are {', '.join(METHODS)}")
    return METHODS[name]
