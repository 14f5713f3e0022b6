"""A client on each kind of device. A machine with a GPU needs neither Flower nor Ray for these."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fktke_flwr.clients.remembering import starting_memory
from fktke_flwr.clients.training import encode_client, prepare
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.predictors.loading import open_predictor
from tests.support import LABELS, diagnoses, held_out, make_context


def teach(context):
    """Train the client, and give it the memory of a peer that knows every label."""
    model = prepare(context)
    encoded = encode_client(context, model.backbone, model.encoder)
    truth = torch.tensor([[LABELS.index(label)] for label in diagnoses(LABELS, 0, 40).labels])
    claims = Claims.from_table(context.public, ["oracle"], truth, torch.ones(truth.shape))
    unscreened = MemoryConfig("fktke", 1, 1, 0)
    memory = replace(starting_memory(context, model, encoded), config=unscreened)
    heard = memory.heard.with_claims(claims, encoded.public.embeddings)
    MemoryStore(context.folder).write(memory.hearing(heard))


def agreement(labels, others):
    return np.mean(np.array(labels) == others)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fine_tuning_changes_the_backbone_but_not_the_encoder(federation, tmp_path, tiny, device):
    hardware = Hardware() if device == "cpu" else Hardware.detect("auto")
    context = make_context(
        tmp_path / "east", federation, "east", hardware=hardware, finetune_epochs=2
    )
    teach(context)
    answers = open_predictor(context.folder, hardware).predict(held_out().texts)
    assert agreement(answers, held_out().labels) > 0.75
    model = ClientModel.load(context.folder, Hardware())
    assert model.backbone.identity != tiny.identity == model.encoder.backbone.identity


@pytest.mark.gpu
def test_a_gpu_gives_the_answers_of_the_cpu(shared_federation, tmp_path):
    gpu = Hardware.detect("auto")
    teach(make_context(tmp_path, shared_federation, "east", hardware=gpu))
    texts = diagnoses(LABELS, 40, 290).texts
    here, there = (open_predictor(tmp_path, one).predict(texts) for one in (Hardware(), gpu))
    assert agreement(here, there) >= 0.995
