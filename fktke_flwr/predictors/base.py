"""What every predictor offers, whether a client, a baseline or an export stands behind it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from operator import eq
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fktke_flwr.data.columns import as_text
from fktke_flwr.data.inputs import Input, check_texts
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory import operations
from fktke_flwr.memory.anchors import Anchor
from fktke_flwr.memory.answering import Answers
from fktke_flwr.memory.explanations import Explanation, Naming
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import Trace
from fktke_flwr.method.screening.standings import Standing
from fktke_flwr.models.own_names import OwnNames

if TYPE_CHECKING:
    from sklearn.utils import Tags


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
    _reopen: Callable[..., "Predictor"]
    """Whoever opens the folder sets this, for pickles and copies."""

    def __init__(self, folder: Path, *, shared_labels: bool):
        self._folder, self._store, self._shared_labels = folder, MemoryStore(folder), shared_labels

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
        return self._naming.traces(self._store.read_fitted(), words, label, peer)

    def forget(self, peer: str, *, block: bool = True) -> None:
        """Take back all that `peer` contributed. With `block`, later runs ignore it too."""
        operations.forget(self._store, peer, block=block)

    def standings(self) -> dict[str, Standing]:
        """Return for each peer whether the client hears the peer, and if not, why not."""
        return self._store.read_fitted().standings

    def vouch(self, peer: str, *, trusted: bool = True) -> None:
        """Hear `peer` whatever screening finds. With `trusted=False` it is screened again."""
        operations.vouch(self._store, peer, trusted=trusted)

    def delete_trace(self, id: str) -> None:
        """Delete one trace, on disk too."""
        operations.delete_trace(self._store, id)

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
        return operations.correct(self._store, anchors, self._embed)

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
