"""The ensemble of all local models."""

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.models.baselines.classifier import Ensemble
from strategies.base import Message


class EnsembleClient(BaselineClient):
    """The client answers with the mean of every model's probabilities."""

    def finalize(self, delivery: Message) -> Ensemble:
        models = [self.learner.local_model(), *self.peer_models(delivery).values()]
        return Ensemble(models, [1 / len(models)] * len(models))
