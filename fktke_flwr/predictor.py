"""A client's task model, editor and memory as one object, its export, or a baseline's model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from operator import eq
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.data.columns import as_text
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.inputs import Input, check_images, check_texts
from fktke_flwr.data.passages import in_groups
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory import changes
from fktke_flwr.memory.activation import Activation
from fktke_flwr.memory.answering import Answers, answer
from fktke_flwr.memory.claims import Anchor
from fktke_flwr.memory.explanations import Explanation, Naming
from fktke_flwr.memory.screening import Standing
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import Trace
from fktke_flwr.models.backbone import Backbone, FeatureSource, cached_features
from fktke_flwr.models.baselines.classifier import Classifier
from fktke_flwr.models.baselines.featurizers import ImageFeaturizer
from fktke_flwr.models.exported import Export
from fktke_flwr.models.hardware import ForkSafeLock, Hardware
from fktke_flwr.models.own_names import NAMES_FILE, OwnNames
from fktke_flwr.settings import Device, Precision
from fktke_flwr.tensor_files import CLASSIFIER_FILE, EXPORT_FILE

if TYPE_CHECKING:
    from sklearn.utils import Tags

__all__ = ["Explanation", "Predictor", "load", "open_predictor"]

_TEXTS_AT_ONCE = 8192
_INPUTS_AT_ONCE = 1024


class Predictor(ABC):
    """A client's classifier. Get one from `fktke_flwr.load`.

    Threads may share a predictor, which sees any process's changes to the memory at once. A pickle
    or a copy of it opens the same folder. scikit-learn takes it for a fitted classifier.
    """

    has_memory = False
    """This is true if FKT-KE made the classifier, which only then has traces and standings."""
    takes_images = False
    """This is true if the classifier takes images in place of texts."""
    is_export = False
    """This is true if `fktke export` made the folder. It answers, and has no traces to show."""

    def __init__(self, folder: Path, *, shared_labels: bool):
        self._folder, self._store, self._shared_labels = folder, MemoryStore(folder), shared_labels
        self._reopen = partial(load, folder, shared_labels=shared_labels)

    def __reduce__(self) -> tuple[Callable[[], "Predictor"], tuple[()]]:
        return self._reopen, ()

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags(
            "classifier", TargetTags(required=False), None, ClassifierTags(), requires_fit=False
        )

    def fit(self, *_: object) -> NoReturn:
        """Refuse. scikit-learn takes nothing for an estimator that lacks this method."""
        raise FktkeError("a predictor learns in `fktke_flwr.run`, and from `correct`")

    @property
    @abstractmethod
    def name(self) -> str:
        """The client's name."""

    @property
    def labels(self) -> list[str]:
        """The labels that the client answers in, in the order of `predict_proba`'s columns."""
        return self._naming.names

    @property
    def classes_(self) -> NDArray[np.str_]:
        """The `labels` as an array, under scikit-learn's name."""
        return np.array(self.labels)

    @property
    def peers(self) -> list[str]:
        """The peers whose claims the memory holds."""
        return []

    def predict(self, texts: Iterable[Input], *, memory: bool = True) -> list[str]:
        """Return a label for each text. With `memory=False` the task model answers alone."""
        return [answer.label for answer in self.explain(texts, memory=memory)]

    def predict_proba(self, texts: Iterable[Input], *, memory: bool = True) -> NDArray[np.float32]:
        """Return probabilities, [texts, labels]. Each row's largest is that of the prediction."""
        rows = [answer.probabilities for answer in self.explain(texts, memory=memory)]
        return np.array(rows, dtype=np.float32).reshape(len(rows), len(self.labels))

    def score(self, texts: Iterable[Input], labels: Iterable[object]) -> float:
        """Return the share of the texts that get the label beside them."""
        truths, answers = self.spelt(labels), self.predict(texts)
        if len(truths) != len(answers) or not truths:
            raise FktkeError(f"there are {len(answers)} texts and {len(truths)} labels")
        return fmean(map(eq, truths, answers))

    def spelt(self, labels: Iterable[object]) -> list[str]:
        """Return labels as the client spells them, whatever their type or case. Not public API."""
        return list(map(cache(self._naming.spelt), map(as_text, labels)))

    def unknown(self, labels: Iterable[str]) -> list[str]:
        """Return those of the labels that no correction can have. Not public API."""
        naming = self._naming
        return sorted(
            one for one in set(labels) if naming.spelt(one) not in {*naming.names, *naming.labels}
        )

    @abstractmethod
    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        """Return each text's answer, with the trace that it was borrowed from."""

    def traces(
        self, words: str = "", *, label: str | None = None, peer: str | None = None
    ) -> list[Trace]:
        """Return the traces, or only those with these words, this label or from this peer."""
        return self._naming.traces(self._store.read().memory, words, label, peer)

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
        [id] = self.correct_all([text], [label])
        return next(one for one in self.traces() if one.id == id)

    def correct_all(self, texts: Iterable[str], labels: Iterable[object]) -> list[str]:
        """Store many corrections in one step, whole or not at all. Return their traces' ids."""
        checked, given = check_texts(texts), list(map(as_text, labels))
        if len(checked) != len(given):
            raise FktkeError(f"there are {len(checked)} texts and {len(given)} labels")
        self._store.require_file()
        meant = map(self._naming.resolve, given)
        anchors = [Anchor.correction(text, *one) for text, one in zip(checked, meant, strict=True)]
        return changes.correct(self._store, anchors, self._embed)

    def features(self, texts: Iterable[Input]) -> Tensor:
        """Return the rows from which the client's finer classes are told apart. Not public API."""
        return torch.cat([one.features.cpu() for one in self._answers(texts)])

    @abstractmethod
    def _answers(self, texts: Iterable[Input]) -> Iterator[Answers]:
        """Yield the task model's own answers, some at a time."""

    @property
    @abstractmethod
    def _naming(self) -> Naming:
        """The names that the client answers in now."""

    def _read_naming(self, labels: list[str]) -> Naming:
        return Naming(labels, None if self._shared_labels else OwnNames.read(self._folder))

    def _embed(self, texts: Sequence[str]) -> Tensor:
        raise self._store.absence()


