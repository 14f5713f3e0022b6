"""Query-based knowledge transfer (Alballa et al., 2025)."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import torch
from flwr.common import NDArrays
from torch import Tensor

from fktke_flwr.baselines.kd import KdClient
from fktke_flwr.errors import name_some
from fktke_flwr.evaluation.results import write_training
from fktke_flwr.models.baselines.networks import Network
from strategies.all_to_all import unpack
from strategies.base import Message
from strategies.qkt_probe_first import Step

_PUBLIC_ROWS_FOR_NOISE = 2000


class QktClient(KdClient):
    """Noise picks the teachers, a mask picks the classes, and a second phase refits the head."""

    def finalize(self, delivery: Message) -> Network:
        peers = self.peer_models(delivery)
        teachers = {n: m for n, m in peers.items() if self._is_teacher(self._answers_to_noise(m))}
        if not teachers:
            cause = "no peer knows a queried class" if self.learner.query else "no class is lacking"
            self.context.progress(f"warning: {cause}, so the client keeps its model")
            write_training(self.context.folder, [], [])
            return self.learner.local_model()
        self.context.progress(f"learns from {name_some(teachers)}")

        student = self._student()
        targets = self._targets(teachers.values(), self._mask())
        epochs = self._train_whole(student, self._first_targets(targets, peers.values()))
        if self.options.qkt_second_phase:
            student.head = self.learner.local_model().head
            epochs += self.train_head(student, targets)
        write_training(self.context.folder, list(teachers), epochs)
        return student

    def _first_targets(self, masked: Tensor, peers: Collection[Network]) -> Tensor:
        return masked

    def _answers_to_noise(self, model: Network) -> Tensor:
        """Return a model's mean probability for each class, on noise."""
        return model.logits(self._noise).softmax(dim=1).mean(dim=0)

    def _is_teacher(self, answers: Tensor) -> bool:
        threshold = self.options.qkt_threshold / len(answers)
        return not self.options.qkt_filter or bool((answers[self.learner.query] > threshold).any())

    def _mask(self) -> Tensor | None:
        counts, query = self.learner.class_counts, self.learner.query
        return class_mask(counts, query, self.options.qkt_lambda) if self.options.qkt_mask else None

    @cached_property
    def _inputs(self) -> Tensor:
        """Own examples show little of what the teachers know of other classes, so noise joins."""
        own, count = self.learner.inputs, self.options.qkt_extra_inputs
        return torch.cat([own, self._draw_noise(count)]) if count else own

    @cached_property
    def _noise(self) -> Tensor:
        return self._draw_noise(self.options.qkt_probes)

    def _draw_noise(self, count: int) -> Tensor:
        public = self.setup.featurizer.transform(self.setup.public)[:_PUBLIC_ROWS_FOR_NOISE].float()
        return noise_like(public, count, self.options.qkt_noise, self.settings.seed)


class QktLightClient(QktClient):
    """The first phase is naive distillation, so one extractor would serve any query."""

    def _first_targets(self, masked: Tensor, peers: Collection[Network]) -> Tensor:
        return self._targets(peers)


class QktProbeFirstClient(QktClient):
    """The client chooses teachers by their answers to the noise, and gets only their weights."""

    def local_update(self, message: Message) -> NDArrays:
        if self.round == Step.ANSWERS:
            return [self._answers_to_noise(self.learner.local_model()).numpy()]
        if self.round == Step.CHOICE:
            answers = [torch.tensor(said) for (said,) in unpack(message).values()]
            return [np.array(list(map(self._is_teacher, answers)), bool)]
        return super().local_update(message)


def class_mask(class_counts: Tensor, query: list[int], weight: float) -> Tensor:
    """Return the weight for each queried class, 1 for the student's own, and 0 for the rest."""
    mask = (class_counts > 0).float()
    mask[query] = weight
    return mask


def noise_like(public: Tensor, count: int, kind: str, seed: int) -> Tensor:
    """Return Gaussian inputs, alike at every client, with the public set's covariance.

    On white noise a network can answer with one class only, and hide its others.
    """
    generator = torch.Generator().manual_seed(seed)
    if kind == "white":
        white = torch.randn(count, *public.shape[1:], generator=generator)
        return public.mean() + public.std() * white
    mean = public.mean(dim=0)
    mixes = torch.randn(count, len(public), generator=generator)
    return mean + torch.einsum("pn,n...->p...", mixes, public - mean).div(len(public) ** 0.5)
