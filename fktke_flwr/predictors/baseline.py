"""A baseline's model as a predictor."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch.nn.functional import normalize

from fktke_flwr.data.examples import Examples
from fktke_flwr.data.inputs import Input, check_images, check_texts
from fktke_flwr.memory.answering import Answers
from fktke_flwr.models.baselines.classifier import Classifier
from fktke_flwr.models.baselines.featurizers import ImageFeaturizer
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.own_names import OwnNames
from fktke_flwr.predictors.base import Explanation, Predictor
from fktke_flwr.predictors.naming import Naming

_INPUTS_AT_ONCE = 1024


class BaselinePredictor(Predictor):
    """With `memory=False` the local model answers, and otherwise what the method learnt."""

    def __init__(self, folder: Path, hardware: Hardware, *, cache: bool, shared_labels: bool):
        super().__init__(folder)
        self._classifier, self._cache = Classifier.load(folder, hardware), cache
        self.takes_images = isinstance(self._classifier.featurizer, ImageFeaturizer)
        self._naming = Naming(
            self._classifier.labels, None if shared_labels else OwnNames.read(folder)
        )

    @property
    def name(self) -> str:
        return self._classifier.owner

    @property
    def labels(self) -> list[str]:
        return self._naming.names

    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        answers = self._answers(texts, learnt=memory)
        return [one for some in answers for one in self._naming.explanations(some, None)]

    def features(self, texts: Iterable[Input]) -> NDArray[np.float32]:
        return np.concatenate([one.features.cpu().numpy() for one in self._answers(texts)])

    def _spelt(self, label: str) -> str:
        return self._naming.spelt(label)

    def _answers(self, texts: Iterable[Input], *, learnt: bool = False) -> Iterator[Answers]:
        examples = check_images(texts) if self.takes_images else Examples(check_texts(texts))
        classifier = self._classifier
        for some in examples.in_blocks(_INPUTS_AT_ONCE):
            inputs = classifier.featurizer.transform(some, cache=self._cache)
            before = classifier.local.logits(inputs).softmax(dim=1)
            after = classifier.learnt.probabilities(inputs) if learnt else before
            yield Answers(after, before.argmax(dim=1), normalize(inputs.flatten(1).float()), None)
