"""A client's task model, editor and memory as one object."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.editing.bundle import Bundle
from fktke_flwr.editing.injection import prompted_scores
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.activation import Activation, Recall
from fktke_flwr.memory.anchors import Anchors
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import Trace
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.features import FeatureSource
from fktke_flwr.models.hardware import Hardware

_TEXTS_AT_ONCE = 1024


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
    """The cosine between the text's query and that trace's key."""
    _probabilities: NDArray[np.float32] = field(repr=False, compare=False)


class _Snapshot(NamedTuple):
    stamp: object
    bundle: Bundle
    activation: Activation


class Predictor:
    """A client's classifier. Get one from `fktke_flwr.load`.

    Threads may share it. It sees changes to the memory at once, whichever process made them.
    """

    def __init__(self, folder: Path, hardware: Hardware, features: FeatureSource):
        self._folder, self._hardware, self._features = folder, hardware, features
        self._store = MemoryStore(folder)
        self._refreshing = threading.Lock()
        self._snapshot = self._read(None)

    @property
    def name(self) -> str:
        """The client's name."""
        return self._current().activation.memory.owner

    @property
    def labels(self) -> list[str]:
        """The federation's labels, in the order of `predict_proba`'s columns."""
        return list(self._current().bundle.labels)

    @property
    def peers(self) -> list[str]:
        """The peers whose claims the memory holds."""
        return self._current().activation.memory.peers

    def predict(self, texts: Iterable[str], *, memory: bool = True) -> list[str]:
        """Return a label for each text. With `memory=False` the task model answers alone."""
        return [answer.label for answer in self.explain(texts, memory=memory)]

    def predict_proba(self, texts: Iterable[str], *, memory: bool = True) -> NDArray[np.float32]:
        """Return probabilities, [texts, labels]. Each row's largest is that of the prediction."""
        rows = [answer._probabilities for answer in self.explain(texts, memory=memory)]
        return np.array(rows, dtype=np.float32).reshape(len(rows), len(self.labels))

    def explain(self, texts: Iterable[str], *, memory: bool = True) -> list[Explanation]:
        """Return each text's answer, with the trace that it was borrowed from."""
        checked = check_texts(texts)
        _, bundle, activation = self._current()
        answers = []
        for start in range(0, len(checked), _TEXTS_AT_ONCE):
            some = checked[start : start + _TEXTS_AT_ONCE]
            answers += self._answer(some, bundle, activation if memory else None)
        return answers

    def traces(
        self, words: str = "", *, label: str | None = None, peer: str | None = None
    ) -> list[Trace]:
        """Return the traces, or only those with these words, this label or from this peer."""
        return self._store.traces(words, label, peer)

    def forget(self, peer: str, *, block: bool = True) -> None:
        """Take back all that `peer` contributed. With `block`, later runs ignore it too."""
        self._store.forget(peer, block=block)

    def delete_trace(self, trace_id: str) -> None:
        """Delete one trace, on disk too."""
        self._store.delete_trace(trace_id)

    def correct(self, text: str, label: str) -> Trace:
        """Remember that `text` has `label`, whatever the peers say. Texts like it follow."""
        [text] = check_texts([text])
        encoder = self._current().bundle.encoder
        embedding = encoder.embed(encoder.backbone.features([text]))
        correction = Anchors.of("correction", [text], [label], embedding)
        self._store.update(lambda memory: memory.corrected(correction))
        return next(trace for trace in self.traces() if trace.id == correction.items[0].id)

    def _current(self) -> _Snapshot:
        with self._refreshing:
            if self._snapshot.stamp != self._store.stamp():
                self._snapshot = self._read(self._snapshot.bundle)
            return self._snapshot

    def _read(self, bundle: Bundle | None) -> _Snapshot:
        stamp = self._store.stamp()
        memory, coefficients = self._store.read()
        if bundle is None or bundle.id != memory.model_id:
            bundle = Bundle.load(self._folder, self._hardware)
        if bundle.id != memory.model_id:
            raise FktkeError(f"{self._store.path} belongs to another model than the one beside it")
        return _Snapshot(stamp, bundle, Activation(memory, coefficients, bundle.editor))

    @torch.no_grad()
    def _answer(
        self, texts: Sequence[str], bundle: Bundle, activation: Activation | None
    ) -> list[Explanation]:
        features = self._features(bundle.backbone, texts)
        scores = bundle.head.scores(features)
        own_labels = scores.argmax(dim=1)
        recalls = [Recall()] * len(texts)
        if activation:
            if bundle.encoder.backbone is not bundle.backbone:
                features = self._features(bundle.encoder.backbone, texts)
            recalls = activation.recall(bundle.encoder.embed(features), own_labels)

        if keys := {row: one.key for row, one in enumerate(recalls) if one.key is not None}:
            prompts = bundle.editor.prompts(torch.stack(list(keys.values())))
            edited = [texts[row] for row in keys]
            scores[list(keys)] = prompted_scores(
                bundle.backbone, bundle.head, edited, list(prompts)
            )
        return [
            _explanation(bundle.labels, *parts)
            for parts in zip(scores, own_labels.tolist(), recalls, strict=True)
        ]


def load(folder: str | Path) -> Predictor:
    """Load the classifier in `RUN/clients/NAME`, on the GPU if there is one."""
    # In bfloat16 an answer could depend on the other texts in its batch.
    return Predictor(Path(folder).absolute(), Hardware.detect("float32"), Backbone.features)


def check_texts(texts: Iterable[str]) -> list[str]:
    """Return the texts without surrounding space, or name the first that cannot be classified."""
    if isinstance(texts, str):
        raise FktkeError("give a list of texts, not one string")
    checked = []
    for index, text in enumerate(texts):
        if not isinstance(text, str) or not text.strip():
            raise FktkeError(f"text {index} is empty or is no string: {text!r:.40}")
        if len(text) > limits.TEXT_CHARACTERS:
            raise FktkeError(f"text {index} is over {limits.TEXT_CHARACTERS:,} characters")
        checked.append(text.strip().encode(errors="replace").decode())
    return checked


def _explanation(labels: Sequence[str], scores: Tensor, own: int, recall: Recall) -> Explanation:
    answer = int(scores.argmax())
    # A prompt makes the model sure of any label, so its softmax says little. The memory knows
    # better, as long as the model gave the label that it named.
    estimate = recall.probabilities
    if estimate is None or estimate.argmax() != answer:
        estimate = scores.softmax(dim=0)
    confidence = estimate[answer].item()
    return Explanation(
        labels[answer], confidence, labels[own], recall.trace, recall.similarity, estimate.numpy()
    )