def load(
    folder: str | Path,
    *,
    prompts: bool = True,
    shared_labels: bool = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> Predictor:
    """Load the classifier in `RUN/clients/NAME`, or an export of it.

    With `prompts=False` the label that the memory recalls is the answer, which saves a pass.
    With `shared_labels` the client answers in the federation's labels, and not in its own names.
    By default it runs on the GPU in bfloat16 if there is one, and otherwise in float32.
    """
    folder, hardware = Path(folder).absolute(), Hardware.for_predicting(precision, device)
    predictor = open_predictor(folder, hardware, prompts=prompts, shared_labels=shared_labels)
    predictor._reopen = partial(
        predictor._reopen, prompts=prompts, device=device, precision=precision
    )
    return predictor


def open_predictor(
    folder: Path,
    hardware: Hardware,
    *,
    cache: bool = False,
    prompts: bool = True,
    watch: bool = True,
    shared_labels: bool = False,
) -> Predictor:
    """Load a client's folder, whichever method made it.

    With `cache`, features are kept. Without `watch`, the folder is never looked at again.
    """
    if (folder / EXPORT_FILE).exists():
        return _ExportPredictor(folder, shared_labels=shared_labels)
    if not (folder / CLASSIFIER_FILE).exists():
        return _MemoryPredictor(
            folder, hardware, cache=cache, prompts=prompts, watch=watch, shared_labels=shared_labels
        )
    if not prompts:
        raise MemoryStore(folder).absence()
    return _BaselinePredictor(folder, hardware, cache=cache, shared_labels=shared_labels)


class _Snapshot(NamedTuple):
    stamp: object
    model: ClientModel
    activation: Activation
    naming: Naming


class _MemoryPredictor(Predictor):
    has_memory = True

    def __init__(
        self,
        folder: Path,
        hardware: Hardware,
        *,
        cache: bool,
        prompts: bool,
        watch: bool,
        shared_labels: bool,
    ):
        super().__init__(folder, shared_labels=shared_labels)
        self._hardware, self._prompts = hardware, prompts
        self._features: FeatureSource = cached_features if cache else Backbone.run
        self._watch, self._refreshing = watch, ForkSafeLock()
        self._snapshot = self._read(None)

    @property
    def name(self) -> str:
        return self._current().activation.memory.owner

    @property
    def _naming(self) -> Naming:
        return self._current().naming

    @property
    def peers(self) -> list[str]:
        return self._current().activation.memory.peers

    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        checked = check_texts(texts)
        _, model, activation, naming = self._current()
        recalling, explanations = activation if memory else None, []
        for some in in_groups(checked, len, _TEXTS_AT_ONCE):
            answers = answer(some, model, recalling, self._features, prompts=self._prompts)
            explanations += naming.explanations(answers, recalling)
        return explanations

    def _answers(self, texts: Iterable[Input]) -> Iterator[Answers]:
        for some in in_groups(check_texts(texts), len, _TEXTS_AT_ONCE):
            yield answer(some, self._current().model, None, self._features, prompts=False)

    def _embed(self, texts: Sequence[str]) -> Tensor:
        return self._current().model.encoder.embeddings(texts)

    def _current(self) -> _Snapshot:
        with self._refreshing:
            if self._watch and self._snapshot.stamp != self._stamp():
                self._snapshot = self._read(self._snapshot.model)
            return self._snapshot

    def _stamp(self) -> object:
        names = self._folder / NAMES_FILE
        return self._store.stamp(), names.exists() and names.stat().st_ctime_ns

    def _read(self, model: ClientModel | None) -> _Snapshot:
        stamp = self._stamp()
        memory, coefficients = self._store.read()
        if model is None or model.id != memory.model_id:
            model = ClientModel.load(self._folder, self._hardware)
        if model.id != memory.model_id:
            raise FktkeError(f"{self._store.path} belongs to another model than the one beside it")
        activation = Activation(memory, coefficients, model.editor)
        return _Snapshot(stamp, model, activation, self._read_naming(model.labels))


class _ExportPredictor(Predictor):
    is_export = True

    def __init__(self, folder: Path, *, shared_labels: bool):
        super().__init__(folder, shared_labels=shared_labels)
        self._export = Export.open(folder)
        if shared_labels and self._export.manifest.has_own_names:
            raise FktkeError(f"{folder} answers in own names; export it with --shared-labels")

    @property
    def name(self) -> str:
        return self._export.manifest.client

    @property
    def _naming(self) -> Naming:
        return Naming(self._export.labels, None)

    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        answers = self._answers(texts, "probabilities" if memory else "without_memory")
        return [one for some in answers for one in self._naming.explanations(some, None)]

    def _answers(self, texts: Iterable[Input], output: str = "without_memory") -> Iterator[Answers]:
        for some in in_groups(check_texts(texts), len, _TEXTS_AT_ONCE):
            outputs = self._export.outputs(some)
            features = normalize(outputs["features"][:, : self._export.manifest.task_width])
            yield Answers(outputs[output], outputs["without_memory"].argmax(dim=1), features, None)


class _BaselinePredictor(Predictor):
    def __init__(self, folder: Path, hardware: Hardware, *, cache: bool, shared_labels: bool):
        super().__init__(folder, shared_labels=shared_labels)
        self._classifier, self._cache = Classifier.load(folder, hardware), cache
        self.takes_images = isinstance(self._classifier.featurizer, ImageFeaturizer)
        self._stored_naming = self._read_naming(self._classifier.labels)

    @property
    def name(self) -> str:
        return self._classifier.owner

    @property
    def _naming(self) -> Naming:
        return self._stored_naming

    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        answers = self._answers(texts, learnt=memory)
        return [one for some in answers for one in self._naming.explanations(some, None)]

    def _answers(self, texts: Iterable[Input], *, learnt: bool = False) -> Iterator[Answers]:
        examples = check_images(texts) if self.takes_images else Examples(check_texts(texts))
        classifier = self._classifier
        for some in examples.in_blocks(_INPUTS_AT_ONCE):
            inputs = classifier.featurizer.transform(some, cache=self._cache)
            before = classifier.local.logits(inputs).softmax(dim=1)
            after = classifier.learnt.probabilities(inputs) if learnt else before
            yield Answers(after, before.argmax(dim=1), normalize(inputs.flatten(1).float()), None)
