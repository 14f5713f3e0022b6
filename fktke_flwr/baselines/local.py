"""The baseline with no federation."""

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message


class LocalClient(BaselineClient):
    """The client keeps the model that it trained alone."""

    def finalize(self, delivery: Message) -> Network:
        return self.learner.local_model()
