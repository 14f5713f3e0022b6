"""FKT-KE's client and strategy, for any Flower app. docs/research.md shows how to use them."""

from typing import TYPE_CHECKING

from fktke_flwr.lazy import on_first_use

__all__ = ["FktkeClient", "Relay", "probes_for"]

if TYPE_CHECKING:
    from fktke_flwr.clients.fktke import FktkeClient
    from fktke_flwr.clients.standalone import probes_for
    from strategies.fktke import Relay
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "FktkeClient": ".clients.fktke",
            "Relay": "strategies.fktke",
            "probes_for": ".clients.standalone",
        },
    )
