"""Set up a client's memory for a run, and describe the result to the operator."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from fktke_flwr import limits
from fktke_flwr.clients.context import ClientContext, Namesake
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.labels import as_listed, described, spoken_names
from fktke_flwr.data.queries import own_classes
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import counted, name_some
from fktke_flwr.memory.anchors import Anchors, Origin, trace_id
from fktke_flwr.memory.centres import centre_text
from fktke_flwr.memory.changes import Changes
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.fitting import FittedMemory
from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import consolidate
from fktke_flwr.method.calibration import FOLDS, with_near_copies
from fktke_flwr.models.encoded import EncodedClient
from strategies.messages import MOST_CENTRES


def starting_memory(context: ClientContext, model: ClientModel, encoded: EncodedClient) -> Memory:
    """Return the memory before this run's exchange: the anchors, and what an earlier run left."""
    spec, settings, embed = context.spec, context.settings, model.encoder.cached_embeddings
    catch_all = as_listed(settings.catch_all, [*context.labels, *spec.former_labels])
    config = MemoryConfig(
        settings.strategy,
        settings.lambda_similarity,
        settings.lambda_strength,
        settings.lambda_resonance,
        spec.query,
        spec.screening,
        spec.harm_tolerance,
        spec.former_labels.get(catch_all, catch_all),
        spec.former_labels,
    )
    anchors = Anchors([], embed([]))
    heard, changes = Heard(anchors.embeddings), Changes(anchors)
    if settings.anchors and not settings.is_as_printed:
        texts, labels = described(context.labels)
        anchors = own_anchors(context.examples, model.labels, encoded)
        anchors += Anchors.of("description", texts, labels, embed(texts))
    if context.earlier_folder:
        earlier = MemoryStore(context.earlier_folder).read()
        heard = heard_in(context, model, earlier)
    for other in changed_memories(context):
        is_same_model = other.model_id == model.id
        changes = changes.followed_by(
            other.changes if is_same_model else other.changes.embedded(model.encoder.of_corrections)
        )
    changes = changes.following(spec.labels, spec.former_labels)
    changes = changes.deleting(*_deleted_under_former_labels(context, changes, heard))
    lay_over = changes.with_peer_lists if context.has_lasting_lists else changes.with_settings
    changes = lay_over(spec.block, spec.vouch)
    names = embed(spoken_names(dict.fromkeys(context.labels, "")))
    counts, unlabelled = dict(Counter(context.examples.labels)), embed(context.unlabelled)
    memory = Memory(
        spec.name,
        model.id,
        config,
        model.labels,
        names,
        anchors,
        counts,
        heard,
        changes,
        unlabelled,
    )
    return memory.changed(changes)


def _deleted_under_former_labels(
    context: ClientContext, changes: Changes, heard: Heard
) -> set[str]:
    """Return today's names of deleted traces. A trace's name follows from its label."""
    if not (changes.deleted_traces and context.spec.former_labels):
        return set()
    texts: dict[Origin, Sequence[str]] = {
        "example": context.examples.texts,
        "description": described(context.labels)[0],
        "public": [*context.public, *heard.claims.texts],
        "centre": [centre_text(peer, at) for peer in heard.clients for at in range(MOST_CENTRES)],
    }
    return {
        trace_id(origin, text, new)
        for old, new in context.spec.former_labels.items()
        for origin in texts
        for text in texts[origin]
        if trace_id(origin, text, old) in changes.deleted_traces
    }


def heard_in(context: ClientContext, model: ClientModel, older: Memory) -> Heard:
    """Return what an older memory has heard, under the labels and the model of today."""
    heard = older.heard.relabelled(older.labels, context.indices_of(older.labels), model.labels)
    return heard if older.model_id == model.id else heard.embedded(model.encoder.cached_embeddings)


def changed_memories(context: ClientContext) -> list[Memory]:
    """Return the memories in which the client's operator may have made changes, the latest last."""
    folders = dict.fromkeys(filter(None, [context.earlier_folder, context.folder]))
    memories = [store.read() for store in map(MemoryStore, folders) if store.path.exists()]
    if MemoryStore(context.folder).path.exists():
        return memories
    for namesake in context.namesakes:
        if _is_same_client(context, older := MemoryStore(namesake.folder).read(), namesake):
            return [*memories, older]
    return memories


def _is_same_client(context: ClientContext, older: Memory, namesake: Namesake) -> bool:
    """Tell by the examples, or else by the table's place and the labels. A name proves nothing."""
    own = zip(context.examples.texts, context.examples.labels, strict=True)
    examples = {one.id for one in older.anchors.items if one.origin == "example"}
    return _are_mostly_alike(examples, {trace_id("example", *one) for one in own}) or (
        namesake.has_same_table and _are_mostly_alike({*older.labels}, {*context.labels})
    )


def _are_mostly_alike(some: set[str], others: set[str]) -> bool:
    return 2 * len(some & others) >= max(1, min(len(some), len(others)))


def own_anchors(examples: Examples, labels: Sequence[str], encoded: EncodedClient) -> Anchors:
    """Return the examples as anchors, each with the answer of a head that has not seen it."""
    every = Anchors.of("example", examples.texts, examples.labels, encoded.examples.embeddings)
    rows = _evenly_by_class(examples.labels, limits.OWN_EXAMPLES_IN_MEMORY)
    keys = torch.tensor([int(anchor.id, 16) for anchor in every.items], dtype=torch.long)
    keys[rows] = with_near_copies(every.embeddings[rows], keys[rows])
    folds = keys % FOLDS
    answers = encoded.held_out_answers(folds, examples.texts).tolist()
    items = [
        replace(every.items[at], held_out_answer=labels[answers[at]], fold=int(folds[at]))
        for at in rows
    ]
    return Anchors(items, every.embeddings[rows])


def remarks_on(fitted: FittedMemory) -> Iterator[str]:
    """Say whom the memory does not hear, and whether it holds back."""
    memory, changes = fitted.memory, fitted.memory.changes
    if waiting := sorted({one.label for one in changes.corrections.items} - set(memory.labels)):
        yield f"the corrections to {name_some(waiting)} are kept, and apply once that label is back"
    if count := len(changes.withdrawn_texts):
        yield f"keeps {counted(count, 'withdrawn text')} out of its memory"
    for verdict in ("excluded", "partly heard"):
        if names := [name for name, one in fitted.standings.items() if one["standing"] == verdict]:
            yield f"{verdict} after screening: {name_some(names)}; `fktke peers` says why"
    if fitted.learnt and (harm_limit := fitted.learnt.harm_limit).margin:
        yield (
            "the client's memory fires less, to keep within"
            f" harm_tolerance={memory.config.harm_tolerance:g}: on held-out examples its own"
            f" classes lose {harm_limit.loss:.1%} in place of {harm_limit.unrestrained_loss:.1%}"
        )


def traces_by_peer(fitted: FittedMemory, examples: Examples) -> dict[str, int]:
    """Count each peer's traces for the classes that the client lacks and takes."""
    memory, own = fitted.memory, own_classes(examples.labels)
    lessons = [
        trace
        for _, trace in consolidate(fitted)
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
