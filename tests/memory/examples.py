"""Memories small enough to work out by hand."""

import torch
from torch.nn.functional import normalize

from fktke_flwr.clients.memory_update import own_anchors
from fktke_flwr.data.examples import Examples
from fktke_flwr.memory.claims import Anchors, Claims
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.fitting import refit
from fktke_flwr.memory.judging import screened
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.pooling import kernel_
from tests.clusters import NAMES, PUBLIC, TRUTH, client

LABELS = ["red", "green", "blue"]
WIDTH = 16
OWN = client([0, 1], each=20)


def embed(texts):
    """Give the text `tN` a fixed random direction."""
    generators = [torch.Generator().manual_seed(int(text[1:])) for text in texts]
    rows = [torch.randn(1, WIDTH, generator=generator) for generator in generators]
    return normalize(torch.cat([torch.empty(0, WIDTH), *rows]))


def blank(strategy="fktke", weights=(1.0, 1.0, 0.03), labels=LABELS, query=()):
    config = MemoryConfig(strategy, *weights, query)
    return Memory.blank("me", "model", config, labels, Anchors([], embed([])))


def told(memory, said, first=0):
    """Tell `memory` what each client said: {client: [(label index, confidence), ...]}."""
    table = torch.tensor(list(said.values())).transpose(0, 1)
    texts = [f"t{first + row}" for row in range(len(table))]
    claims = Claims.from_table(texts, list(said), table[..., 0].long(), table[..., 1].float())
    return memory.with_claims(claims, embed(texts))


def misled(tolerance):
    """A memory whose one peer calls class 0 class 5, and is right about all else."""
    texts = [f"own {row}" for row in range(len(OWN.labels))]
    anchors = own_anchors(Examples(texts, [NAMES[label] for label in OWN.labels]), NAMES, OWN)
    said = TRUTH.masked_fill(TRUTH == 0, 5)[:, None]
    claims = Claims.from_table(
        list(map(str, range(len(said)))), ["ann"], said, torch.ones(said.shape)
    )
    blank = Memory.blank(
        "me", "", MemoryConfig("fktke", 1, 1, 0, harm_tolerance=tolerance), NAMES, anchors
    )
    return blank.with_claims(claims, PUBLIC.embeddings)


def fitted(memory):
    return refit(screened(memory))


def weigh(embeddings, memory, coefficients):
    """Return the evidence for each label."""
    return kernel_(embeddings @ memory.all_embeddings().T, memory.config.sharpness) @ coefficients
