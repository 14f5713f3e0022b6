"""An export's folder, and how ONNX Runtime reads texts of any length with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from pydantic import BaseModel, TypeAdapter
from tokenizers import Tokenizer
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import read_json
from fktke_flwr.models.encoder import telling_parts
from fktke_flwr.models.tokens import Tokens, mean_over_windows
from fktke_flwr.tensor_files import EXPORT_FILE
from fktke_flwr.texts.passages import without_boilerplate
from fktke_flwr.texts.windows import Reading, Windows

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

GRAPH_FILE, TOKENIZER_FILE, LABELS_FILE = "model.onnx", "tokenizer.json", "labels.json"
INPUTS = ("input_ids", "attention_mask", "given_features")
OUTPUTS = ("probabilities", "without_memory", "nearness", "typicality", "features")

_VERSION = 2
_TOKENS_PER_BATCH = 1024
_ROWS_AT_ONCE = 256

Outputs = dict[str, Tensor]


class Manifest(BaseModel):
    """What export.json holds: all that a long text needs beside the graph."""

    version: int = _VERSION
    client: str
    precision: Literal["float32", "int8"]
    has_own_names: bool
    reading: Reading
    task_windows: Windows
    encoder_windows: Windows
    task_width: int
    """So many of the features are the task model's, and the rest are the encoder's."""
    width: int


@dataclass
class Export:
    """An exported client."""

    manifest: Manifest
    labels: list[str]
    _tokenizer: Tokenizer
    _graph: bytes
    _opened: tuple[int, "InferenceSession"] | None = None

    @classmethod
    def open(cls, folder: Path) -> "Export":
        """Read an export's folder, or say what is wrong with it."""
        stored = read_json(folder / EXPORT_FILE, _VERSION)
        try:
            labels = TypeAdapter(list[str]).validate_json((folder / LABELS_FILE).read_bytes())
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
            tokenizer.no_truncation()
            tokenizer.no_padding()
            graph = (folder / GRAPH_FILE).read_bytes()
            export = cls(Manifest(**stored), labels, tokenizer, graph)
            columns = export.outputs(["a"])["probabilities"].shape[1]
        except Exception as error:  # tokenizers and ONNX Runtime each raise their own kinds.
            raise FktkeError(f"the export in {folder} is damaged: {error!s:.300}") from error
        if columns != len(labels):
            raise FktkeError(f"{folder / LABELS_FILE} has to list the graph's {columns} labels")
        return export

    def outputs(self, texts: Sequence[str]) -> Outputs:
        """Return the graph's outputs for whole texts, which are read as the client reads them."""
        manifest, split = self.manifest, self.manifest.task_width
        outputs, is_whole = self._read(texts)
        features = outputs["features"]
        parts = list(texts)
        if not manifest.reading.max_tokens:
            parts, told = telling_parts(texts, features.clone(), self.features, self._nearness)
            features[:, split:] = told[:, split:]
        if parts == list(texts):
            return outputs if is_whole else self._given(features)
        outputs = self._given(features)
        if manifest.version > 1:  # The task model then reads the telling sentence too.
            outputs["probabilities"] = self._given(told)["probabilities"]
        return outputs

    def features(self, texts: Sequence[str]) -> Tensor:
        """Return the mean of the features of each text's windows."""
        return self._read(texts)[0]["features"]

    def _read(self, texts: Sequence[str]) -> tuple[Outputs, bool]:
        """Return the windows' outputs with each text's features, and whether each text is one."""
        manifest, skipped = self.manifest, frozenset(self.manifest.reading.boilerplate)
        read = [without_boilerplate(text, skipped) for text in texts]
        encoded = [one.ids for one in self._tokenizer.encode_batch_fast(read)]
        for_task, for_encoder = (
            [windows.of(ids, manifest.reading.max_tokens) for ids in encoded]
            for windows in (manifest.task_windows, manifest.encoder_windows)
        )
        outputs = self._windows(for_encoder)
        is_whole = len(outputs["probabilities"]) == len(texts) and for_task == for_encoder
        if for_task != for_encoder:
            task = slice(manifest.task_width)
            outputs["features"][:, task] = self._windows(for_task)["features"][:, task]
        return outputs, is_whole

    def _windows(self, by_text: list[list[list[int]]]) -> Outputs:
        tokens = Tokens.of([one for windows in by_text for one in windows], "cpu", 0)
        batches, none = (
            list(tokens.batches(_TOKENS_PER_BATCH, 0)),
            torch.empty(0, self.manifest.width),
        )
        outputs = _joined([self._run(tokens[rows], none) for rows in batches])
        if len(tokens.lengths) > 1:
            order = torch.cat(batches).argsort()
            outputs = {name: rows[order] for name, rows in outputs.items()}
        return outputs | {"features": mean_over_windows(outputs["features"], by_text)}

    def _given(self, features: Tensor) -> Outputs:
        filler = Tokens.of([[0]], "cpu", 0)  # The graph takes no batch without a text.
        parts = [self._run(filler, some) for some in features.split(_ROWS_AT_ONCE)]
        return _joined([{name: rows[:-1] for name, rows in one.items()} for one in parts])

    def _nearness(self, features: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._given(features)
        return outputs["nearness"], outputs["typicality"]

    def _run(self, tokens: Tokens, given: Tensor) -> Outputs:
        ids = tokens.ids.numpy()
        mask = (np.arange(ids.shape[1]) < tokens.lengths.numpy()[:, None]).astype(np.int64)
        feed = dict(zip(INPUTS, (ids, mask, given.numpy()), strict=True))
        return dict(
            zip(OUTPUTS, map(torch.from_numpy, self._session.run(OUTPUTS, feed)), strict=True)
        )

    @property
    def _session(self) -> "InferenceSession":
        if not self._opened or self._opened[0] != os.getpid():  # A fork has none of its threads.
            _INHERITED.append(self._opened)
            self._opened = os.getpid(), _new_session(self._graph)
        return self._opened[1]


_INHERITED: list[object] = []
"""A parent's sessions stay here, since closing one would wait for threads that a fork lacks."""


def _new_session(graph: bytes) -> "InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _joined(parts: Sequence[Outputs]) -> Outputs:
    if len(parts) == 1:
        return parts[0]
    return {name: torch.cat([one[name] for one in parts]) for name in OUTPUTS}
