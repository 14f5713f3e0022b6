"""The baseline with no training: texts are matched to the names of the labels."""

import re

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.baselines.prototypes import nearest_direction
from fktke_flwr.data.examples import Examples
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message


class LabelNameClient(BaselineClient):
    """A text gets the label whose description, or else name, is most like it."""

    def finalize(self, delivery: Message) -> Network:
        names = [text or re.sub(r"[_-]", " ", name) for name, text in self.context.labels.items()]
        return nearest_direction(self.setup.featurizer.transform(Examples(names)))
