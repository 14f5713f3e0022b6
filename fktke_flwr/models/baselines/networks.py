"""The network that the baselines train: an extractor, and a linear head."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fktke_flwr.models.baselines import vision

Body = Literal["none", "patches", "cnn", "resnet18"]

_ADAPTER_WIDTH = 64
_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Architecture:
    """A body for images, or none for features. An adapter or a hidden layer may follow it."""

    body: Body
    width: int
    """The number of features that the body gives."""
    labels: int
    adapter: bool = False
    hidden: int = 0

    def with_extractor(self) -> "Architecture":
        """Return the same, with an adapter if nothing but the head could be trained."""
        return replace(self, adapter=self.body == "none")


class Network(nn.Module):
    """A network takes tensors from the CPU and returns them there, wherever it runs."""

    def __init__(self, architecture: Architecture, seed: int = 0):
        super().__init__()
        self.architecture = architecture
        width, hidden = architecture.width, architecture.hidden
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.extractor = nn.Sequential(
                nn.Identity() if architecture.body == "none" else vision.body(architecture.body),
                _Adapter(width) if architecture.adapter else nn.Identity(),
                nn.Sequential(nn.Linear(width, hidden), nn.ReLU()) if hidden else nn.Identity(),
            )
            self.head = nn.Linear(hidden or width, architecture.labels)
        if architecture.body == "none" and not hidden:  # Here a random start would only be noise.
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)

    @classmethod
    def linear(cls, weight: Tensor, bias: Tensor) -> "Network":
        """Return a head alone. `weight` is [labels, features]."""
        network = cls(Architecture("none", weight.shape[1], len(weight)))
        network.head.load_state_dict({"weight": weight, "bias": bias})
        return network

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits."""
        logits: Tensor = self.head(self.extractor(inputs.to(self.head.weight.device)))
        return logits.cpu()

    def extract(self, inputs: Tensor) -> Tensor:
        """Return what the head sees."""
        features: Tensor = self.extractor(inputs.to(self.head.weight.device))
        return features.cpu()

    def classify(self, features: Tensor) -> Tensor:
        """Return the logits, given what `extract` returned."""
        logits: Tensor = self.head(features.to(self.head.weight.device))
        return logits.cpu()

    def logits(self, inputs: Tensor) -> Tensor:
        """Return the logits of any number of inputs, and change nothing."""
        return in_batches(self.eval(), inputs)

    def features(self, inputs: Tensor) -> Tensor:
        """Return the extractor's output for any number of inputs, and change nothing."""
        return in_batches(self.eval().extract, inputs)

    def vector(self) -> NDArray[np.float32]:
        """Return what travels: the parameters, then the statistics of batch normalisation."""
        return torch.cat([part.detach().flatten() for part in self._parts()]).cpu().numpy()

    @torch.no_grad()
    def with_vector(self, vector: NDArray[np.float32]) -> "Network":
        """Return a copy that has these weights."""
        network = copy.deepcopy(self)
        parts = network._parts()
        values = torch.tensor(vector).split([part.numel() for part in parts])
        for part, flat in zip(parts, values, strict=True):
            part.copy_(flat.view(part.shape))
        return network

    def grown_into(self, architecture: Architecture, seed: int = 0) -> "Network":
        """Return a network that has this one's layers, and more."""
        network = Network(architecture, seed).to(self.head.weight.device)
        network.load_state_dict(self.state_dict(), strict=False)
        return network

    def _parts(self) -> list[Tensor]:
        return [*self.parameters(), *(one for one in self.buffers() if one.is_floating_point())]


@torch.no_grad()
def in_batches(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Apply a function to the rows of `inputs`, a few at a time."""
    return torch.cat([function(batch) for batch in inputs.split(_ROWS_AT_ONCE)])


class _Adapter(nn.Module):
    """A residual bottleneck that starts as the identity."""

    def __init__(self, width: int):
        super().__init__()
        self.down, self.up = nn.Linear(width, _ADAPTER_WIDTH), nn.Linear(_ADAPTER_WIDTH, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.up(self.down(features).relu())
        return features + change
