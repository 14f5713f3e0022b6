"""A whole client as ONNX graphs, which are traced from the code that the client answers with."""

import copy
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.memory.activation import NO_TRACE, Activation
from fktke_flwr.memory.answering import calibrated
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.own_names import NO_NAME, OwnNames
from fktke_flwr.models.tokens import Tokens
from fktke_flwr.predictors.onnx_reader import OUTPUTS

FINGERPRINT_WIDTH = 4

_OPSET = 20
_PRIME = 1_000_003
_SAME_FINGERPRINT = 1e-3


class Transformers(nn.Module):
    """Token ids go in, and features come out: the task model's, the encoder's, and a fingerprint.

    Quantising moves an embedding too far to know a corrected text by, so its tokens have to tell.
    """

    def __init__(self, model: ClientModel):
        super().__init__()
        self._task = self._encoder = _eager(model.backbone)
        if model.encoder.backbone is not model.backbone:
            self._encoder = _eager(model.encoder.backbone)
        self.models = nn.ModuleList({self._task.model: 0, self._encoder.model: 0})
        task_width = model.backbone.width + len(model.head.brought_labels)
        self.widths = [task_width, self._encoder.width, FINGERPRINT_WIDTH]
        shape = self._encoder.window, FINGERPRINT_WIDTH
        self._factors = torch.from_numpy(np.random.default_rng(0).integers(1, _PRIME, shape))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return a row of features for each window."""

        def within(backbone: Backbone) -> Tokens:
            return Tokens(ids[:, : backbone.window], mask[:, : backbone.window].sum(dim=1))

        task, tokens = self._task.forward(within(self._task)), within(self._encoder)
        encoded = task if self._encoder is self._task else self._encoder.forward(tokens)
        return torch.cat([task, encoded, self._fingerprints(tokens)], dim=1)

    def fingerprint(self, text: str) -> Tensor:
        """Return the mean of the fingerprints of a text's windows."""
        [windows] = self._encoder.windows_of([text])
        return self._fingerprints(Tokens.of(windows, "cpu", 0)).mean(dim=0)

    def to_onnx(self) -> onnx.ModelProto:
        """Trace the graph."""
        ids = torch.ones(3, 7, dtype=torch.long)
        inputs = {"input_ids": ids, "attention_mask": ids.clone()}
        return _traced(self, inputs, ["features"], {0: "texts", 1: "tokens"})

    def _fingerprints(self, tokens: Tokens) -> Tensor:
        positions = torch.arange(tokens.ids.shape[1])
        counted = (tokens.ids + 1) * (positions < tokens.lengths[:, None])
        return (counted[..., None] * self._factors[positions] % _PRIME).float().sum(dim=1) / _PRIME


class MemoryGraph(nn.Module):
    """Features go in, and the answers of `--no-prompts` come out."""

    def __init__(
        self,
        model: ClientModel,
        activation: Activation,
        names: OwnNames | None,
        below: Transformers,
    ):
        super().__init__()
        self._model = model
        self._activation = activation
        self._names = names
        self._widths = below.widths
        held, known = activation.corrections, names.names if names else []
        # The tokens of a text that the model cannot read are those of many others.
        self._fingerprints = torch.tensor(
            [
                below.fingerprint(one.text).tolist() if row.any() else [-1] * FINGERPRINT_WIDTH
                for one, row in zip(held.items, held.embeddings, strict=True)
            ]
        ).float()
        given = [
            known.index(one.own_name) if one.own_name in known else NO_NAME for one in held.items
        ]
        self._given_names = torch.tensor([*given, NO_NAME])

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """Return the first four `OUTPUTS`."""
        model, (task, encoded, fingerprints) = self._model, features.split(self._widths, dim=1)
        scores = model.head.scores(task)
        own_labels = scores.argmax(dim=1)
        corrected = torch.full_like(own_labels, NO_TRACE)
        if len(self._fingerprints):
            gaps, which = (fingerprints[:, None] - self._fingerprints).abs().amax(dim=2).min(dim=1)
            corrected = which.where(gaps < _SAME_FINGERPRINT, NO_TRACE)
        recalls = self._activation.recall_at_once(
            model.encoder.embed(encoded), own_labels, own_labels, corrected, any_trace=True
        )
        after, before = calibrated(scores, recalls, recalls.labels != NO_TRACE), scores.softmax(1)
        if names := self._names:
            standardised, fixed = model.head.standardise(task), self._given_names[corrected]
            after = names.probabilities(names.shares(standardised, fixed), after)
            before = names.probabilities(
                names.shares(standardised, torch.full_like(fixed, NO_NAME)), before
            )
        return after, before, recalls.nearness, recalls.typicalities

    def to_onnx(self) -> onnx.ModelProto:
        """Trace the graph."""
        features = {"features": torch.ones(3, sum(self._widths))}
        return _traced(self, features, OUTPUTS[:-1], {0: "texts"})


def joined(transformers: onnx.ModelProto, memory: onnx.ModelProto) -> onnx.ModelProto:
    """Return the one graph from token ids to all `OUTPUTS`."""
    memory = onnx.compose.add_prefix(memory, "memory/", rename_inputs=False, rename_outputs=False)
    whole = copy.deepcopy(transformers)
    whole.graph.node.extend(memory.graph.node)
    whole.graph.initializer.extend(memory.graph.initializer)
    del whole.graph.output[:]
    whole.graph.output.extend([*memory.graph.output, *transformers.graph.output])
    return whole


def _traced(
    module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], shape: Any
) -> onnx.ModelProto:
    """Trace a module. Nothing of this machine's files stays in the graph."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=[shape] * len(inputs),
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
    return model


def _eager(backbone: Backbone) -> Backbone:
    """Return a copy whose attention is plain matrix products, which trace to the fewest nodes."""
    other = copy.copy(backbone)
    other.model = copy.deepcopy(backbone.model)
    other.model.set_attn_implementation("eager")
    return other
