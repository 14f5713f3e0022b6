"""What a node does with a message, in simulation and in deployment."""

import traceback
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from flwr.client import NumPyClient
from flwr.common import NDArrays

from fktke_flwr.errors import FktkeError
from fktke_flwr.progress import reporting
from fktke_flwr.runs.method import class_of
from fktke_flwr.runs.registry import find_method
from strategies.base import Config

if TYPE_CHECKING:  # Flower also imports this module in the server's process, which needs no torch.
    from fktke_flwr.clients.context import ClientContext

_FAULTY_CLIENT = "fktke_flwr.clients.faulty:FaultyClient"


class DispatchingClient(NumPyClient, ABC):
    """A node hands a message to the method's client. A failure's cause travels as a reply."""

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Answer a round's instruction."""
        try:
            with self._open_context(config) as context, reporting(context.progress):
                arrays, count, metrics = client_for(context).fit(parameters, config)
        except Exception as error:
            arrays, count, metrics = [], 0, {"failure": self._cause(error)}
        return arrays, count, self._outgoing(config, arrays, metrics)

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Take the final delivery."""
        try:
            with self._open_context(config) as context, reporting(context.progress):
                loss, count, metrics = client_for(context).evaluate(parameters, config)
                metrics |= self._scores_to_share(context)
        except Exception as error:
            loss, count, metrics = 0.0, 0, {"failure": self._cause(error)}
        return loss, count, self._outgoing(config, [], metrics)

    @abstractmethod
    def _open_context(self, config: Config) -> AbstractContextManager["ClientContext"]:
        """Set up the client that a message is for, for as long as it takes to answer."""

    @abstractmethod
    def _outgoing(self, config: Config, arrays: NDArrays, metrics: Config) -> Config:
        """Return the metrics of a reply that is about to leave."""

    def _cause(self, error: Exception) -> str:
        if isinstance(error, FktkeError):
            return str(error)
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"

    def _scores_to_share(self, context: "ClientContext") -> Config:
        return {}


def client_for(context: "ClientContext") -> NumPyClient:
    """Return the client of the run's method."""
    path = _FAULTY_CLIENT if context.spec.fault else find_method(context.settings.strategy).client
    client: NumPyClient = class_of(path)(context)
    return client
