"""Open what the releases up to 0.2.0 stored: memories of the formats 1 to 3, and their probes.

Those probes were made from the labels' names. Each got one label, and a confidence for each of that
label's centres, so a centre was measured on a few probes only.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.files import digest
from fktke_flwr.memory.anchors import Anchor, Anchors, trace_id
from fktke_flwr.memory.centres import Centres
from fktke_flwr.memory.changes import Changes
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.memory import Memory
from fktke_flwr.method.calibration import FOLDS
from fktke_flwr.method.posterior import Posterior
from fktke_flwr.method.probes import cosines_of, shortened
from fktke_flwr.method.summaries import Summary
from fktke_flwr.models.vocabulary import seeded_draw, short_names
from fktke_flwr.tensor_files import under

_ROUNDING = 0.005  # The deviation of a measured cosine.
_HALF_LENGTH_SIGNAL = 15  # A noisy centre had the length signal / (signal + this).


def migrated(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Memory:
    """Return the memory that an earlier format holds."""
    rule = header["rule"] | {"query": tuple(header["rule"].get("query", ()))}
    labels = header["labels"]
    config = {one.name: rule[one.name] for one in fields(MemoryConfig) if one.name in rule}
    items = [Anchor(**one, fold=int(one["id"], 16) % FOLDS) for one in header["anchors"]]
    anchors, said = Anchors(items, tensors["anchors"]), (header["texts"], header["clients"])
    if "labels" in tensors:  # Version 1 has a table.
        claims = Claims.from_table(*said, tensors["labels"].long(), tensors["confidences"])
    else:
        claims = Claims.from_tensors(*said, under("claims.", tensors))
    lists = "withdrawn_texts", "forgotten_peers", "vouched_peers", "reset_peers"
    changes = Changes(
        anchors.where(lambda one: one.origin == "correction"),
        frozenset(),
        *(frozenset(header.get(name, ())) for name in lists),
    )
    of_probes = header.get("probes", {})
    memory = Memory(
        header["owner"],
        header["model_id"],
        MemoryConfig(**config),
        labels,
        tensors.get("probes.names", torch.zeros(len(labels), anchors.embeddings.shape[1])),
        anchors.where(lambda one: one.origin != "correction"),
        of_probes.get("example_counts", {}),
        Heard(tensors["embeddings"], claims, Centres(), header.get("relay_standings", {})),
        changes,
    )
    centres = _centres(memory, of_probes.get("sets", []), under("probes.", tensors))
    # Noisy centres of one label used to be one trace.
    deleted = {*header["deleted_traces"]}
    deleted |= {
        c.id
        for c in centres.items
        if trace_id("centre", "(a centre of several clients)", c.label) in deleted
    }
    return replace(memory, heard=replace(memory.heard, centres=centres)).changed(
        changes.deleting(*deleted)
    )


def named_probes(words: Sequence[str], labels: Mapping[str, str]) -> list[str]:
    """Return the probes that a federation with these labels had."""
    names, draw = short_names(labels), seeded_draw()
    count = min(6000, 1500 + 60 * len(names))
    named = [
        f"{name} {draw(words[:300])} {draw(words[:4000])}"
        for name in islice(cycle(names), round(2 / 3 * count))
    ]
    return sorted({*names, *named, *words[: count - len(named)]}, key=digest)


def by_centre(labels: Tensor, confidences: Tensor) -> tuple[Tensor, Tensor]:
    """Give each centre a label and a row of its own, with 0 for the probes of other labels."""
    claimed = labels[labels >= 0].unique()
    rows = (confidences * (labels == claimed[:, None])[:, None]).flatten(end_dim=1)
    is_sent = rows.any(dim=1)
    return claimed.repeat_interleave(len(confidences))[is_sent], rows[is_sent]


def prior_of_names(names: Tensor, probes: Tensor) -> Posterior:
    """Return the prior of a client that may use nothing but the labels' names."""
    prior = Posterior.prior(names, names[:0], torch.zeros(0, dtype=torch.long), names[:0], probes)
    return replace(prior, guesses=names.lerp(prior.guesses, 0.5))


def decoded(
    labels: Tensor, confidences: Tensor, probes: Tensor, prior: Posterior, *, is_noisy: bool
) -> Summary:
    """Decode one client's rows of `by_centre`. Where its probes say nothing, the prior fills in."""
    covariance, centres = (prior.axes * prior.variances) @ prior.axes.T, [probes[:0]]
    for guess, row in zip(prior.guesses[labels], confidences, strict=True):
        seen, cosines = probes[row > 0], cosines_of(row[row > 0])
        expected = seen @ guess
        start = (
            guess * (expected @ cosines / expected.square().sum()).nan_to_num()
            if is_noisy
            else guess
        )
        system = covariance @ seen.T @ seen + _ROUNDING**2 * torch.eye(len(guess))
        shift = torch.linalg.solve(system, covariance @ seen.T @ (cosines - seen @ start))
        centres.append((start + shift)[None])
    found = torch.cat(centres)
    if not is_noisy:
        return Summary(labels, normalize(found))
    lengths = found.norm(dim=1, keepdim=True).clamp(max=0.99)
    signals = _HALF_LENGTH_SIGNAL * lengths / (1 - lengths)
    return Summary(labels, shortened(normalize(found) * (signals.square() + found.shape[1]).sqrt()))


def _centres(memory: Memory, sets: Sequence[Any], tensors: Mapping[str, Tensor]) -> Centres:
    own, centres = memory.anchors.where(lambda one: one.origin == "example"), Centres()
    own_labels = torch.tensor([memory.labels.index(one.label) for one in own.items]).long()
    for at, one in enumerate(sets):
        texts, probes = one["texts"], tensors[f"{at}.embeddings"].float()
        prior = Posterior.prior(
            memory.name_embeddings, own.embeddings, own_labels, probes[:0], probes
        )
        # Single words span the space best.
        kept = sorted(range(len(texts)), key=lambda row: " " in texts[row])[: 2 * probes.shape[1]]
        centres = replace(centres, probe_texts=[texts[row] for row in kept], probes=probes[kept])
        said = zip(
            one["clients"], tensors[f"{at}.labels"], tensors[f"{at}.confidences"], strict=True
        )
        for client, labels, levels in said:
            if client != memory.owner or not own.items:
                rows, is_noisy = by_centre(labels.long(), levels / 255), one["is_noisy"]
                summary = decoded(*rows, probes, prior, is_noisy=is_noisy)
                centres = centres.with_summaries(
                    {client: summary}, memory.labels, is_noisy=is_noisy
                )
    return centres
