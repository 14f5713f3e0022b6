"""An export as a predictor, which answers through ONNX Runtime and imports no torch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fktke_flwr.data.inputs import Input, check_texts
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import read_json
from fktke_flwr.predictors.base import Explanation, Predictor
from fktke_flwr.predictors.onnx_reader import EXPORT_FILE, LABELS_FILE, VERSION, Classifier
from fktke_flwr.processes.environment import usable_cores


class ExportPredictor(Predictor):
    """It answers as its client did without prompts."""

    is_export = True

    def __init__(self, folder: Path, *, shared_labels: bool, threads: int = 0):
        super().__init__(folder)
        read_json(folder / EXPORT_FILE, VERSION)
        try:
            self._export = Classifier(folder, threads or usable_cores())
            columns = self._export.predict_proba(["a"]).shape[1]
        except OSError as error:
            raise FktkeError(f"{error.filename}: {error.strerror}") from error
        except Exception as error:  # tokenizers and ONNX Runtime each raise their own kinds.
            raise FktkeError(f"the export in {folder} is damaged: {error!s:.300}") from error
        if list(map(type, self.labels)) != [str] * columns:
            raise FktkeError(f"{folder / LABELS_FILE} has to list the graph's {columns} labels")
        if shared_labels and self._export.manifest["has_own_names"]:
            raise FktkeError(f"{folder} answers in own names; export it with --shared-labels")

    @property
    def name(self) -> str:
        return str(self._export.manifest["client"])

    @property
    def labels(self) -> list[str]:
        return list(self._export.labels)

    def explain(self, texts: Iterable[Input], *, memory: bool = True) -> list[Explanation]:
        found, labels = self._export.outputs(check_texts(texts)), self._export.labels
        rows = found["probabilities" if memory else "without_memory"]
        columns = (
            rows.argmax(axis=1),
            rows.max(axis=1),
            found["without_memory"].argmax(axis=1),
            found["typicality"],
        )
        return [
            Explanation(
                labels[named],
                confidence,
                labels[own],
                None,
                None,
                typicality if memory else None,
                row,
            )
            for row, named, confidence, own, typicality in zip(
                rows, *(one.tolist() for one in columns), strict=True
            )
        ]

    def features(self, texts: Iterable[Input]) -> NDArray[np.float32]:
        rows = self._export.outputs(check_texts(texts))["features"][
            :, : self._export.manifest["task_width"]
        ]
        units: NDArray[np.float32] = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return units

    def _without_traces(self) -> FktkeError:
        return FktkeError(
            f"{self._folder} is an export, which has no traces; name the client's folder"
        )
