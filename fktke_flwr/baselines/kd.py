"""Distil peers' models into the client's own, on its own examples."""

from collections.abc import Collection
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.baselines.learner import supervised
from fktke_flwr.data.queries import own_classes
from fktke_flwr.evaluation.metrics import accuracy_by_class, average_accuracy
from fktke_flwr.evaluation.results import Epoch, write_training
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message


def soft_targets(labels: Tensor, opinions: Collection[Tensor], weights: Tensor) -> Tensor:
    """Return the labels plus each teacher's probabilities, weighted by class.

    Cross-entropy against these has the gradient of cross-entropy plus the weighted KL divergences.
    """
    return one_hot(labels, len(weights)) + weights * torch.stack(list(opinions)).sum(dim=0)


class KdClient(BaselineClient):
    """In naive distillation, every peer teaches every class."""

    def finalize(self, delivery: Message) -> Network:
        teachers = self.peer_models(delivery)
        student = self._student()
        epochs = self._train_whole(student, self._targets(teachers.values()))
        write_training(self.context.folder, list(teachers), epochs)
        return student

    def _student(self) -> Network:
        local = self.learner.local_model()
        return local.grown_into(local.architecture.with_extractor(), self.settings.seed)

    def _targets(self, teachers: Collection[Network], mask: Tensor | None = None) -> Tensor:
        opinions = [teacher.logits(self.learner.inputs).softmax(dim=1) for teacher in teachers]
        weights = torch.ones(len(self.context.labels)) if mask is None else mask
        alpha = self.options.distillation_weight
        targets = soft_targets(self.learner.labels, opinions, alpha * weights)
        if not len(extra := self._inputs[len(targets) :]):
            return targets
        voices = [
            one.logits(extra).softmax(dim=1) for one in (self.learner.local_model(), *teachers)
        ]
        return torch.cat([targets, (weights > 0) * torch.stack(voices).sum(dim=0)])

    @cached_property
    def _inputs(self) -> Tensor:
        """What the student trains on: its own examples, and after them any unlabelled inputs."""
        return self.learner.inputs

    def _train_whole(self, student: Network, targets: Tensor) -> list[Epoch]:
        return self._train(1, student, self._inputs, targets, self._test[0])

    def train_head(self, student: Network, targets: Tensor) -> list[Epoch]:
        """Train a copy of the head on fixed features, so that no statistic can move either."""
        head = Network.linear(student.head.weight, student.head.bias)
        features, tested = student.features(self._inputs), student.features(self._test[0])
        epochs = self._train(2, head, features, targets, tested)
        student.head.load_state_dict(head.head.state_dict())
        return epochs

    def _train(
        self, phase: int, network: Network, inputs: Tensor, targets: Tensor, tested: Tensor
    ) -> list[Epoch]:
        kept, held = self.learner.validation_split(len(inputs))
        figures: list[tuple[float, float | None]] = []

        def validate() -> float:
            loss = cross_entropy(network.logits(inputs[held]), targets[held]).item()
            figures.append((loss, self._average_accuracy(network.logits(tested))))
            return loss

        loss = supervised(network, inputs[kept], targets[kept])
        best = self.learner.trainer(phase).train_until_best(network, loss, len(kept), validate)
        return [Epoch(phase, at, *one, kept=at == best) for at, one in enumerate(figures, start=1)]

    @cached_property
    def _test(self) -> tuple[Tensor, list[str]]:
        """The test rows of the own and the queried classes, which are scored and decide nothing."""
        test, wanted = self.context.test, {*self.context.examples.labels, *self._query_names}
        if not (rows := [row for row, label in enumerate(test.labels) if label in wanted]):
            return self.learner.inputs[:1], []
        return self.setup.featurizer.transform(test)[rows], test.take(rows).labels

    @cached_property
    def _query_names(self) -> list[str]:
        return [list(self.context.labels)[at] for at in self.learner.query]

    def _average_accuracy(self, logits: Tensor) -> float | None:
        names, truths = list(self.context.labels), self._test[1]
        answers = [names[at] for at in logits[: len(truths)].argmax(dim=1).tolist()]
        own = own_classes(self.context.examples.labels)
        return average_accuracy(accuracy_by_class(truths, answers), own, self._query_names)
