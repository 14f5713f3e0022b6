"""Query-based knowledge transfer (Alballa et al., 2025)."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import torch
from flwr.common import NDArrays
from torch import Tensor

from fktke_flwr.clients.distillation import KdClient
from fktke_flwr.evaluation.results import write_training
from fktke_flwr.models.networks import Network
from fktke_flwr.phrases import name_some
from strategies.probe_first import Step
from strategies.rounds import Message
from strategies.sharing import unpack

_PUBLIC_ROWS_FOR_NOISE = 2000


class QktClient(KdClient):
    """Noise picks the teachers, a mask picks the classes, and a second phase refits the head."""

    def _conclude(self, delivery: Message) -> Network:
        peers = self._peer_models(delivery)
        teachers = {name: one for name, one in peers.items() if self._is_teacher(self._probe(one))}
        if not teachers:
            cause = (
                "no peer knows a class of its query" if self._learner.query else "it lacks no class"
            )
            self._site.report(f"warning: {cause}, so it keeps its model")
            write_training(self._site.folder, [], [])
            return self._learner.local_model()
        self._site.report(f"learns from {name_some(teachers)}")

        student = self._student()
        targets = self._targets(teachers.values(), self._mask())
        epochs = self._train_whole(student, self._first_targets(targets, peers.values()))
        if self._settings.qkt_second_phase:
            student.head = self._learner.local_model().head
            epochs += self._train_head(student, targets)
        write_training(self._site.folder, list(teachers), epochs)
        return student

    def _first_targets(self, masked: Tensor, peers: Collection[Network]) -> Tensor:
        return masked

    def _probe(self, model: Network) -> Tensor:
        """Return a model's mean probability for each class, on noise."""
        return model.logits(self._noise).softmax(dim=1).mean(dim=0)

    def _is_teacher(self, answers: Tensor) -> bool:
        threshold = self._settings.qkt_threshold / len(answers)
        return not self._settings.qkt_filter or bool(
            (answers[self._learner.query] > threshold).any()
        )

    def _mask(self) -> Tensor | None:
        if not self._settings.qkt_mask:
            return None
        mask = (self._learner.class_counts > 0).float()
        mask[self._learner.query] = self._settings.qkt_lambda
        return mask

    @cached_property
    def _noise(self) -> Tensor:
        """The same Gaussian inputs at every client, with the public set's mean and covariance.

        On white noise a network can answer with one class only, and hide its others.
        """
        settings = self._settings
        public = self._ground.reader.read(self._ground.public)[:_PUBLIC_ROWS_FOR_NOISE].float()
        generator = torch.Generator().manual_seed(settings.seed)
        if settings.qkt_noise == "white":
            white = torch.randn(settings.qkt_probes, *public.shape[1:], generator=generator)
            return public.mean() + public.std() * white
        mean = public.mean(dim=0)
        mixes = torch.randn(settings.qkt_probes, len(public), generator=generator)
        return mean + torch.einsum("pn,n...->p...", mixes, public - mean).div(len(public) ** 0.5)


class QktLightClient(QktClient):
    """Its first phase is naive distillation, so one extractor would serve any query."""

    def _first_targets(self, masked: Tensor, peers: Collection[Network]) -> Tensor:
        return self._targets(peers)


class ProbeFirstClient(QktClient):
    """It chooses by its peers' answers to the noise, and gets the weights of those alone."""

    def _reply(self, message: Message) -> NDArrays:
        if self._round == Step.ANSWERS:
            return [self._probe(self._learner.local_model()).numpy()]
        if self._round == Step.CHOICE:
            answers = [torch.tensor(said) for (said,) in unpack(message).values()]
            return [np.array(list(map(self._is_teacher, answers)), bool)]
        return super()._reply(message)
