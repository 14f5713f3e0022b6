"""The baseline with no training: texts are matched to the names of the labels."""

import torch

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.baselines.prototypes import nearest_direction
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.labels import matched_texts
from fktke_flwr.method.summaries import sums_by
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message


class LabelNameClient(BaselineClient):
    """A text gets the label whose texts, or else name, are most like it."""

    def finalize(self, delivery: Message) -> Network:
        texts, labels = matched_texts(self.context.labels)
        rows = self.setup.featurizer.transform(Examples(texts))
        return nearest_direction(sums_by(torch.tensor(labels), rows, len(self.context.labels)))
