"""A client's task model, editor and memory as one object, or what a baseline left it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fktke_flwr.data.examples import Examples
from fktke_flwr.data.inputs import Input, check_images, check_texts
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory import changes
from fktke_flwr.memory.activation import NO_TRACE, Activation
from fktke_flwr.memory.answering import Answers, answer
from fktke_flwr.memory.claims import trace_id
from fktke_flwr.memory.screening import Standing
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import Trace, search_traces
from fktke_flwr.models.backbone import Backbone, FeatureSource, cached_features
from fktke_flwr.models.baselines.classifier import Classifier
from fktke_flwr.models.baselines.featurizers import ImageFeaturizer
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.tensor_files import CLASSIFIER_FILE

_TEXTS_AT_ONCE = 8192
_INPUTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Explanation:
    """An answer, and where it came from."""

    label: str
    confidence: float
    own_label: str
    """The answer without memory."""
    trace: Trace | None
    """The trace whose prompt was injected, if one was."""
    similarity: float | None
    """The cosine between the text's search vector and that trace's key."""
    typicality: float | None = field(compare=False)
    """The share of the remembered texts that are less like the rest than this text is."""
    _probabilities: NDArray[np.float32] = field(repr=False, compare=False)
    evidence: Trace | None = None
    """The public text or centre that spoke most for the injected label."""


class Predictor(ABC):
    """A client's classifier. Get one from `fktke_flwr.load`.

    Threads may share a predictor, which sees any process's changes to the memory at once.
    """

    has_memory = False
    """This is true if FKT-KE made the classifier, which only then has traces and standings."""
    takes_images = False
    """This is true if the classifier takes images in place of texts."""

    def __init__(self, folder: Path):
        self._store = MemoryStore(folder)

    @property
    @abstractmethod
    def name(self) -> str:
        """The client's name."""

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """The federation's labels, in the order of `predict_proba`'s columns."""

    @property
    def peers(self) -> list[str]:
        """The peers whose claims the memory holds."""
        return []

    def predict(self, texts: Iterable[Input], *, memory: bool = True) -> list[str]:
        """Return a label for each text. With `memory=False` the task model answers alone."""
        return [answer.label for answer in self.explain(texts, memory=memory)]

    def predict_proba(self, texts: Iterable[Input], *, memory: bool = True) -> NDArray[np.float32]:
        """Return probabilities, [texts, labels]. Each row's largest is that of the prediction."""
        rows = [answer._probabilities for answer in self.explain(texts, memory=memory)]
        return np.array(rows, dtype=np.float32).reshape(len(rows), len(self.labels))

    @abstractmethod
    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        """Return each text's answer, with the trace that it was borrowed from."""

    def traces(
        self, words: str = "", *, label: str | None = None, peer: str | None = None
    ) -> list[Trace]:
        """Return the traces, or only those with these words, this label or from this peer."""
        return search_traces(self._store.read().memory, words, label, peer)

    def forget(self, peer: str, *, block: bool = True) -> None:
        """Take back all that `peer` contributed. With `block`, later runs ignore it too."""
        changes.forget(self._store, peer, block=block)

    def standings(self) -> dict[str, Standing]:
        """Return for each peer whether the client hears the peer, and if not, why not."""
        return self._store.read().memory.peer_standings

    def vouch(self, peer: str, *, trusted: bool = True) -> None:
        """Hear `peer` whatever screening finds. With `trusted=False` it is screened again."""
        changes.vouch(self._store, peer, trusted=trusted)

    def delete_trace(self, id: str) -> None:
        """Delete one trace, on disk too."""
        changes.delete_trace(self._store, id)

    def correct(self, text: str, label: str) -> Trace:
        """Remember that `text` has `label`, whatever the peers say. Texts like it follow."""
        [text] = check_texts([text])
        changes.correct(self._store, text, label, self._embed)
        return next(one for one in self.traces() if one.id == trace_id("correction", text, label))

    def _embed(self, text: str) -> Tensor:
        raise self._store.absence()


def load(folder: str | Path, *, prompts: bool = True) -> Predictor:
    """Load the classifier in `RUN/clients/NAME`, on the GPU if there is one.

    With `prompts=False` the label that the memory recalls is the answer, which saves a pass.
    """
    hardware = Hardware.detect("auto").for_answering()
    return open_predictor(Path(folder).absolute(), hardware, prompts=prompts)


