"""From texts to answers: the task model, the memory, and the task model behind a prompt."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fktke_flwr.data.passages import LONG_TEXT, sentences
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.memory.activation import NO_TRACE, Activation, Recalls
from fktke_flwr.models.backbone import FeatureSource
from fktke_flwr.models.encoder import Encoder

_UNLIKE_THE_MEMORY = 0.1  # A typicality.
_CLEARLY_NEARER = 0.15  # In the sum of three cosines.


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
    backbone, device = model.backbone, model.backbone.hardware.device
    head, features = model.head.to(device), features_of(backbone, texts).to(device)
    scores = head.scores(features)
    own_labels = scores.argmax(dim=1)
    standardised = head.standardise(features)
    if activation is None:
        return Answers(scores.softmax(dim=1), own_labels, standardised, None)

    if model.encoder.backbone is not backbone:
        features = features_of(model.encoder.backbone, texts).to(device)
    embeddings = model.encoder.embed(features)
    if not backbone.reading.max_tokens:
        texts, embeddings = _telling_parts(texts, embeddings, model.encoder, activation)
    recalls = activation.recall(embeddings, own_labels)
    edited = (recalls.traces != NO_TRACE).nonzero()[:, 0]  # Only here does the CPU wait.
    traces = recalls.traces[edited]
    if prompts and model.editor.has_prompts and len(edited):
        again = list(map(texts.__getitem__, edited.tolist()))
        prompted = model.inject(again, activation.keys[traces])
        scores[edited] = head.scores(prompted, prompted=True)
        # A correction is the answer, even where its prompt fails to steer the model.
        failed = recalls.is_corrected[edited] & (
            scores[edited].argmax(1) != activation.labels[traces]
        )
        edited, traces = edited[failed], traces[failed]
    if len(edited):
        scores[edited] = one_hot(activation.labels[traces], scores.shape[1]).log()

    # A prompt makes the model sure of any label, so its softmax says little. The memory knows
    # better, as long as the model gave the label that it named.
    confidence, named = recalls.probabilities.max(dim=1)
    is_named = (confidence > 0) & (named == scores.argmax(dim=1))
    probabilities = recalls.probabilities.where(is_named[:, None], scores.softmax(dim=1))
    return Answers(probabilities, own_labels, standardised, recalls)


def _telling_parts(
    texts: Sequence[str], embeddings: Tensor, encoder: Encoder, activation: Activation
) -> tuple[list[str], Tensor]:
    """Let a sentence stand for a long text that is unlike the memory, if the sentence is like it.

    In the mean over a long text, a question of one line counts for next to nothing.
    """
    parts, rows = list(texts), [at for at, text in enumerate(texts) if len(text) > LONG_TEXT]
    if not rows:
        return parts, embeddings
    nearness, typicalities = activation.nearness(embeddings[rows])
    for at in (typicalities < _UNLIKE_THE_MEMORY).nonzero()[:, 0].tolist():
        candidates = list(dict.fromkeys(sentences(texts[rows[at]])))
        embedded = encoder.embed(encoder.backbone.run(candidates))
        nearest, which = activation.nearness(embedded)[0].max(dim=0)
        if nearest > nearness[at] + _CLEARLY_NEARER:
            parts[rows[at]], embeddings[rows[at]] = candidates[which], embedded[which]
    return parts, embeddings
