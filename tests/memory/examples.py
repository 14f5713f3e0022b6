"""Memories small enough to work out by hand, and memories of clusters."""

from collections import Counter
from dataclasses import replace

import torch
from torch.nn.functional import normalize

from fktke_flwr.clients.remembering import own_anchors
from fktke_flwr.data.examples import Examples
from fktke_flwr.editing.editor import Editor
from fktke_flwr.memory.activation import NO_TRACE, Activation
from fktke_flwr.memory.anchors import Anchors
from fktke_flwr.memory.centres import Centres
from fktke_flwr.memory.changes import Changes
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.fitting import fit
from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.traces import consolidate
from fktke_flwr.method.probes import confidences_of, cosines_of, decoder
from fktke_flwr.method.summaries import Summary, guarded_summary
from fktke_flwr.models.head import label_codes
from tests.clusters import MEANINGLESS_NAMES, NAMES, PROBES, PUBLIC, release, through_one_byte

LABELS = ["red", "green", "blue"]
WIDTH = 16


def embed(texts):
    """Give the text `tN` a fixed random direction."""
    generators = [torch.Generator().manual_seed(int(text[1:])) for text in texts]
    rows = [torch.randn(1, WIDTH, generator=generator) for generator in generators]
    return normalize(torch.cat([torch.empty(0, WIDTH), *rows]))


def _unheard(config, labels, names):
    none = Anchors([], names[:0])
    return Memory("me", "model", config, labels, names, none, {}, Heard(names[:0]), Changes(none))


def blank(strategy="fktke", weights=(1.0, 1.0, 0.03), labels=LABELS, query=()):
    """A memory with no examples, whose labels have no names to answer by."""
    config = MemoryConfig(strategy, *weights, query)
    return _unheard(config, labels, torch.zeros(len(labels), WIDTH))


def told(memory, said, first=0):
    """Tell `memory` what each client said: {client: [(label index, confidence), ...]}."""
    table = torch.tensor(list(said.values())).transpose(0, 1)
    texts = [f"t{first + row}" for row in range(len(table))]
    claims = Claims.from_table(texts, list(said), table[..., 0].long(), table[..., 1].float())
    return memory.hearing(memory.heard.with_claims(claims, embed(texts)))


def memory_of(own=None, names=MEANINGLESS_NAMES, **config):
    """The memory of a client of clusters, before it has heard anything."""
    memory = _unheard(MemoryConfig("fktke", 1, 1, 0, **config), NAMES, names)
    if own is None:
        return memory
    labels = [NAMES[label] for label in own.labels]
    anchors = own_anchors(Examples(own.examples.keys, labels), NAMES, own)
    return replace(memory, anchors=anchors, example_counts=dict(Counter(labels)))


def with_claims(memory, said):
    """Tell `memory` each client's labels and confidences for the public texts of the clusters."""
    labels, confidences = (torch.stack(side, dim=1) for side in zip(*said.values(), strict=True))
    claims = Claims.from_table(PUBLIC.keys, list(said), labels, confidences)
    return memory.hearing(memory.heard.with_claims(claims, PUBLIC.embeddings))


def on_probes(peer, is_noisy, seed=0):
    """Return the labels of a peer's centres, and their confidences."""
    if is_noisy:
        made = release(peer.examples.embeddings, peer.labels, noise=1, seed=seed)
        labels, centres = Summary.of_releases([made], PROBES.shape[1])
    else:
        labels, centres = guarded_summary(peer, 3)
    return labels, confidences_of(centres, PROBES)


def with_centres(memory, said, is_noisy):
    """Tell `memory` what each peer said on the probes."""
    summaries = {
        name: Summary(labels, cosines_of(through_one_byte(confidences)) @ decoder(PROBES))
        for name, (labels, confidences) in said.items()
    }
    held, texts = memory.heard.centres, [f"probe {row}" for row in range(len(PROBES))]
    centres = Centres(held.items, held.vectors, texts, PROBES)
    centres = centres.with_summaries(summaries, NAMES, is_noisy=is_noisy)
    return memory.hearing(replace(memory.heard, centres=centres))


def forgetting(memory, *peers):
    return memory.changed(memory.changes.with_peer_lists(peers, ()))


def vouching(memory, *peers):
    return memory.changed(memory.changes.with_peer_lists((), peers))


def deleting(memory, *ids):
    return memory.changed(memory.changes.deleting(*ids))


def corrected(memory, text, label, embedding=None):
    embedding = embed([text]) if embedding is None else embedding
    added = Anchors.of("correction", [text], [label], embedding)
    return memory.changed(memory.changes.correcting(added))


def traces(memory):
    return [trace for _, trace in consolidate(fit(memory))]


def doubted(fitted):
    standings = {name: one["standing"] for name, one in fitted.standings.items()}
    return {name: standing for name, standing in standings.items() if standing != "heard"}


def same_classifier(one, other):
    pairs = zip(*(vars(each.learnt.classifier).values() for each in (one, other)), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def editor_for(labels, width):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Editor(label_codes(labels, 8, 0), text_width=width, word_width=8, prompt_tokens=2)


def answers(fitted, embeddings, alone=None):
    """Return the recalled labels, or else the task model's, which by default says 0."""
    alone = torch.zeros(len(embeddings), dtype=torch.long) if alone is None else alone
    editor = editor_for(fitted.memory.labels, embeddings.shape[1])
    recalls = Activation(fitted, editor).recall(
        embeddings, alone, alone, torch.full_like(alone, -1)
    )
    return recalls.labels.where(recalls.traces != NO_TRACE, alone)
