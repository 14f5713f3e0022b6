from dataclasses import replace

import pytest
import torch

from fktke_flwr.memory.claims import Anchors
from fktke_flwr.memory.pooling import Regression
from fktke_flwr.memory.traces import consolidate
from tests.clusters import NAMES, TRUTH, points
from tests.memory.examples import misled, weigh

MEMORY = misled(1)
NEW, _ = points(range(len(NAMES)), 20, seed=7)


def evidence(memory, embeddings=NEW.embeddings, **limits):
    return weigh(embeddings, memory, Regression(memory, consolidate(memory), **limits).coefficients)


def test_with_every_text_as_a_landmark_nystrom_is_exact():
    everything = len(TRUTH) + len(MEMORY.anchors.items)
    found = evidence(MEMORY, most_exact=0, landmarks=everything)
    torch.testing.assert_close(found, evidence(MEMORY), atol=0.01, rtol=0)


def test_a_quarter_of_the_texts_name_the_same_labels():
    regression = Regression(MEMORY, consolidate(MEMORY), most_exact=0, landmarks=110)
    assert regression.coefficients.any(dim=1).sum() == 110
    found = weigh(NEW.embeddings, MEMORY, regression.coefficients)
    assert (found.argmax(dim=1) == evidence(MEMORY).argmax(dim=1)).float().mean() > 0.97


def test_a_correction_is_always_a_landmark():
    text = NEW.embeddings[9:10]
    corrected = MEMORY.corrected(Anchors.of("correction", ["odd"], [NAMES[3]], text))
    regression = Regression(corrected, consolidate(corrected), most_exact=0, landmarks=5)
    assert regression.coefficients[-1].any()


@pytest.mark.parametrize(
    ("limits", "gap"), [({}, 1e-4), ({"most_exact": 0, "landmarks": 440}, 0.01)]
)
def test_held_out_evidence_is_that_of_a_memory_without_the_fold(limits, gap):
    folds = torch.tensor([anchor.fold for anchor in MEMORY.anchors.items])
    rows = len(TRUTH) + torch.arange(len(folds))
    found = Regression(MEMORY, consolidate(MEMORY), **limits).held_out(rows, folds)
    lacking = replace(MEMORY, anchors=MEMORY.anchors.where(lambda anchor: anchor.fold != 2))
    expected = evidence(lacking, MEMORY.anchors.embeddings[folds == 2])
    torch.testing.assert_close(found[folds == 2], expected, atol=gap, rtol=0)
