"""From texts to answers: the task model, the memory, and the task model behind a prompt."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.memory.activation import NO_TRACE, Activation, Recalls
from fktke_flwr.models.backbone import FeatureSource


class Answers(NamedTuple):
    """The answers to some texts, with a row for each, on the device."""

    probabilities: Tensor
    own_labels: Tensor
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
    if activation is None:
        return Answers(scores.softmax(dim=1), own_labels, None)

    if model.encoder.backbone is not backbone:
        features = features_of(model.encoder.backbone, texts).to(device)
    recalls = activation.recall(model.encoder.embed(features), own_labels)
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
    return Answers(probabilities, own_labels, recalls)
