"""After any change to a memory: screen its peers, pool its evidence, and check it for harm."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fktke_flwr.data.queries import own_classes
from fktke_flwr.memory import evidence
from fktke_flwr.memory.contents import Memory, Restraint
from fktke_flwr.memory.regression import Regression
from fktke_flwr.memory.screening import screen
from fktke_flwr.memory.traces import Located, consolidate


def settle(memory: Memory) -> tuple[Memory, Tensor]:
    """Return the memory with its standings and restraint, and the coefficients of its evidence."""
    if not memory.rule.as_printed:
        memory = screened(memory)
    if not memory.rule.pools:
        return memory, torch.empty(0)
    traces = consolidate(memory)
    regression = Regression(memory, traces)
    restraint = _restraint(memory, traces, regression)
    return replace(memory, restraint=restraint), regression.coefficients


def least_restraint(leads: Tensor, losses: Tensor, tolerance: float) -> Restraint:
    """Return the least margin that keeps the mean loss within the tolerance.

    An example is edited if its lead exceeds the margin, and then costs its loss: 1, 0 or -1.
    """
    margins, ranks = torch.cat([torch.zeros(1), leads]).unique(return_inverse=True)
    spared = ranks[1:].bincount(losses.double()).cumsum(dim=0)
    costs = (losses.sum() - spared) / len(losses)
    at = int((costs <= tolerance).nonzero()[0])
    return Restraint(float(margins[at]), float(costs[at]), float(costs[0]))


def screened(memory: Memory) -> Memory:
    """Return the memory with every client's standing, if it screens them."""
    if not memory.rule.screening:
        return replace(memory, standings={})
    whole = memory.claims.without(memory.relay_standings)
    labels, confidences = (side.numpy() for side in whole.table())
    trusted = {memory.owner, *memory.vouched_peers}
    standings = screen(whole.clients, memory.labels, labels, confidences, trusted)
    return replace(memory, standings=standings)


def _restraint(memory: Memory, traces: Sequence[Located], regression: Regression) -> Restraint:
    """Answer each own example with a model and a memory that have not seen it."""
    anchors = dict(enumerate(memory.anchors.items, start=len(memory.claims.texts)))
    rows = [row for row, _ in traces if row in anchors and anchors[row].held_out_answer]
    if not (own := own_classes(anchors[row].label for row in rows)):
        return Restraint()
    examples = [anchors[row] for row in rows]
    index_of: dict[str | None, int] = {label: index for index, label in enumerate(memory.labels)}
    truths = torch.tensor([index_of[one.label] for one in examples])
    alone = torch.tensor([index_of[one.held_out_answer] for one in examples])

    weighed = regression.held_out(torch.tensor(rows), torch.tensor([one.fold for one in examples]))
    named = weighed.argmax(dim=1)
    is_taken = torch.tensor([memory.rule.takes(label) for label in memory.labels])[named]
    losses = ((alone == truths).int() - (named == truths).int()) * is_taken
    counted = torch.tensor([one.label in own for one in examples])
    leads = evidence.lead(weighed, alone)
    return least_restraint(leads[counted], losses[counted], memory.rule.harm_tolerance)
