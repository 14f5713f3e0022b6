"""The ensemble of all local models."""

from fktke_flwr.clients.rival import RivalClient
from fktke_flwr.models.classifier import Committee
from strategies.rounds import Message


class EnsembleClient(RivalClient):
    """It answers with the mean of every model's probabilities."""

    def _conclude(self, delivery: Message) -> Committee:
        models = [self._learner.local_model(), *self._peer_models(delivery).values()]
        return Committee(models, [1 / len(models)] * len(models))
