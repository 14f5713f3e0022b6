"""The one training loop. A method brings its loss."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import torch
from torch import Tensor, nn

from fktke_flwr.errors import FktkeError
from fktke_flwr.progress import paced

Optimiser = Literal["adam", "sgd"]

Loss = Callable[[Tensor], Tensor]
"""A function that gives a batch's mean loss, from the numbers of its rows."""

_WEIGHT_DECAY = 4e-4
_MOMENTUM = 0.9
_PATIENCE = 5


@dataclass(frozen=True)
class Trainer:
    """An optimiser's settings, and the loop that uses them."""

    optimiser: Optimiser
    learning_rate: float
    batch_size: int
    epochs: int
    seed: int

    def train(self, model: nn.Module, loss: Loss, size: int) -> None:
        """Go through `size` rows, `epochs` times."""
        for _ in islice(self._epochs(model, loss, size), self.epochs):
            pass

    def train_until_best(
        self, model: nn.Module, loss: Loss, size: int, validate: Callable[[], float]
    ) -> int:
        """Train until the validation loss stops falling. Go back to its best epoch, and name it."""
        least, best_epoch, best_state = math.inf, 0, model.state_dict()
        for epoch, _ in enumerate(islice(self._epochs(model, loss, size), self.epochs), start=1):
            if (validation_loss := validate()) < least:
                least, best_epoch = validation_loss, epoch
                best_state = copy.deepcopy(model.state_dict())
            elif epoch - best_epoch >= _PATIENCE:
                break
        model.load_state_dict(best_state)
        return best_epoch

    def _epochs(self, model: nn.Module, loss: Loss, size: int) -> Iterator[None]:
        optimiser = self._optimiser_for(model)
        generator = torch.Generator().manual_seed(self.seed)
        while size:
            model.train()
            order = torch.randperm(size, generator=generator)
            # Even batches, since batch normalisation cannot work on a last one of a single row.
            batches = order.tensor_split(math.ceil(size / self.batch_size))
            for rows in paced(batches, len(batches), "training: an epoch's batch"):
                optimiser.zero_grad()
                loss(rows.repeat(2) if len(rows) == 1 else rows).backward()
                optimiser.step()
            if not all(weight.isfinite().all() for weight in model.parameters()):
                raise FktkeError(f"training diverged; try a rate below {self.learning_rate:g}")
            yield

    def _optimiser_for(self, model: nn.Module) -> torch.optim.Optimizer:
        weights, rate = model.parameters(), self.learning_rate
        if self.optimiser == "sgd":
            return torch.optim.SGD(weights, rate, _MOMENTUM, weight_decay=_WEIGHT_DECAY, fused=True)
        return torch.optim.Adam(weights, rate, weight_decay=_WEIGHT_DECAY, fused=True)
