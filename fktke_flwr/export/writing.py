"""Write a client as an export, and keep that only if it answers as the client does."""

from collections.abc import Sequence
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
from fktke_flwr.export.graph import ClientGraph
from fktke_flwr.export.int8 import quantise
from fktke_flwr.files import new_folder, write_atomically, write_json
from fktke_flwr.memory.activation import Activation
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.own_names import OwnNames
from fktke_flwr.predictors.loading import open_predictor
from fktke_flwr.predictors.onnx_reader import GRAPH_FILE, LABELS_FILE, TOKENIZER_FILE, Manifest
from fktke_flwr.tensor_files import CLASSIFIER_FILE, EXPORT_FILE

_TEXTS_CHECKED = 500
_MOST_GRAPH_BYTES = 1_900_000_000  # A protobuf message ends at 2 GiB.
_LEAST_AGREEMENT = {"float32": 0.98, "int8": 0.8}  # Below this the graph is broken, not rounded.


class Agreement(NamedTuple):
    """On how many texts an export was checked, and the share that got the client's answer."""

    share: float
    texts: int
    corrections: int
    skipped_sentences: int
    """So many sentences of boilerplate have to be taken out before the graph sees a long text."""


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
        graph = ClientGraph(model, Activation(fitted, model.editor), names)
        progress("tracing the client")
        traced = _traced(graph, model)
        if int8:
            quantise(traced, up_to="features")
        manifest = Manifest(
            client=memory.owner,
            precision="int8" if int8 else "float32",
            has_own_names=names is not None,
            reading=model.backbone.reading,
            task_windows=model.backbone.windows,
            encoder_windows=model.encoder.backbone.windows,
            task_width=graph.task_width,
            width=graph.width,
        )
        write_atomically(draft / GRAPH_FILE, traced.SerializeToString())
        write_atomically(draft / TOKENIZER_FILE, tokenizer.to_str().encode())
        write_json(draft / LABELS_FILE, predictor.labels)
        write_json(draft / EXPORT_FILE, manifest.model_dump(mode="json"))

        progress("checking the export against the client")
        corrected, others = (
            [one.text for one in memory.changes.corrections.items],
            texts or _samples(memory),
        )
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
        if (share := fmean(agrees[len(corrected) :])) < _LEAST_AGREEMENT[manifest.precision]:
            raise FktkeError(
                f"in {manifest.precision} the export gives the client's answer to only {share:.0%}"
                f" of the texts, so {model.backbone.checkpoint.source} is not exported that way"
            )
    return Agreement(share, len(others), len(corrected), len(manifest.reading.boilerplate))


def _common_tokenizer(model: ClientModel) -> Tokenizer:
    task, encoder = model.backbone, model.encoder.backbone
    ours, theirs = task.standalone_tokenizer(), encoder.standalone_tokenizer()
    if not (ours and theirs):
        raise FktkeError(f"{task.checkpoint.source} has no tokenizer that `tokenizers` runs alone")
    trial = "Zo\xeb's CARD, no. 12?"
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


def _traced(graph: ClientGraph, model: ClientModel) -> onnx.ModelProto:
    source = model.backbone.checkpoint.source
    if sum(weight.nbytes for weight in graph.parameters()) > _MOST_GRAPH_BYTES:
        raise FktkeError(f"{source} is too large for one ONNX file, which ends at 2 GB")
    try:
        return graph.to_onnx()
    except Exception as error:  # Each architecture fails in its own way.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise FktkeError(f"torch cannot export {source} to ONNX: {cause:.300}") from error


def _samples(memory: Memory) -> list[str]:
    """Return public texts, or without them the labels' names, each with a probe after it."""
    texts, probes = memory.heard.claims.texts, memory.heard.centres.probe_texts[:_TEXTS_CHECKED]
    names = spoken_names(dict.fromkeys(memory.labels, ""))
    named = [f"{name} {probe}" for name, probe in zip(cycle(names), probes)]
    return texts[:: 1 + len(texts) // _TEXTS_CHECKED] or named or names
