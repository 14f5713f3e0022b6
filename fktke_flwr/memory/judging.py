"""Bring a memory's standings up to date: inspect the centres, mend inflation, and then screen."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fktke_flwr.errors import name_some
from fktke_flwr.memory.inflation import deflated, inflating_clients
from fktke_flwr.memory.inspection import Finding, inspect
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.probe_claims import lowered, without
from fktke_flwr.memory.screening import Standing, screen, strictest, unjudged

_FEWEST_TO_WITNESS = 8


def screened(memory: Memory) -> Memory:
    """Return the memory with every client's standing brought up to date, if it screens."""
    if memory.config.as_printed or not memory.config.screening:
        return replace(memory, standings={}, inflations={})
    trusted = {memory.owner, *memory.vouched_peers}
    inspected = inspect(
        memory.probe_claims, memory.name_embeddings, _own_classes(memory), memory.owner
    )
    findings = {name: one for name, one in inspected.items() if name not in trusted}
    liars = {name for name, one in findings.items() if one.reason}  # They are no witnesses either.

    whole = memory.claims.without({*memory.relay_standings, *liars})
    inflating = dict.fromkeys(inflating_clients(whole) - trusted, 0.0)
    inflating |= {
        name: one.rise for name, one in findings.items() if one.rise and name not in liars
    }
    mended = deflated(whole, inflating)
    found = [screen(mended.clients, memory.labels, *_arrays(mended.table()), trusted)]
    found += [
        screen(list(one.by_client), memory.labels, *_arrays(one.table()), trusted, on_probes=True)
        for one in lowered(without(memory.probe_claims, liars), inflating)
    ]

    standings = strictest(found)
    for name in {*findings, *inflating}:
        standings[name] = _with_finding(
            standings.get(name, unjudged()), findings.get(name, Finding()), memory
        )
        if name in inflating and not standings[name]["reason"]:
            standings[name]["reason"] = (
                "it is surer than its peers, so its confidence is scaled down"
            )
    return replace(
        memory,
        standings=dict(sorted(standings.items())),
        inflations=dict(sorted(inflating.items())),
    )


def _arrays(table: tuple[Tensor, Tensor]) -> tuple[NDArray[np.integer], NDArray[np.floating]]:
    return table[0].numpy(), table[1].numpy()


def _own_classes(memory: Memory) -> Mapping[int, Tensor]:
    labels = [
        memory.labels.index(one.label) if one.origin == "example" else -1
        for one in memory.anchors.items
    ]
    rows = {
        at: memory.anchors.embeddings[torch.tensor(labels) == at]
        for at in sorted(set(labels) - {-1})
    }
    return {
        label: examples for label, examples in rows.items() if len(examples) >= _FEWEST_TO_WITNESS
    }


def _with_finding(standing: Standing, finding: Finding, memory: Memory) -> Standing:
    if finding.reason:
        return standing | {"standing": "excluded", "reason": finding.reason}
    if not finding.misplaced or standing["standing"] == "excluded":
        return standing
    misplaced = sorted({memory.labels[at] for at in finding.misplaced})
    return standing | {
        "standing": "partly heard",
        "muted_labels": sorted({*misplaced, *standing["muted_labels"]}),
        "reason": standing["reason"] or f"its centres of {name_some(misplaced)} cannot be right",
    }
