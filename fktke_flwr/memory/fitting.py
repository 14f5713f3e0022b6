"""Fit a memory to its claims, and tune it on the owner's examples, each held out in its turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fktke_flwr.data.queries import own_classes
from fktke_flwr.memory.centres import CentredTraces, decoded_centres
from fktke_flwr.memory.closeness import Closeness
from fktke_flwr.memory.config import HarmLimit
from fktke_flwr.memory.decoding import Decoded
from fktke_flwr.memory.memory import FittedMemory, Memory
from fktke_flwr.memory.pooling import MOST_EXACT, Regression, lead
from fktke_flwr.memory.traces import LocatedTrace, consolidate
from fktke_flwr.models.centres import rare_classes

_UNSEEN_SHARE = 0.02  # How often a rare class of which the client has few examples may be named.
_TEMPERATURE, _TEMPERATURE_PER_WEIGHT = 0.1, 0.03
_PRIOR_EXAMPLES = 30


def refit(memory: Memory, most_exact: int = MOST_EXACT) -> FittedMemory:
    """Decode the centres, solve the regression over all traces, and limit the memory's harm."""
    decoded = decoded_centres(memory)
    memory = replace(memory, centres=decoded.centres, closeness=None)
    if not memory.config.pools:
        return FittedMemory(memory, torch.empty(0))
    traces = consolidate(memory)
    regression = Regression(memory, traces, most_exact)
    held_out = HeldOut.of(memory, traces, regression)
    if any(trace.origin == "centre" for _, trace in traces):
        closeness, held_out = _tuned(CentredTraces(memory, traces), decoded, held_out)
        memory = replace(memory, closeness=closeness)
    limit = _harm_limit(memory, held_out)
    return FittedMemory(replace(memory, harm_limit=limit), regression.coefficients)


@dataclass(frozen=True)
class HeldOut:
    """The owner's examples, as a task model and a memory without their fold would answer them."""

    rows: Tensor
    folds: Tensor
    truths: Tensor
    alone: Tensor
    """The task model's answers."""
    weights: Tensor
    """How many of the owner's examples each stands for."""
    evidence: Tensor

    @classmethod
    def of(
        cls, memory: Memory, traces: Sequence[LocatedTrace], regression: Regression
    ) -> "HeldOut":
        """Gather the examples, with the evidence of the regression."""
        anchors = dict(enumerate(memory.anchors.items, start=memory.first_anchor_row))
        index_of: dict[str | None, int] = {label: at for at, label in enumerate(memory.labels)}
        table = [
            (row, one.fold, index_of[one.label], index_of[one.held_out_answer])
            for row, _ in traces
            if (one := anchors.get(row)) and one.held_out_answer
        ]
        rows, folds, truths, alone = torch.tensor(table, dtype=torch.long).reshape(-1, 4).T
        counts = torch.tensor([memory.example_counts.get(label, 0) for label in memory.labels])
        weights = (counts[truths] / truths.bincount()[truths]).clamp(min=1)
        nothing = torch.empty(0, len(memory.labels))
        evidence = regression.held_out(rows.contiguous(), folds) if table else nothing
        return cls(rows, folds, truths, alone, weights, evidence)


def least_margin(leads: Tensor, losses: Tensor, tolerance: float) -> HarmLimit:
    """Return the least margin that keeps the mean loss within the tolerance.

    An example is edited if its lead exceeds the margin, and then costs its loss: 1, 0 or -1.
    """
    margins, ranks = torch.cat([torch.zeros(1), leads]).unique(return_inverse=True)
    spared = ranks[1:].bincount(losses.double()).cumsum(dim=0)
    costs = (losses.sum() - spared) / len(losses)
    at = int((costs <= tolerance).nonzero()[0])
    return HarmLimit(float(margins[at]), float(costs[at]), float(costs[0]))


def rare_class_offsets(held_out: HeldOut, rare: Sequence[int]) -> Tensor:
    """Return what to add to each label's evidence, so that a rare one is named as it occurs.

    The nearest centre ignores how rare a class is, and the regression all but never names it.
    """
    evidence, weights = held_out.evidence, held_out.weights
    offsets, own = torch.zeros(evidence.shape[1]), own_classes(map(str, held_out.truths.tolist()))
    for label in rare:
        rivals = evidence.index_fill(1, torch.tensor(label), -torch.inf).amax(dim=1)
        leads, order = (evidence[:, label] - rivals).sort(descending=True)
        wanted = float(weights[held_out.truths == label].sum())
        if str(label) not in own:
            wanted += _UNSEEN_SHARE * float(weights.sum())
        named = max(1, int((weights[order].cumsum(dim=0) <= wanted).sum()))
        cut = float(leads[named - 1 : named + 1].mean())
        offsets[label] = -cut if str(label) in own else min(0, -cut)
    return offsets


def _tuned(centred: CentredTraces, decoded: Decoded, held: HeldOut) -> tuple[Closeness, HeldOut]:
    """Return the closeness, and the examples with its evidence added to theirs."""
    memory, closeness = centred.memory, centred.closeness()
    weight, evidence, embeddings = (
        centred.weight(closeness),
        held.evidence.clone(),
        memory.all_embeddings(),
    )
    for fold in held.folds.unique():
        rows = held.rows[held.folds == fold]
        evidence[held.folds == fold] += weight * centred.closeness(rows).cosines(embeddings[rows])

    sizes = {at: memory.example_counts.get(label, 0) for at, label in enumerate(memory.labels)}
    held_sizes = {at: size for at, size in sizes.items() if size}
    scarce = rare_classes(held_sizes).union(sizes.keys() - held_sizes.keys())
    rare = [at for at in sorted(scarce) if not decoded.is_plentiful(at, memory.owner)]
    offsets = rare_class_offsets(replace(held, evidence=evidence), rare if len(evidence) else [])

    held = replace(held, evidence=evidence + offsets)
    temperature = _temperature(held, _TEMPERATURE + _TEMPERATURE_PER_WEIGHT * weight)
    tuned = replace(
        closeness, weight=torch.tensor(weight), offsets=offsets, temperature=temperature
    )
    return tuned, held


def _temperature(held_out: HeldOut, usual: float) -> Tensor:
    """Return the temperature that best explains the examples, and is not far from the usual."""
    steps = torch.linspace(-1.5, 1.5, 31)
    losses = [
        cross_entropy(held_out.evidence / (usual * step.exp()), held_out.truths, reduction="none")
        .clamp(max=8)  # A few examples are mislabelled, or alone in their class.
        .dot(held_out.weights)
        for step in steps
    ]
    return usual * steps[(torch.stack(losses) + _PRIOR_EXAMPLES * steps.square()).argmin()].exp()


def _harm_limit(memory: Memory, held_out: HeldOut) -> HarmLimit:
    truths, alone, evidence = held_out.truths, held_out.alone, held_out.evidence
    labels = [memory.labels[at] for at in truths.tolist()]
    if not (own := own_classes(labels)):
        return HarmLimit()
    named = evidence.argmax(dim=1)
    is_taken = torch.tensor([memory.config.takes(label) for label in memory.labels])[named]
    losses = ((alone == truths).int() - (named == truths).int()) * is_taken
    counted = torch.tensor([label in own for label in labels])
    leads = lead(evidence, alone)
    return least_margin(leads[counted], losses[counted], memory.config.harm_tolerance)
