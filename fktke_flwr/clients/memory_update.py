"""Turn the relay's messages into a client's memory, and describe the result to the operator."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch

from fktke_flwr import limits
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.labels import spoken_names
from fktke_flwr.data.queries import own_classes
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import counted, name_some
from fktke_flwr.memory.claims import SILENT, Anchors, Claims
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.probe_claims import Measurements
from fktke_flwr.memory.screening import Standing, unjudged
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import consolidate
from fktke_flwr.models.crossval import EncodedClient
from strategies.messages import CONFIDENCE_LEVELS, Broadcast
from strategies.sparse_relay import NOBODY, Shortlist


def starting_memory(context: ClientContext, model: ClientModel, encoded: EncodedClient) -> Memory:
    """Return the memory before this run's exchange: the anchors, and what an earlier run left."""
    spec, settings, embed = context.spec, context.settings, model.encoder.cached_embeddings
    config = MemoryConfig(
        settings.strategy,
        settings.lambda_similarity,
        settings.lambda_strength,
        settings.lambda_resonance,
        spec.query,
        spec.screening,
        spec.harm_tolerance,
        pooling=settings.pooling,
    )
    anchors = Anchors([], embed([]))
    if settings.anchors and not settings.is_as_printed:
        described = {label: text for label, text in context.labels.items() if text}
        texts = list(described.values())
        anchors = own_anchors(context.examples, model.labels, encoded)
        anchors += Anchors.of("description", texts, list(described), embed(texts))
    memory = replace(
        Memory.blank(spec.name, model.id, config, model.labels, anchors),
        name_embeddings=embed(spoken_names(context.labels)),
        example_counts=dict(Counter(context.examples.labels)),
    )
    if context.earlier_folder:
        memory = memory.carried_over_from(MemoryStore(context.earlier_folder).read().memory, embed)
    for changed in changed_memories(context):
        memory = memory.with_changes_of(changed, model.encoder.embeddings)
    return memory.following_names(spec.labels).with_peer_lists(spec.block, spec.vouch)


def changed_memories(context: ClientContext) -> list[Memory]:
    """Return the memories in which the client's operator may have made changes, the latest last."""
    folders = [context.earlier_folder, context.folder]
    if not MemoryStore(context.folder).path.exists():
        folders[1] = context.replaced_folder
    return [MemoryStore(folder).read().memory for folder in dict.fromkeys(folders) if folder]


def full_relay_claims(texts: list[str], broadcasts: Mapping[str, Broadcast]) -> Claims:
    """Return all that some clients said about public texts. A confidence of 0 claims nothing."""
    labels = torch.tensor(np.stack([one.labels for one in broadcasts.values()], 1).astype(int))
    confidences = torch.tensor(np.stack([one.confidences for one in broadcasts.values()], 1))
    spoken = labels.masked_fill(confidences == 0, SILENT)
    return Claims.from_table(texts, list(broadcasts), spoken, confidences.float())


def measurements(
    broadcasts: Mapping[str, Broadcast], rows: range, probe_count: int
) -> dict[str, Measurements]:
    """Return what some clients said about these rows of the probes."""
    said = {name: one.on_probes for name, one in broadcasts.items() if one.on_probes and rows}
    return {
        name: Measurements.placed(
            torch.tensor(one.labels.astype(int)),
            torch.tensor(one.confidence_levels) / CONFIDENCE_LEVELS,
            rows,
            probe_count,
        )
        for name, one in said.items()
    }


def sparse_relay_claims(
    texts: list[str], name: str, sent: Broadcast, own: Broadcast, shortlist: Shortlist
) -> Claims:
    """Return the claims on a shortlist, and the `own` ones of the client that it was made for."""
    peers = list(shortlist.standings)
    speakers = np.vstack([shortlist.speakers, np.full(len(texts), len(peers))])
    levels = np.vstack([shortlist.confidence_levels, own.confidence_levels])
    unnamed = shortlist.unnamed.copy()
    unnamed[-1, own.labels != sent.labels] = 0  # The relay has counted who agrees with `sent`.
    said = ((speakers != NOBODY) & (levels > 0)).nonzero()
    return Claims(
        texts,
        [*peers, name],
        rows=torch.tensor(said[1]),
        speakers=torch.tensor(speakers[said]),
        labels=torch.tensor(np.vstack([shortlist.labels, own.labels])[said]),
        confidences=torch.tensor(levels[said] / CONFIDENCE_LEVELS).float(),
        unnamed=torch.tensor(unnamed[said]),
    )


def relay_standings(shortlist: Shortlist) -> dict[str, Standing]:
    """Return the relay's standings, without any field that a `Standing` does not have."""
    return {
        name: cast(Standing, {key: found[key] for key in unjudged()})
        for name, found in shortlist.standings.items()
    }


def own_anchors(examples: Examples, labels: Sequence[str], encoded: EncodedClient) -> Anchors:
    """Return the examples as anchors, each with the answer of a head that has not seen it."""
    every = Anchors.of("example", examples.texts, examples.labels, encoded.examples.embeddings)
    answers = encoded.held_out_answers(torch.tensor([anchor.fold for anchor in every.items]))
    every = every.answered([labels[answer] for answer in answers])
    rows = _evenly_by_class(examples.labels, limits.OWN_EXAMPLES_IN_MEMORY)
    return Anchors([every.items[row] for row in rows], every.embeddings[rows])


def remarks_on(memory: Memory) -> Iterator[str]:
    """Say whom the memory does not hear, and whether it holds back."""
    if waiting := sorted({one.label for one in memory.corrections} - set(memory.labels)):
        yield f"the corrections to {name_some(waiting)} are kept, and apply once that label is back"
    if count := len(memory.withdrawn_texts):
        yield f"keeps {counted(count, 'withdrawn text')} out of its memory"
    standings = memory.peer_standings
    for verdict in ("excluded", "partly heard"):
        if names := [name for name, one in standings.items() if one["standing"] == verdict]:
            yield f"{verdict} after screening: {name_some(names)}; `fktke peers` says why"
    if memory.inflations:
        yield f"scales down the confidence of {name_some(memory.inflations)}"
    if (harm_limit := memory.harm_limit).margin:
        yield (
            "the client's memory fires less, to keep within"
            f" harm_tolerance={memory.config.harm_tolerance:g}: on held-out examples its own"
            f" classes lose {harm_limit.loss:.1%} in place of {harm_limit.unrestrained_loss:.1%}"
        )


def traces_by_peer(memory: Memory, examples: Examples) -> dict[str, int]:
    """Count each peer's traces for the classes that the client lacks and takes."""
    own = own_classes(examples.labels)
    lessons = [
        trace
        for _, trace in consolidate(memory)
        if trace.label not in own and memory.config.takes(trace.label)
    ]
    return dict.fromkeys(memory.peers, 0) | Counter(peer for one in lessons for peer in one.peers)


def _evenly_by_class(labels: list[str], most: int) -> list[int]:
    """Choose up to `most` rows. The largest classes give way first."""
    seen: Counter[str] = Counter()
    ranks = []
    for label in labels:
        ranks.append(seen[label])
        seen[label] += 1
    return sorted(sorted(range(len(labels)), key=ranks.__getitem__)[:most])
