"""A baseline client's examples as tensors, and the model that it trains alone."""

import copy
from dataclasses import asdict
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fktke_flwr.cache import cached
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.data.queries import own_classes
from fktke_flwr.evaluation.metrics import f1_by_class
from fktke_flwr.files import digest, seed_from
from fktke_flwr.models.baselines.networks import Architecture, Network
from fktke_flwr.models.baselines.shared_setup import SharedSetup
from fktke_flwr.models.baselines.training import Loss, Trainer
from fktke_flwr.models.head import PENALTY, logistic_regression
from fktke_flwr.sources import source_digest
from fktke_flwr.tensor_files import tensor_digest

_VALIDATION_SHARE = 0.1
_PENALTIES = (PENALTY, 0.01, 0.25, 1.25)  # The first wins a tie.
_FOLDS, _ENOUGH_FOR_ONE_FOLD = 4, 2000


class Learner:
    """All baselines take their data and local model from here, so that comparisons are fair."""

    def __init__(self, context: ClientContext):
        self._context, self._options, self._seed = context, context.options, context.settings.seed
        context.evict_deleted_rows()
        self.setup = SharedSetup(
            context.spec.model,
            context.labels,
            context.read_public,
            self._options.image_size,
            self._seed,
            context.hardware,
            context.reading,
        )

    @cached_property
    def inputs(self) -> Tensor:
        """The client's own examples, as the task model takes them."""
        return self.setup.featurizer.transform(self._context.examples)

    @cached_property
    def frozen_features(self) -> Tensor:
        """The client's own examples under the shared, frozen encoder."""
        return self.setup.frozen_features(self._context.examples)

    @property
    def labels(self) -> Tensor:
        """The index of each example's label."""
        return self._context.example_labels

    @property
    def class_counts(self) -> Tensor:
        """How many examples the client has of each label."""
        return self.labels.bincount(minlength=len(self._context.labels))

    @cached_property
    def query(self) -> list[int]:
        """The indices of the labels that the client asks for: by default, all but its own."""
        own, asked = own_classes(self._context.examples.labels), self._context.spec.query
        labels = enumerate(self._context.labels)
        return [at for at, label in labels if (label in asked if asked else label not in own)]

    def local_model(self) -> Network:
        """Return the model that the client has without the federation."""
        return copy.deepcopy(self._local_model)

    def trained_alone(self, inputs: Tensor, labels: Tensor) -> Network:
        """Train the task model from the start, once for all strategies and runs."""
        options, architecture = self._options, self.setup.architecture
        rate, epochs = options.local_learning_rate, options.local_epochs
        trainer = Trainer("adam", rate, options.batch_size, epochs, self._seed)

        def train() -> dict[str, Tensor]:
            if architecture.body == "none":
                network = fitted_head(inputs, labels, architecture.labels)
            else:
                network = self.trained_until_best(architecture, inputs, labels, trainer)
            return {"weights": torch.from_numpy(network.vector())}

        setup = asdict(architecture), asdict(trainer), self.setup.hardware.device, torch.__version__
        key = digest(
            "local model", source_digest(__name__), tensor_digest(inputs), labels.tolist(), setup
        )
        weights = cached(key, train, self._context.examples.texts)["weights"].numpy()
        return self.setup.first_network(architecture).with_vector(weights)

    def trained_until_best(
        self, architecture: Architecture, inputs: Tensor, labels: Tensor, trainer: Trainer
    ) -> Network:
        """Train a new network on most of the examples, for as long as it gains on the rest."""
        network = self.setup.first_network(architecture)
        kept, held = self.validation_split(len(labels))
        trainer.train_until_best(
            network,
            supervised(network, inputs[kept], labels[kept]),
            len(kept),
            lambda: cross_entropy(network.logits(inputs[held]), labels[held]).item(),
        )
        return network

    def validation_split(self, size: int) -> tuple[Tensor, Tensor]:
        """Return the rows to train on, and those to validate on. Too few rows serve as both."""
        order = torch.randperm(size, generator=torch.Generator().manual_seed(self._seed))
        count = int(_VALIDATION_SHARE * size)
        return order[count:], order[:count] if count else order

    def trainer(self, step: object, epochs: int = 0) -> Trainer:
        """Return the method's trainer, with a shuffle of its own for this client and step."""
        options, seed = self._options, seed_from(self._seed, self._context.spec.name, step)
        epochs = epochs or options.epochs
        return Trainer(options.optimiser, options.learning_rate, options.batch_size, epochs, seed)

    @cached_property
    def _local_model(self) -> Network:
        return self.trained_alone(self.inputs, self.labels)


def supervised(network: Network, inputs: Tensor, labels: Tensor) -> Loss:
    """Return the cross-entropy against labels, or against a row of probabilities for each input."""
    return lambda rows: cross_entropy(network(inputs[rows]), labels[rows])


def fitted_head(inputs: Tensor, labels: Tensor, label_count: int) -> Network:
    """Fit as FKT-KE's task model is fitted, but from zero: its label codes would spoil a mean.

    The penalty is the one with the best macro-F1 on held-out rows, in which a rare class counts.
    """
    length = inputs.shape[1] ** 0.5
    units = inputs / length
    start = torch.zeros(label_count, inputs.shape[1]), torch.zeros(label_count)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    folds = order[labels[order].argsort(stable=True)].argsort() % _FOLDS  # Even in each class.
    smallest = labels.unique(return_counts=True)[1].min()
    is_one_enough = len(labels) > _ENOUGH_FOR_ONE_FOLD and smallest > _FOLDS**2
    tried = folds.unique()[: 1 if is_one_enough else _FOLDS]

    def held_out_f1(penalty: float) -> float:
        truths, answers = [], []
        for fold in tried:
            weight, bias = logistic_regression(
                units[folds != fold], labels[folds != fold], *start, penalty
            )
            truths += labels[folds == fold].tolist()
            answers += (units[folds == fold] @ weight.T + bias).argmax(dim=1).tolist()
        return fmean(f1_by_class(truths, answers).values())

    weight, bias = logistic_regression(units, labels, *start, max(_PENALTIES, key=held_out_f1))
    return Network.linear(weight / length, bias)
