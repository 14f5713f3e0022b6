"""The registry of methods."""

from typing import NamedTuple

from fktke_flwr.errors import FktkeError


class Method(NamedTuple):
    """A client and a strategy. They are named, not imported, so the server loads no torch."""

    client: str
    strategy: str
    sends_only_labels: bool
    """Whether nothing but labels and confidences leaves a client. Sites accept these by default."""


METHODS = {
    "fktke": Method(
        "fktke_flwr.clients.fktke:FktkeClient", "strategies.relay:Relay", sends_only_labels=True
    ),
    "fktke-paper": Method(
        "fktke_flwr.clients.fktke:PaperClient", "strategies.relay:Relay", sends_only_labels=True
    ),
}


def find_method(name: str) -> Method:
    """Return the method that the setting `strategy` names."""
    if name not in METHODS:
        raise FktkeError(f"unknown strategy {name!r}; the strategies are {', '.join(METHODS)}")
    return METHODS[name]
