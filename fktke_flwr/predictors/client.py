"""A client of FKT-KE: its task model, editor and memory as one object."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fktke_flwr.data.columns import as_text
from fktke_flwr.data.inputs import Input, check_texts
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory import operations
from fktke_flwr.memory.activation import Activation
from fktke_flwr.memory.anchors import Anchor, trace_id
from fktke_flwr.memory.answering import TEXTS_AT_ONCE, answer, labels_by_memory
from fktke_flwr.memory.fitting import fit
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import Trace
from fktke_flwr.method.screening.standings import Standing
from fktke_flwr.models.backbone import Backbone, FeatureSource, cached_features
from fktke_flwr.models.hardware import ForkSafeLock, Hardware
from fktke_flwr.models.own_names import NAMES_FILE, OwnNames
from fktke_flwr.predictors.base import Explanation, Predictor
from fktke_flwr.predictors.naming import Naming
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
        super().__init__(folder)
        self._store, self._shared_labels = MemoryStore(folder), shared_labels
        self._hardware, self._prompts = hardware, prompts
        self._features: FeatureSource = cached_features if cache else Backbone.run
        self._watch, self._refreshing = watch, ForkSafeLock()
        self._snapshot, self._process = self._read(None), os.getpid()

    @property
    def name(self) -> str:
        return self._current().activation.memory.owner

    @property
    def labels(self) -> list[str]:
        return self._current().naming.names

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

    def features(self, texts: Iterable[Input]) -> NDArray[np.float32]:
        model, groups = self._current().model, in_groups(check_texts(texts), len, TEXTS_AT_ONCE)
        answers = (answer(some, model, None, self._features, prompts=False) for some in groups)
        return torch.cat(
            [torch.empty(0, model.backbone.width), *(one.features.cpu() for one in answers)]
        ).numpy()

    def rival_labels(self, texts: Sequence[str], labels: Sequence[str]) -> list[tuple[float, str]]:
        """One of the client's examples is judged as if its fold had been left out."""
        _, model, activation, naming = self._current()
        if not (learnt := fit(memory := activation.memory).learnt):
            raise FktkeError(
                f"{memory.config.strategy} fits no classifier that could doubt a label"
            )
        given = [naming.resolve(label)[0] for label in labels]
        evidence, _ = learnt.classifier.evidence(model.encoder.embeddings(texts))
        examples = [one.id for one in memory.anchors.items if one.origin == "example"]
        row_of = {id: row for row, id in enumerate(examples)}
        for at, example in enumerate(zip(texts, given, strict=True)):
            if (row := row_of.get(trace_id("example", *example))) is not None:
                evidence[at] = learnt.held_out[row]
        own = torch.tensor(list(map(memory.labels.index, given)))[:, None]
        leads, rivals = (evidence - evidence.gather(1, own)).scatter(1, own, -torch.inf).max(dim=1)
        names = [
            (naming.own and naming.own.only_name(at)) or memory.labels[at] for at in rivals.tolist()
        ]
        return list(zip(leads.tolist(), names, strict=True))

    def unknown(self, labels: Iterable[str]) -> list[str]:
        naming = self._current().naming
        return sorted(
            one for one in set(labels) if naming.spelt(one) not in {*naming.names, *naming.labels}
        )

    def traces(
        self, words: str = "", *, label: str | None = None, peer: str | None = None
    ) -> list[Trace]:
        return self._current().naming.traces(self._store.read_fitted(), words, label, peer)

    def forget(self, peer: str, *, block: bool = True) -> None:
        operations.forget(self._store, peer, block=block)

    def standings(self) -> dict[str, Standing]:
        return self._store.read_fitted().standings

    def vouch(self, peer: str, *, trusted: bool = True) -> None:
        operations.vouch(self._store, peer, trusted=trusted)

    def delete_trace(self, id: str) -> None:
        operations.delete_trace(self._store, id)

    def correct_all(self, texts: Iterable[str], labels: Iterable[object]) -> list[str]:
        checked, given = check_texts(texts), list(map(as_text, labels))
        if len(checked) != len(given):
            raise FktkeError(f"there are {len(checked)} texts and {len(given)} labels")
        meant = map(self._current().naming.resolve, given)
        anchors = [Anchor.correction(text, *one) for text, one in zip(checked, meant, strict=True)]
        return operations.correct(
            self._store, anchors, lambda some: self._current().model.encoder.of_corrections(some)
        )

    def _spelt(self, label: str) -> str:
        return self._current().naming.spelt(label)

    def _current(self) -> _Snapshot:
        if self._hardware.device != "cpu" and os.getpid() != self._process:
            raise FktkeError(
                'CUDA does not survive a fork; use the start method "spawn", or device="cpu"'
            )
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
        own = None if self._shared_labels else OwnNames.read(self._folder)
        return _Snapshot(
            stamp, model, activation, Naming(model.labels, own, memory.config.former_labels)
        )
