"""What a node does with a message, in simulation and in deployment."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fktke_flwr.errors import FktkeError
from fktke_flwr.runtime.methods import find_method

if TYPE_CHECKING:  # Flower also imports this module in the server's process, which needs no torch.
    from fktke_flwr.clients.site import Site

Values = Mapping[str, Scalar]


class Seat(NumPyClient, ABC):
    """Hands a message to the method's client. A failure travels as a reply, with its cause."""

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Answer a round's instruction."""
        try:
            with self._site(config) as site:
                arrays, count, metrics = client_for(site).fit(parameters, config)
        except Exception as error:
            arrays, count, metrics = [], 0, {"failure": self._cause(error)}
        return arrays, count, self._outgoing(config, arrays, metrics)

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """Take the final delivery."""
        try:
            with self._site(config) as site:
                loss, count, metrics = client_for(site).evaluate(parameters, config)
                metrics |= self._scores_to_share(site)
        except Exception as error:
            loss, count, metrics = 0.0, 0, {"failure": self._cause(error)}
        return loss, count, self._outgoing(config, [], metrics)

    @abstractmethod
    def _site(self, config: Values) -> AbstractContextManager["Site"]:
        """Set up the client that a message is for, for as long as it takes to answer."""

    @abstractmethod
    def _outgoing(self, config: Values, arrays: NDArrays, metrics: Values) -> dict[str, Scalar]:
        """Return the metrics of a reply that is about to leave."""

    def _cause(self, error: Exception) -> str:
        if isinstance(error, FktkeError):
            return str(error)
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"

    def _scores_to_share(self, site: "Site") -> dict[str, Scalar]:
        return {}


def client_for(site: "Site") -> NumPyClient:
    """Return the client of the run's method."""
    name = "faulty:FaultyClient" if site.spec.fault else find_method(site.settings.strategy).client
    client: NumPyClient = resolve_name(f"fktke_flwr.clients.{name}")(site)
    return client
