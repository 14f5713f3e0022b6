"""PFNM's client (Yurochkin et al., 2019)."""

from dataclasses import replace

import numpy as np
import torch
from flwr.common import NDArrays

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message

_HIDDEN_UNITS = 100
_HIDDEN_LAYER = "extractor.2.0"


class PfnmClient(BaselineClient):
    """The client trains one hidden layer on the frozen features, and sends it unit by unit."""

    def local_update(self, message: Message) -> NDArrays:
        learner, architecture = self.learner, self.setup.head_architecture
        architecture = replace(architecture, hidden=_HIDDEN_UNITS)
        network = learner.trained_until_best(
            architecture, learner.frozen_features, learner.labels, learner.trainer("hidden layer")
        )
        state = network.cpu().state_dict()
        inputs, biases = state[f"{_HIDDEN_LAYER}.weight"], state[f"{_HIDDEN_LAYER}.bias"]
        units = torch.cat([inputs, biases[:, None], state["head.weight"].T], dim=1)
        counts = learner.class_counts.numpy().astype(np.uint32)
        return [units.numpy(), state["head.bias"].numpy(), counts]

    def finalize(self, delivery: Message) -> Network:
        units, output_biases = map(torch.tensor, delivery[0])
        architecture = replace(self.setup.head_architecture, hidden=len(units))
        inputs, biases, outputs = units.split([architecture.width, 1, architecture.labels], dim=1)
        network = Network(architecture)
        hidden = {f"{_HIDDEN_LAYER}.weight": inputs, f"{_HIDDEN_LAYER}.bias": biases[:, 0]}
        network.load_state_dict(hidden | {"head.weight": outputs.T, "head.bias": output_biases})
        return self.setup.on_frozen_encoder(network)
