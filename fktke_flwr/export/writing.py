"""Write a client as an export, and keep that only if it answers as the client does."""

import ast
import inspect
from collections.abc import Sequence
from dataclasses import asdict
from itertools import cycle
from operator import eq
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import onnx
from tokenizers import Tokenizer

from fktke_flwr.data.labels import spoken_names
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.export.graph import MemoryGraph, Transformers, joined
from fktke_flwr.export.int8 import quantise
from fktke_flwr.files import new_folder, write_atomically, write_json
from fktke_flwr.memory.activation import Activation
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.own_names import OwnNames
from fktke_flwr.predictors import onnx_reader
from fktke_flwr.predictors.loading import open_predictor
from fktke_flwr.predictors.onnx_reader import (
    EXPORT_FILE,
    GRAPH_FILE,
    LABELS_FILE,
    MEMORY_GRAPH_FILE,
    TOKENIZER_FILE,
    VERSION,
)
from fktke_flwr.tensor_files import CLASSIFIER_FILE
from fktke_flwr.texts import cleaning, copies, passages, windows

READER_FILE = "classifier.py"

_USAGE = '"""`Classifier(folder).predict(texts)`. This needs numpy, onnxruntime and tokenizers."""'
_TEXTS_CHECKED = 500
_MOST_GRAPH_BYTES = 1_900_000_000  # A protobuf message ends at 2 GiB.
_LEAST_AGREEMENT = {"float32": 0.98, "int8": 0.8}  # Below this the graph is broken, not rounded.


class Agreement(NamedTuple):
    """On how many texts an export was checked, and the share that got the client's answer."""

    share: float
    texts: int
    corrections: int


def export(
    client: Path,
    out: Path,
    progress: Progress,
    *,
    int8: bool = False,
    shared_labels: bool = False,
    texts: Sequence[str] = (),
) -> Agreement:
    """Write the folder `out`, and check it on `texts` or else on texts that the memory holds."""
    store = MemoryStore(client)
    if (client / CLASSIFIER_FILE).exists():
        raise FktkeError(f"{client} holds a baseline; only fktke and fktke-paper are exported")
    store.require_file()
    with new_folder(out) as draft:
        stamp, fitted = store.stamp(), store.read_fitted()
        memory = fitted.memory
        predictor = open_predictor(client, Hardware(), prompts=False, shared_labels=shared_labels)
        model, names = ClientModel.load(client, Hardware()), OwnNames.read(client)
        names = None if shared_labels else names
        tokenizer = _common_tokenizer(model)
        below, activation = Transformers(model), Activation(fitted, model.editor)
        progress("tracing the client")
        transformers, of_memory = _traced(
            below, MemoryGraph(model, activation, names, below), model
        )
        if int8:
            quantise(transformers)
        corrected = [one.text for one in activation.corrections.items]
        precision = "int8" if int8 else "float32"
        columns = [predictor.labels.index(one.label) for one in predictor.explain(corrected)]
        manifest = {
            "version": VERSION,
            "client": memory.owner,
            "precision": precision,
            "has_own_names": names is not None,
            "reading": asdict(model.backbone.reading),
            "task_windows": asdict(model.backbone.windows),
            "encoder_windows": asdict(model.encoder.backbone.windows),
            "task_width": below.widths[0],
            "corrections": model.backbone.reading.index_of(zip(corrected, columns, strict=True)),
        }
        write_atomically(draft / GRAPH_FILE, joined(transformers, of_memory).SerializeToString())
        write_atomically(draft / MEMORY_GRAPH_FILE, of_memory.SerializeToString())
        write_atomically(draft / TOKENIZER_FILE, tokenizer.to_str().encode())
        write_atomically(draft / READER_FILE, reader_source().encode())
        write_json(draft / LABELS_FILE, predictor.labels)
        write_json(draft / EXPORT_FILE, manifest)

        progress("checking the export against the client")
        others = texts or _samples(memory)
        answers = (
            one.predict([*corrected, *others])
            for one in (predictor, open_predictor(draft, Hardware()))
        )
        agrees = list(map(eq, *answers))
        if store.stamp() != stamp:
            raise FktkeError(f"the memory in {client} changed meanwhile; export it again")
        if not all(agrees[: len(corrected)]):
            raise FktkeError(
                f"the export loses the correction of {corrected[agrees.index(False)]!r:.80}"
            )
        if (share := fmean(agrees[len(corrected) :])) < _LEAST_AGREEMENT[precision]:
            raise FktkeError(
                f"in {precision} the export gives the client's answer to only {share:.0%}"
                f" of the texts, so {model.backbone.checkpoint.source} is not exported that way"
            )
    return Agreement(share, len(others), len(corrected))


def reader_source() -> str:
    """Return the reader as one file, with the modules that it imports from this package in it."""
    imports, bodies = set[str](), []
    for module in (copies, cleaning, passages, windows, onnx_reader):
        source = inspect.getsource(module)
        nodes = [
            one for one in ast.parse(source).body if isinstance(one, ast.Import | ast.ImportFrom)
        ]
        imports |= {line for line in map(ast.unparse, nodes) if "fktke_flwr" not in line}
        bodies.append("\n".join(source.splitlines()[nodes[-1].end_lineno :]).strip())
    return "\n\n\n".join([_USAGE, "\n".join(sorted(imports)), *bodies]) + "\n"


def _common_tokenizer(model: ClientModel) -> Tokenizer:
    task, encoder = model.backbone, model.encoder.backbone
    ours, theirs = task.standalone_tokenizer(), encoder.standalone_tokenizer()
    if not (ours and theirs):
        raise FktkeError(f"{task.checkpoint.source} has no tokenizer that `tokenizers` runs alone")
    trial = "Zo\xeb's CARD, no. 12?"
    if (task.reading.prefix, task.reading.lowers) != (
        encoder.reading.prefix,
        encoder.reading.lowers,
    ):
        raise FktkeError(
            f"the encoder {encoder.checkpoint.source} reads texts with a prefix or in lower case"
            " and the task model does not, but an export reads each text once; use `fktke serve`"
        )
    if ours.get_vocab() != theirs.get_vocab() or task.windows_of([trial]) != encoder.windows_of(
        [trial]
    ):
        raise FktkeError(
            f"the task model {task.checkpoint.source} and the encoder {encoder.checkpoint.source}"
            " have different tokenizers, and an export has one; use `fktke serve` on the client"
        )
    window = min(task.window, encoder.window)
    ours.enable_truncation(min(window, task.reading.max_tokens or window))
    ours.enable_padding(direction="right")
    return ours


def _traced(
    below: Transformers, above: MemoryGraph, model: ClientModel
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    source = model.backbone.checkpoint.source
    if sum(weight.nbytes for weight in below.parameters()) > _MOST_GRAPH_BYTES:
        raise FktkeError(f"{source} is too large for one ONNX file, which ends at 2 GB")
    try:
        return below.to_onnx(), above.to_onnx()
    except Exception as error:  # Each architecture fails in its own way.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise FktkeError(f"torch cannot export {source} to ONNX: {cause:.300}") from error


def _samples(memory: Memory) -> list[str]:
    """Return public texts, or without them the labels' names, each with a probe after it."""
    texts, probes = memory.heard.claims.texts, memory.heard.centres.probe_texts[:_TEXTS_CHECKED]
    names = spoken_names(dict.fromkeys(memory.labels, ""))
    named = [f"{name} {probe}" for name, probe in zip(cycle(names), probes)]
    return texts[:: 1 + len(texts) // _TEXTS_CHECKED] or named or names
