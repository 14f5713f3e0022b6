"""The baseline with no training: texts are matched to the names of the labels."""

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.baselines.prototypes import nearest_direction
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.labels import spoken_names
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message


class LabelNameClient(BaselineClient):
    """A text gets the label whose description, or else name, is most like it."""

    def finalize(self, delivery: Message) -> Network:
        names = spoken_names(self.context.labels)
        return nearest_direction(self.setup.featurizer.transform(Examples(names)))
