"""Answer with an export, through ONNX Runtime. Each export has this code as its classifier.py."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from fktke_flwr.texts.passages import Reading, in_groups, telling_part
from fktke_flwr.texts.windows import Windows

EXPORT_FILE, TOKENIZER_FILE, LABELS_FILE = "export.json", "tokenizer.json", "labels.json"
GRAPH_FILE, MEMORY_GRAPH_FILE = "model.onnx", "memory.onnx"
OUTPUTS = ("probabilities", "without_memory", "nearness", "typicality", "features")
VERSION = 3

_TOKENS_PER_BATCH, _TEXTS_AT_ONCE = 1024, 4096

Outputs = dict[str, NDArray[np.float32]]


class Classifier:
    """An exported client: `Classifier("exported").predict(["Where is my card?"])`."""

    def __init__(self, folder: str | Path, threads: int = 0):
        """Read the folder. By default ONNX Runtime chooses the number of threads."""
        folder = Path(folder)
        self.manifest: dict[str, Any] = json.loads((folder / EXPORT_FILE).read_bytes())
        if self.manifest["version"] > VERSION:
            raise ValueError("its format is newer than this program reads")
        self.labels: list[str] = json.loads((folder / LABELS_FILE).read_bytes())
        self._reading = Reading.stored(self.manifest["reading"])
        self._tokenizer = Tokenizer.from_str((folder / TOKENIZER_FILE).read_text("utf-8"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        names = [GRAPH_FILE, MEMORY_GRAPH_FILE][: 1 + (self.manifest["version"] > 2)]
        self._graphs = {name: (folder / name).read_bytes() for name in names}
        self._threads, self._process, self._sessions = threads, os.getpid(), dict[Any, Any]()

    def predict(
        self, texts: Iterable[str], abstain: float = 0, min_confidence: float = 0
    ) -> list[str | None]:
        """Return each text's label, or `None` for one that is to go to a person.

        Those are the unfamiliar texts, with about the share `abstain` of ordinary ones, and the
        texts whose answer has a lower confidence than `min_confidence`.
        """
        found = self.outputs(texts)
        chances = found["probabilities"].astype(float)
        is_sure = (found["typicality"].astype(float) >= abstain) & (
            chances.max(axis=1) >= min_confidence
        )
        return [
            self.labels[at] if sure else None
            for at, sure in zip(chances.argmax(axis=1), is_sure, strict=True)
        ]

    def predict_proba(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """Return a row for each text, with a probability for each of `labels`."""
        return self.outputs(texts)["probabilities"]

    def outputs(self, texts: Iterable[str]) -> Outputs:
        """Return the graph's outputs for whole texts, which are read as the client reads them."""
        if isinstance(texts, str):
            raise TypeError("give a list of texts, not one string")
        groups = in_groups((text.strip() for text in texts), len, _TEXTS_AT_ONCE)
        if parts := [self._answer(some) for some in groups]:
            return _joined(parts)
        return {name: rows[:0] for name, rows in self._answer(["a"]).items()}

    def _answer(self, texts: list[str]) -> Outputs:
        found, task = self._read(texts), slice(self.manifest["task_width"])
        for at, text in enumerate(texts):
            column = self._reading.correction_of(text, self.manifest.get("corrections", {}))
            if column >= 0:
                found["probabilities"][at] = np.arange(len(self.labels)) == column
                found["typicality"][at] = 1
            elif part := telling_part(
                text, self._reading, found["nearness"][at], found["typicality"][at], self._nearness
            ):
                told = self._read([part])
                if self.manifest["version"] == 1:  # There the task model reads the whole text.
                    told["features"][0, task] = found["features"][at, task]
                    told = self._given(told["features"])
                for name in ("probabilities", "typicality"):
                    found[name][at] = told[name][0]
        return found

    def _nearness(self, texts: list[str]) -> Sequence[float]:
        return list(self._read(texts)["nearness"])

    def _read(self, texts: list[str]) -> Outputs:
        """Return each text's outputs, from the mean of the features of its windows."""
        read = self._tokenizer.encode_batch_fast(list(map(self._reading.as_read, texts)))
        for_task, for_encoder = (
            [windows.of(one.ids, self._reading.max_tokens) for one in read]
            for windows in (
                Windows(**self.manifest[f"{role}_windows"]) for role in ("task", "encoder")
            )
        )
        found = self._windows(for_encoder)
        if len(found["features"]) == len(texts) and for_task == for_encoder:
            return found
        features, task = _means(found["features"], for_encoder), slice(self.manifest["task_width"])
        if for_task != for_encoder:
            features[:, task] = _means(self._windows(for_task)["features"], for_task)[:, task]
        return self._given(features)

    def _windows(self, by_text: list[list[list[int]]]) -> Outputs:
        """Run the windows in batches of like length."""
        windows = [one or [0] for own in by_text for one in own]
        order, parts, start = np.argsort(list(map(len, windows)), kind="stable"), [], 0
        for end, row in enumerate(order, start=1):
            if (
                end == len(order)
                or (end - start + 1) * len(windows[order[end]]) > _TOKENS_PER_BATCH
            ):
                ids, mask = np.zeros((2, end - start, len(windows[row])), np.int64)
                for at, one in enumerate(windows[taken] for taken in order[start:end]):
                    ids[at, : len(one)], mask[at, : len(one)] = one, 1
                parts.append(self._run(GRAPH_FILE, OUTPUTS, input_ids=ids, attention_mask=mask))
                start = end
        return {name: rows[order.argsort()] for name, rows in _joined(parts).items()}

    def _given(self, features: NDArray[np.float32]) -> Outputs:
        if MEMORY_GRAPH_FILE in self._graphs:
            return self._run(MEMORY_GRAPH_FILE, OUTPUTS[:-1], features=features) | {
                "features": features
            }
        filler = np.ones((1, 1), np.int64)  # Up to version 2, the one graph takes features too.
        found = self._run(
            GRAPH_FILE,
            OUTPUTS,
            input_ids=0 * filler,
            attention_mask=filler,
            given_features=features,
        )
        return {name: rows[:-1] for name, rows in found.items()}

    def _run(self, graph: str, names: Sequence[str], **feed: NDArray[Any]) -> Outputs:
        # A forked child has none of a session's threads, and would wait for them if it closed one.
        if (key := (graph, os.getpid())) not in self._sessions:
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = self._threads if os.getpid() == self._process else 1
            options.log_severity_level = 3
            session = onnxruntime.InferenceSession(
                self._graphs[graph], options, ["CPUExecutionProvider"]
            )
            self._sessions.setdefault(key, session)
        found = dict(zip(names, self._sessions[key].run(names, feed), strict=True))
        if self.manifest["version"] < 3:  # Then it was a sum of three cosines.
            found["nearness"] /= 3
        return found


def _means(rows: NDArray[np.float32], by_text: Sequence[Sequence[object]]) -> NDArray[np.float32]:
    parts = np.split(rows, np.cumsum(list(map(len, by_text)))[:-1])
    return np.stack([one.mean(axis=0) for one in parts])


def _joined(parts: Sequence[Outputs]) -> Outputs:
    return {name: np.concatenate([one[name] for one in parts]) for name in OUTPUTS}
