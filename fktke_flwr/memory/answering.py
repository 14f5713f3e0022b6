"""From texts to answers: the task model, the memory, and the task model behind a prompt."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.memory.activation import NO_TRACE, Activation, Recalls
from fktke_flwr.memory.fitting import FittedMemory
from fktke_flwr.models.backbone import FeatureSource
from fktke_flwr.texts.passages import LONG_TEXT, in_groups, telling_part

TEXTS_AT_ONCE = 8192


class Answers(NamedTuple):
    """The answers to some texts, with a row for each, on the device."""

    probabilities: Tensor
    own_labels: Tensor
    features: Tensor
    """The unit rows from which a client tells its own finer classes apart."""
    recalls: Recalls | None


@torch.no_grad()
def answer(
    texts: Sequence[str],
    model: ClientModel,
    activation: Activation | None,
    features_of: FeatureSource,
    *,
    prompts: bool,
) -> Answers:
    """Answer with no memory, with the label that it recalls, or with that label's prompt."""
    is_shared, backbone = model.encoder.backbone is model.backbone, model.backbone.remembering()
    model, device = replace(model, backbone=backbone), backbone.hardware.device
    head, features = model.head, features_of(backbone, texts).to(device)
    scores = head.scores(features)
    own_labels = scores.argmax(dim=1)
    standardised = head.standardise(features)
    if activation is None:
        return Answers(scores.softmax(dim=1), own_labels, standardised, None)

    if not is_shared:
        features = features_of(model.encoder.backbone, texts).to(device)
    embeddings, reading = model.encoder.embed(features), backbone.reading
    corrected = activation.corrections_of(texts, reading)
    given = own_labels, own_labels.clone(), torch.tensor(corrected).to(device, non_blocking=True)
    recalls = activation.recall(embeddings, *given)
    if told := _telling_parts(texts, corrected, recalls, model, activation):
        parts, rows = list(told.values()), list(told)
        embeddings[rows] = model.encoder.on_device(parts)
        given[1][rows] = head.scores(backbone.run(parts)).argmax(dim=1)
        recalls = activation.recall(embeddings, *given)
    is_settled = recalls.traces != NO_TRACE
    if prompts and model.steers:
        edited = is_settled.nonzero()[:, 0]  # Only here does the CPU wait.
        if len(edited):
            again = [told.get(at, texts[at]) for at in edited.tolist()]
            keys, named = activation.keys[recalls.traces[edited]], _named(recalls)[edited]
            scores[edited] = model.prompted_scores(again, keys, expected=named)
        # A correction is the answer, even where its prompt fails to steer the model.
        is_settled &= (recalls.corrected != NO_TRACE) & (scores.argmax(dim=1) != recalls.labels)
    return Answers(calibrated(scores, recalls, is_settled), own_labels, standardised, recalls)


def _telling_parts(
    texts: Sequence[str],
    corrected: Sequence[int],
    recalls: Recalls,
    model: ClientModel,
    activation: Activation,
) -> dict[int, str]:
    """Return the sentences that stand for long texts, by their rows."""

    def nearness_of(sentences: list[str]) -> list[float]:
        none = torch.full((len(sentences),), NO_TRACE, device=recalls.traces.device)
        found = activation.recall(model.encoder.on_device(sentences), 0 * none, 0 * none, none)
        return found.nearness.tolist()

    long = [at for at, text in enumerate(texts) if len(text) > LONG_TEXT and corrected[at] < 0]
    if not long:
        return {}
    rows = zip(
        long, recalls.nearness[long].tolist(), recalls.typicalities[long].tolist(), strict=True
    )
    reading = model.backbone.reading
    parts = {
        at: telling_part(texts[at], reading, near, usual, nearness_of) for at, near, usual in rows
    }
    return {at: part for at, part in parts.items() if part}


def labels_by_memory(
    texts: Sequence[str], model: ClientModel, fitted: FittedMemory, features_of: FeatureSource
) -> list[str]:
    """Return the federation's labels that a memory gives, whether or not it is the stored one."""
    activation, groups = Activation(fitted, model.editor), in_groups(texts, len, TEXTS_AT_ONCE)
    answers = (answer(some, model, activation, features_of, prompts=False) for some in groups)
    return [model.labels[at] for one in answers for at in one.probabilities.argmax(dim=1)]


def calibrated(scores: Tensor, recalls: Recalls, is_settled: Tensor) -> Tensor:
    """Return the answers' probabilities. Where one `is_settled`, the recalled label is it."""
    is_recalled = torch.arange(scores.shape[1], device=scores.device) == recalls.labels[:, None]
    said = torch.where(is_settled[:, None], is_recalled.float(), scores.softmax(dim=1))
    # A prompt makes the model sure of any label, so its softmax says little. The memory knows
    # better, as long as the model gave the label that it named.
    return recalls.probabilities.where((_named(recalls) == said.argmax(dim=1))[:, None], said)


def _named(recalls: Recalls) -> Tensor:
    """Return the label that the memory's own estimate puts first, where it has one."""
    confidence, named = recalls.probabilities.max(dim=1)
    return named.where(confidence > 0, NO_TRACE)
