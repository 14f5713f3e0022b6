"""A rival client's examples as tensors, and the model that it trains alone."""

import copy
from dataclasses import asdict, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fktke_flwr.cache import cached
from fktke_flwr.clients.site import Site
from fktke_flwr.data.queries import own_classes
from fktke_flwr.files import digest, seed_from
from fktke_flwr.models.ground import CommonGround
from fktke_flwr.models.head import logistic_regression
from fktke_flwr.models.networks import Architecture, Network
from fktke_flwr.models.training import Loss, Recipe
from fktke_flwr.records import tensor_digest

_VALIDATION_SHARE = 0.1


class Learner:
    """All that the rival methods share at a client, so that they differ in nothing else."""

    def __init__(self, site: Site):
        self._site, self._settings = site, site.settings
        self.ground = CommonGround(
            site.spec.model, len(site.labels), site.read_public, site.settings, site.hardware
        )

    @cached_property
    def inputs(self) -> Tensor:
        """The client's own examples, as the task model takes them."""
        return self.ground.reader.read(self._site.examples)

    @cached_property
    def frozen_features(self) -> Tensor:
        """The client's own examples under the shared, frozen encoder."""
        return self.ground.frozen_features(self._site.examples)

    @property
    def labels(self) -> Tensor:
        """The index of each example's label."""
        return self._site.example_labels

    @property
    def class_counts(self) -> Tensor:
        """How many examples the client has of each label."""
        return self.labels.bincount(minlength=len(self._site.labels))

    @cached_property
    def query(self) -> list[int]:
        """The labels that it asks for: by default, all but its own."""
        own, asked = own_classes(self._site.examples.labels), self._site.spec.query
        labels = enumerate(self._site.labels)
        return [at for at, label in labels if (label in asked if asked else label not in own)]

    def local_model(self) -> Network:
        """Return the model that the client has without the federation."""
        return copy.deepcopy(self._local_model)

    def trained_alone(self, inputs: Tensor, labels: Tensor) -> Network:
        """Train the task model from the start, once for all strategies and runs."""
        settings, architecture = self._settings, self.ground.architecture
        recipe = Recipe(
            "adam",
            settings.local_learning_rate,
            settings.batch_size,
            settings.local_epochs,
            settings.seed,
        )

        def train() -> dict[str, Tensor]:
            if architecture.body == "none":
                network = _fitted_head(inputs, labels, architecture.labels)
            else:
                network = self.trained_until_best(architecture, inputs, labels, recipe)
            return {"weights": torch.from_numpy(network.vector())}

        key = digest(
            ("local model", tensor_digest(inputs), labels.tolist()),
            (asdict(architecture), asdict(recipe), self._site.hardware.device, torch.__version__),
        )
        weights = cached(key, train)["weights"].numpy()
        return self.ground.first_network(architecture).with_vector(weights)

    def trained_until_best(
        self, architecture: Architecture, inputs: Tensor, labels: Tensor, recipe: Recipe
    ) -> Network:
        """Train a new network on most of the examples, for as long as it gains on the rest."""
        network = self.ground.first_network(architecture)
        kept, held = self.validation_split(len(labels))
        recipe.train_until_best(
            network,
            supervised(network, inputs[kept], labels[kept]),
            len(kept),
            lambda: cross_entropy(network.logits(inputs[held]), labels[held]).item(),
        )
        return network

    def validation_split(self, size: int) -> tuple[Tensor, Tensor]:
        """Return the rows to train on, and those to validate on. Too few rows serve as both."""
        order = torch.randperm(size, generator=torch.Generator().manual_seed(self._settings.seed))
        count = int(_VALIDATION_SHARE * size)
        return order[count:], order[:count] if count else order

    def recipe(self, step: object, epochs: int = 0) -> Recipe:
        """Return the run's way of training, with a shuffle of this client's and step's own."""
        settings, seed = self._settings, seed_from(self._settings.seed, self._site.spec.name, step)
        recipe = Recipe(
            settings.optimiser, settings.learning_rate, settings.batch_size, settings.epochs, seed
        )
        return replace(recipe, epochs=epochs or recipe.epochs)

    @cached_property
    def _local_model(self) -> Network:
        return self.trained_alone(self.inputs, self.labels)


def supervised(network: Network, inputs: Tensor, labels: Tensor) -> Loss:
    """Return the cross-entropy against labels, or against a row of probabilities for each input."""
    return lambda rows: cross_entropy(network(inputs[rows]), labels[rows])


def _fitted_head(inputs: Tensor, labels: Tensor, label_count: int) -> Network:
    """Fit as FKT-KE's task model is fitted, but from zero: its label codes would spoil a mean."""
    length = inputs.shape[1] ** 0.5
    start = torch.zeros(label_count, inputs.shape[1]), torch.zeros(label_count)
    weight, bias = logistic_regression(inputs / length, labels, *start)
    return Network.linear(weight / length, bias)