def open_predictor(
    folder: Path,
    hardware: Hardware,
    *,
    cache: bool = False,
    prompts: bool = True,
    watch: bool = True,
) -> Predictor:
    """Load a client's folder, whichever method made it.

    With `cache`, features are kept. Without `watch`, the folder is never looked at again.
    """
    if not (folder / CLASSIFIER_FILE).exists():
        return _MemoryPredictor(folder, hardware, cache=cache, prompts=prompts, watch=watch)
    if not prompts:
        raise MemoryStore(folder).absence()
    return _BaselinePredictor(folder, hardware, cache=cache)


class _Snapshot(NamedTuple):
    stamp: object
    model: ClientModel
    activation: Activation


class _MemoryPredictor(Predictor):
    has_memory = True

    def __init__(
        self, folder: Path, hardware: Hardware, *, cache: bool, prompts: bool, watch: bool
    ):
        super().__init__(folder)
        self._folder, self._hardware, self._prompts = folder, hardware, prompts
        self._features: FeatureSource = cached_features if cache else Backbone.run
        self._watch, self._refreshing = watch, threading.Lock()
        self._snapshot = self._read(None)

    @property
    def name(self) -> str:
        return self._current().activation.memory.owner

    @property
    def labels(self) -> list[str]:
        return list(self._current().model.labels)

    @property
    def peers(self) -> list[str]:
        return self._current().activation.memory.peers

    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        checked = check_texts(texts)
        _, model, activation = self._current()
        recalling, explanations = activation if memory else None, []
        for start in range(0, len(checked), _TEXTS_AT_ONCE):
            some = checked[start : start + _TEXTS_AT_ONCE]
            answers = answer(some, model, recalling, self._features, prompts=self._prompts)
            explanations += _explanations(answers, model.labels, activation.traces)
        return explanations

    def _embed(self, text: str) -> Tensor:
        return self._current().model.encoder.embeddings([text])

    def _current(self) -> _Snapshot:
        with self._refreshing:
            if self._watch and self._snapshot.stamp != self._store.stamp():
                self._snapshot = self._read(self._snapshot.model)
            return self._snapshot

    def _read(self, model: ClientModel | None) -> _Snapshot:
        stamp = self._store.stamp()
        memory, coefficients = self._store.read()
        if model is None or model.id != memory.model_id:
            model = ClientModel.load(self._folder, self._hardware)
        if model.id != memory.model_id:
            raise FktkeError(f"{self._store.path} belongs to another model than the one beside it")
        return _Snapshot(stamp, model, Activation(memory, coefficients, model.editor))


class _BaselinePredictor(Predictor):
    def __init__(self, folder: Path, hardware: Hardware, *, cache: bool):
        super().__init__(folder)
        self._classifier, self._cache = Classifier.load(folder, hardware), cache
        self.takes_images = isinstance(self._classifier.featurizer, ImageFeaturizer)

    @property
    def name(self) -> str:
        return self._classifier.owner

    @property
    def labels(self) -> list[str]:
        return list(self._classifier.labels)

    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        examples = check_images(texts) if self.takes_images else Examples(check_texts(texts))
        classifier, labels, answers = self._classifier, self.labels, []
        for some in examples.in_blocks(_INPUTS_AT_ONCE):
            inputs = classifier.featurizer.transform(some, cache=self._cache)
            before = classifier.local.logits(inputs).softmax(dim=1)
            after = classifier.learnt.probabilities(inputs) if memory else before
            answers += _explanations(Answers(after, before.argmax(dim=1), None), labels, [])
        return answers


def _explanations(
    answers: Answers, labels: Sequence[str], traces: Sequence[Trace]
) -> list[Explanation]:
    probabilities, recalls = answers.probabilities.cpu().numpy(), answers.recalls
    count = len(probabilities)
    rows = zip(
        probabilities.argmax(axis=1).tolist(),
        probabilities.max(axis=1).tolist(),
        answers.own_labels.tolist(),
        recalls.traces.tolist() if recalls else [NO_TRACE] * count,
        recalls.similarities.tolist() if recalls else [None] * count,
        recalls.weightiest.tolist() if recalls else [NO_TRACE] * count,
        recalls.typicalities.tolist() if recalls else [None] * count,
        probabilities,
        strict=True,
    )
    return [
        Explanation(
            labels[label],
            confidence,
            labels[own],
            None if at == NO_TRACE else traces[at],
            None if at == NO_TRACE else similarity,
            typicality,
            row,
            None if at == NO_TRACE else traces[weightiest],
        )
        for label, confidence, own, at, similarity, weightiest, typicality, row in rows
    ]
