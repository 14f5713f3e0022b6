"""What every predictor offers, whether a client, a baseline or an export stands behind it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import eq
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from fktke_flwr.data.columns import as_text
from fktke_flwr.data.inputs import Input
from fktke_flwr.data.labels import as_listed, canonical
from fktke_flwr.errors import FktkeError

if TYPE_CHECKING:  # An export needs none of these, nor torch.
    from sklearn.utils import Tags

    from fktke_flwr.memory.traces import Trace
    from fktke_flwr.method.screening.standings import Standing


@dataclass(frozen=True)
class Explanation:
    """An answer, and where it came from."""

    label: str
    """The answer."""
    confidence: float
    """The chance that it is right."""
    own_label: str
    """The answer without memory."""
    trace: "Trace | None"
    """The trace whose prompt was injected, if one was."""
    similarity: float | None
    """The cosine between the text's search vector and that trace's key."""
    typicality: float | None = field(compare=False)
    """The share of ordinary texts that are less like the known classes than this text is."""
    probabilities: NDArray[np.float32] = field(repr=False, compare=False)
    """One for each of the predictor's `labels`."""
    evidence: "Trace | None" = None
    """The public text or centre that spoke most for the injected label."""

    def is_sure(self, abstain: float = 0, min_confidence: float = 0) -> bool:
        """Tell whether the answer stands under these choices, or the text is for a person."""
        return self.confidence >= min_confidence and (
            self.typicality is None or self.typicality >= abstain
        )

    def ranking(self, labels: Sequence[str]) -> list[tuple[str, float]]:
        """Return the predictor's `labels` with their probabilities, the likeliest first."""
        order = np.argsort(-self.probabilities, kind="stable")
        return [(labels[at], float(self.probabilities[at])) for at in order]


class Predictor(ABC):
    """A client's classifier. Get one from `fktke_flwr.load`.

    Threads may share a predictor, which sees any process's changes to the memory at once. A pickle
    or a copy of it opens the same folder. scikit-learn takes it for a frozen classifier.
    """

    has_memory = False
    """This is true if FKT-KE made the classifier, which only then has traces and standings."""
    takes_images = False
    """This is true if the classifier takes images in place of texts."""
    is_export = False
    """This is true if `fktke export` made the folder. It answers, and has no traces to show."""
    _reopen: Callable[..., "Predictor"]
    """Whoever opens the folder sets this, for pickles and copies."""

    def __init__(self, folder: Path):
        self._folder = folder

    def __reduce__(self) -> tuple[Callable[[], "Predictor"], tuple[()]]:
        return self._reopen, ()

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags(
            "classifier", TargetTags(required=False), None, ClassifierTags(), requires_fit=False
        )

    def __sklearn_clone__(self) -> Self:
        return self

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return no parameters, since scikit-learn has none to tune here."""
        return {}

    def fit(self, *_: object, **__: object) -> Self:
        """Change nothing. A predictor learns in `fktke_flwr.run`, and from `correct`."""
        return self

    @property
    @abstractmethod
    def name(self) -> str:
        """The client's name."""

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """The labels that the client answers in, in the order of `predict_proba`'s columns."""

    @property
    def classes_(self) -> NDArray[np.str_]:
        """The `labels` as an array, under scikit-learn's name."""
        return np.array(self.labels)

    @property
    def peers(self) -> list[str]:
        """The peers whose claims the memory holds."""
        return []

    def predict(
        self,
        texts: Iterable[Input],
        *,
        memory: bool = True,
        abstain: float = 0,
        min_confidence: float = 0,
    ) -> list[str | None]:
        """Return a label for each text, or `None` for one that is to go to a person.

        Those are the unfamiliar texts, with about the share `abstain` of ordinary ones, and those
        below `min_confidence`. With `memory=False` the task model answers alone.
        """
        self.require_choices(abstain, min_confidence, memory=memory)
        answers = self.explain(texts, memory=memory)
        return [one.label if one.is_sure(abstain, min_confidence) else None for one in answers]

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

    @abstractmethod
    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        """Return each text's answer, with the trace that it was borrowed from."""

    def traces(
        self, words: str = "", *, label: str | None = None, peer: str | None = None
    ) -> list["Trace"]:
        """Return the traces, or only those with these words, this label or from this peer."""
        raise self._without_traces()

    def forget(self, peer: str, *, block: bool = True) -> None:
        """Take back all that `peer` contributed. With `block`, later runs ignore it too."""
        raise self._without_traces()

    def standings(self) -> dict[str, "Standing"]:
        """Return for each peer whether the client hears the peer, and if not, why not."""
        raise self._without_traces()

    def vouch(self, peer: str, *, trusted: bool = True) -> None:
        """Hear `peer` whatever screening finds. With `trusted=False` it is screened again."""
        raise self._without_traces()

    def delete_trace(self, id: str) -> None:
        """Delete one trace, on disk too."""
        raise self._without_traces()

    def correct(self, text: str, label: str) -> "Trace":
        """Remember that `text` has `label`, whatever the peers say. Texts like it follow."""
        [id] = self.correct_all([text], [label])
        return next(one for one in self.traces() if one.id == id)

    def correct_all(self, texts: Iterable[str], labels: Iterable[object]) -> list[str]:
        """Store many corrections in one step, whole or not at all. Return their traces' ids."""
        raise self._without_traces()

    def require_choices(
        self, abstain: float, min_confidence: float, *, memory: bool = True
    ) -> None:
        """Refuse choices that the classifier cannot honour. Not public API."""
        for name, value in {"abstain": abstain, "min_confidence": min_confidence}.items():
            if not 0 <= value <= 1:
                raise FktkeError(f"{name} needs a share from 0 to 1, such as 0.05 or 0.9")
        if abstain and not (memory and (self.has_memory or self.is_export)):
            raise FktkeError(
                "abstain needs the memory of fktke or fktke-paper; min_confidence does not"
            )

    def spelt(self, labels: Iterable[object]) -> list[str]:
        """Return labels as the client spells them, whatever their type or case. Not public API."""
        return list(map(cache(self._spelt), map(as_text, labels)))

    @abstractmethod
    def features(self, texts: Iterable[Input]) -> NDArray[np.float32]:
        """Return the unit rows by which the task model tells texts apart. Not public API."""

    def unknown(self, labels: Iterable[str]) -> list[str]:
        """Return the labels that are neither the federation's nor own names. Not public API."""
        raise self._without_traces()

    def rival_labels(self, texts: Sequence[str], labels: Sequence[str]) -> list[tuple[float, str]]:
        """Return the lead of the best other label over each, and that label. Not public API."""
        raise self._without_traces()

    def _spelt(self, label: str) -> str:
        return as_listed(canonical(label), self.labels)

    def _without_traces(self) -> FktkeError:
        return FktkeError(f"{self._folder} has no memory: only fktke and fktke-paper keep one")
