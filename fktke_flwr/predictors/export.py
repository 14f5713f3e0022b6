"""An export as a predictor, which answers through ONNX Runtime."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from torch.nn.functional import normalize

from fktke_flwr.data.inputs import Input, check_texts
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.answering import TEXTS_AT_ONCE, Answers
from fktke_flwr.memory.explanations import Explanation, Naming
from fktke_flwr.predictors.base import Predictor
from fktke_flwr.predictors.onnx_reader import Export
from fktke_flwr.texts.passages import in_groups


class ExportPredictor(Predictor):
    """It answers as its client did without prompts."""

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
        for some in in_groups(check_texts(texts), len, TEXTS_AT_ONCE):
            outputs = self._export.outputs(some)
            features = normalize(outputs["features"][:, : self._export.manifest.task_width])
            yield Answers(outputs[output], outputs["without_memory"].argmax(dim=1), features, None)
