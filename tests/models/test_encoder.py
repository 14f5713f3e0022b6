import pytest
import torch
from torch.nn.functional import normalize

from fktke_flwr.models import encoder as encoders
from fktke_flwr.models.encoder import Encoder
from tests.support import public_texts


def mean_cosine(embeddings):
    return (embeddings @ embeddings.T).mean().item()


def test_an_encoder_that_crowds_texts_together_is_spread_out(tiny):
    texts = public_texts()
    assert mean_cosine(normalize(tiny.features(texts))) > 0.7
    spread = Encoder.of(tiny, texts).cached_embeddings(texts)
    assert mean_cosine(spread) == pytest.approx(0.35, abs=0.05)


def test_an_encoder_that_spreads_texts_out_is_left_alone(tiny, monkeypatch):
    monkeypatch.setattr(encoders, "_MOST_MEAN_COSINE", 0.95)
    assert not Encoder.of(tiny, public_texts()).offset.any()


def test_a_single_public_text_keeps_a_unit_embedding(tiny):
    embedding = Encoder.of(tiny, ["cataract"]).cached_embeddings(["cataract"])
    torch.testing.assert_close(embedding.norm(), torch.tensor(1.0))
