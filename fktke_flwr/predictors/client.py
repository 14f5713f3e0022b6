"""A client of FKT-KE: its task model, editor and memory as one object."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from fktke_flwr.data.inputs import Input, check_texts
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.activation import Activation
from fktke_flwr.memory.answering import TEXTS_AT_ONCE, Answers, answer, labels_by_memory
from fktke_flwr.memory.explanations import Explanation, Naming
from fktke_flwr.memory.fitting import fit
from fktke_flwr.models.backbone import Backbone, FeatureSource, cached_features
from fktke_flwr.models.hardware import ForkSafeLock, Hardware
from fktke_flwr.models.own_names import NAMES_FILE
from fktke_flwr.predictors.base import Predictor
from fktke_flwr.texts.passages import in_groups


class _Snapshot(NamedTuple):
    stamp: object
    model: ClientModel
    activation: Activation
    naming: Naming


class ClientPredictor(Predictor):
    """It reads the folder again whenever the memory or the own names have changed."""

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
        for some in in_groups(checked, len, TEXTS_AT_ONCE):
            answers = answer(some, model, recalling, self._features, prompts=self._prompts)
            explanations += naming.explanations(answers, recalling)
        return explanations

    def predict_without_peers(self, texts: Sequence[str]) -> list[str]:
        """Return the federation's labels that the same model gives, had it heard no peer."""
        _, model, activation, _ = self._current()
        return labels_by_memory(
            texts, model, fit(activation.memory.without_peers()), self._features
        )

    def _answers(self, texts: Iterable[Input]) -> Iterator[Answers]:
        for some in in_groups(check_texts(texts), len, TEXTS_AT_ONCE):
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
        fitted = self._store.read_fitted()
        memory = fitted.memory
        if model is None or model.id != memory.model_id:
            model = ClientModel.load(self._folder, self._hardware)
        if model.id != memory.model_id:
            raise FktkeError(f"{self._store.path} belongs to another model than the one beside it")
        activation = Activation(fitted, model.editor)
        return _Snapshot(stamp, model, activation, self._read_naming(model.labels))
