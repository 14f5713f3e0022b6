"""What every method is made of, a built-in one or yours. docs/research.md has an example."""

from typing import TYPE_CHECKING

from fktke_flwr.lazy import on_first_use

__all__ = [
    "TRAINING_OPTIONS",
    "AllToAll",
    "BaseStrategy",
    "BaselineClient",
    "CentralStrategy",
    "FedAvgClient",
    "Method",
    "Network",
    "Option",
    "by_position",
]

if TYPE_CHECKING:
    from fktke_flwr.baselines.base import BaselineClient
    from fktke_flwr.baselines.fedavg import FedAvgClient
    from fktke_flwr.models.baselines.networks import Network
    from fktke_flwr.runs.method import Method, Option
    from fktke_flwr.runs.registry import TRAINING_OPTIONS
    from strategies.all_to_all import AllToAll
    from strategies.base import BaseStrategy, CentralStrategy, by_position
else:
    __getattr__ = on_first_use(
        __name__,
        {
            **dict.fromkeys(["BaseStrategy", "CentralStrategy", "by_position"], "strategies.base"),
            **dict.fromkeys(["Method", "Option"], ".runs.method"),
            "AllToAll": "strategies.all_to_all",
            "BaselineClient": ".baselines.base",
            "FedAvgClient": ".baselines.fedavg",
            "Network": ".models.baselines.networks",
            "TRAINING_OPTIONS": ".runs.registry",
        },
    )
