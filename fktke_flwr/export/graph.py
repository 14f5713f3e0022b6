"""A whole client as one ONNX graph, which is traced from the code that the client answers with."""

import copy
import logging
import warnings
from collections.abc import Mapping

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.memory.activation import NO_TRACE, Activation
from fktke_flwr.memory.anchors import SAME_TEXT_COSINE
from fktke_flwr.memory.answering import calibrated
from fktke_flwr.memory.memory import Memory
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.own_names import NO_NAME, OwnNames
from fktke_flwr.models.tokens import Tokens
from fktke_flwr.predictors.onnx_reader import INPUTS, OUTPUTS

FINGERPRINT_WIDTH = 4

_OPSET = 20
_PRIME = 1_000_003
_SAME_FINGERPRINT = 1e-3


class ClientGraph(nn.Module):
    """Token ids go in, and the answers of `--no-prompts` come out.

    Quantising moves an embedding too far to know a corrected text by. So the features end in a
    fingerprint of the tokens, and a text with a correction's fingerprint gets its embedding.
    """

    def __init__(self, model: ClientModel, activation: Activation, names: OwnNames | None):
        super().__init__()
        self._model, self._activation, self._names = model, activation, names
        self._task, self._encoder = _eager(model.backbone), None
        if model.encoder.backbone is not model.backbone:
            self._encoder = _eager(model.encoder.backbone)
        self.transformers = nn.ModuleList(one.model for one in (self._task, self._encoder) if one)
        self.task_width = model.backbone.width + len(model.head.brought_labels)
        self.width = self.task_width + model.encoder.backbone.width + FINGERPRINT_WIDTH
        shape = model.encoder.backbone.window, FINGERPRINT_WIDTH
        self._factors = torch.from_numpy(np.random.default_rng(0).integers(1, _PRIME, shape))
        self._corrections = _Corrections(activation.memory, names, self._fingerprints_of(model))

    def forward(self, ids: Tensor, mask: Tensor, given: Tensor) -> tuple[Tensor, ...]:
        """Return the `OUTPUTS`: for each row of `given` features, and then for each of `ids`."""
        model, activation = self._model, self._activation
        features = torch.cat([given, self._features(ids, mask)])
        task, encoded, fingerprints = features.split(
            [self.task_width, model.encoder.backbone.width, FINGERPRINT_WIDTH], dim=1
        )
        embeddings, fixed = self._corrections.applied(model.encoder.embed(encoded), fingerprints)
        scores = model.head.scores(task)
        own_labels = scores.argmax(dim=1)
        recalls = activation.recall_at_once(embeddings, own_labels, own_labels, any_trace=True)
        after, before = calibrated(scores, recalls, recalls.labels != NO_TRACE), scores.softmax(1)
        if names := self._names:
            standardised, unfixed = model.head.standardise(task), torch.full_like(fixed, NO_NAME)
            after = names.probabilities(names.shares(standardised, fixed), after)
            before = names.probabilities(names.shares(standardised, unfixed), before)
        return after, before, *activation.nearness_at_once(embeddings), features

    def to_onnx(self) -> onnx.ModelProto:
        """Trace the graph. Nothing of this machine's files stays in it."""
        ids, rows = torch.ones(3, 7, dtype=torch.long), {0: "texts", 1: "tokens"}
        for name in ("torch.onnx", "onnxscript", "onnx_ir"):
            logging.getLogger(name).setLevel(logging.ERROR)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                self.eval(),
                (ids, ids.clone(), torch.ones(2, self.width)),
                input_names=INPUTS,
                output_names=OUTPUTS,
                dynamic_shapes=(rows, rows, {0: "given"}),
                opset_version=_OPSET,
                verbose=False,
            )
        assert program, "torch returns the program if it is given no file"
        model: onnx.ModelProto = program.model_proto
        graph = model.graph
        for part in (
            graph,
            *graph.node,
            *graph.initializer,
            *graph.value_info,
            *graph.input,
            *graph.output,
        ):
            del part.metadata_props[:]  # Stack traces.
        none = np.empty((0, self.width), np.float32)  # A default makes the input optional.
        graph.initializer.append(onnx.numpy_helper.from_array(none, INPUTS[-1]))
        return model

    def _features(self, ids: Tensor, mask: Tensor) -> Tensor:
        def within(backbone: Backbone) -> Tokens:
            return Tokens(ids[:, : backbone.window], mask[:, : backbone.window].sum(dim=1))

        task = self._task.forward(within(self._task))
        encoded = self._encoder.forward(within(self._encoder)) if self._encoder else task
        return torch.cat(
            [task, encoded, self._fingerprints(within(self._encoder or self._task))], 1
        )

    def _fingerprints(self, tokens: Tokens) -> Tensor:
        positions = torch.arange(tokens.ids.shape[1])
        counted = (tokens.ids + 1) * (positions < tokens.lengths[:, None])
        return (counted[..., None] * self._factors[positions] % _PRIME).float().sum(dim=1) / _PRIME

    def _fingerprints_of(self, model: ClientModel) -> dict[str, Tensor]:
        texts, backbone = (
            [one.text for one in self._activation.memory.changes.corrections.items],
            model.encoder.backbone,
        )
        return {
            text: self._fingerprints(Tokens.of(windows, "cpu", 0)).mean(dim=0)
            for text in texts
            for windows in backbone.windows_of([text])
        }


class _Corrections:
    def __init__(self, memory: Memory, names: OwnNames | None, fingerprints: Mapping[str, Tensor]):
        held = memory.changes.corrections
        known = names.names if names else []
        given = [
            known.index(one.own_name) if one.own_name in known else NO_NAME for one in held.items
        ]
        self._embeddings, self._names = held.embeddings, torch.tensor(given, dtype=torch.long)
        self._fingerprints = (
            torch.stack([fingerprints[one.text] for one in held.items]) if given else None
        )

    def applied(self, embeddings: Tensor, fingerprints: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings to recall with, and the own name that each text was given."""
        if self._fingerprints is None:
            return embeddings, torch.full((embeddings.shape[0],), NO_NAME)
        gaps, which = (fingerprints[:, None] - self._fingerprints).abs().amax(dim=2).min(dim=1)
        embeddings = self._embeddings[which].where(gaps[:, None] < _SAME_FINGERPRINT, embeddings)
        cosines, which = (embeddings @ self._embeddings.T).max(dim=1)
        return embeddings, self._names[which].where(cosines > SAME_TEXT_COSINE, NO_NAME)


def _eager(backbone: Backbone) -> Backbone:
    """Return a copy whose attention is plain matrix products, which trace to the fewest nodes."""
    other = copy.copy(backbone)
    other.model = copy.deepcopy(backbone.model)
    other.model.set_attn_implementation("eager")
    return other
