from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.clients.remembering import own_anchors, remarks_on
from fktke_flwr.data.examples import Examples
from fktke_flwr.editing.editor import Editor
from fktke_flwr.memory import evidence
from fktke_flwr.memory.activation import Activation
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.contents import Memory, Rule
from fktke_flwr.memory.settling import least_restraint, settle
from fktke_flwr.memory.traces import consolidate
from fktke_flwr.models.head import label_codes
from tests.clusters import NAMES, PUBLIC, TRUTH, WIDTH, client, points

OWN = client([0, 1], each=20)


def misled(tolerance):
    """A memory whose one peer calls class 0 class 5, and is right about all else."""
    texts = [f"own {row}" for row in range(len(OWN.labels))]
    anchors = own_anchors(Examples(texts, [NAMES[label] for label in OWN.labels]), NAMES, OWN)
    said = TRUTH.masked_fill(TRUTH == 0, 5)[:, None]
    claims = Claims(list(map(str, range(len(said)))), ["ann"], said, torch.ones(said.shape))
    blank = Memory.blank("me", "", Rule("fktke", 1, 1, 0, harm_tolerance=tolerance), NAMES, anchors)
    return blank.told(claims, PUBLIC.embeddings)


def accuracy(memory, coefficients, classes):
    texts, truths = points(classes, 100, seed=7)
    editor = Editor(label_codes(NAMES, 8, 0), text_width=WIDTH, word_width=8, prompt_tokens=1)
    alone = OWN.scores(texts).argmax(dim=1)
    recalls = Activation(memory, coefficients, editor).recall(texts.embeddings, alone)
    pairs = zip(recalls, alone.tolist(), strict=True)
    answers = torch.tensor(
        [NAMES.index(one.trace.label) if one.trace else own for one, own in pairs]
    )
    assert [int(one.probabilities.argmax()) for one in recalls] == answers.tolist()
    return (answers == truths).float().mean()


def test_a_harmful_memory_fires_less_says_so_and_still_teaches():
    free, restrained = settle(misled(1)), settle(misled(0.02))
    assert accuracy(*free, [0, 1]) < 0.85
    assert accuracy(*restrained, [0, 1]) > 0.93
    assert accuracy(*restrained, [8, 9]) > 0.4
    assert not list(remarks_on(free[0]))
    [remark] = remarks_on(restrained[0])
    assert "fires less" in remark
    assert restrained[0].restraint.loss <= 0.02 < free[0].restraint.loss


def test_the_restraint_goes_with_the_peer_that_caused_it():
    restrained, _ = settle(misled(0.02))
    assert (
        restrained.restraint.margin > 0 == settle(restrained.forgetting("ann"))[0].restraint.margin
    )


def test_held_out_evidence_is_that_of_a_memory_without_the_fold():
    memory = misled(1)
    folds = torch.tensor([anchor.fold for anchor in memory.anchors.items])
    rows = len(TRUTH) + torch.arange(len(folds))
    found = evidence.Regression(memory, consolidate(memory)).held_out(rows, folds)
    lacking = replace(memory, anchors=memory.anchors.where(lambda anchor: anchor.fold != 2))
    _, coefficients = settle(lacking)
    left_out = memory.anchors.embeddings[folds == 2]
    expected = evidence.weigh(left_out, evidence.all_embeddings(lacking), coefficients)
    assert torch.allclose(found[folds == 2], expected, atol=1e-4)


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(-1, 1)), min_size=1, max_size=20),
    st.sampled_from([0, 0.1, 0.5]),
)
def test_the_margin_is_the_least_that_keeps_the_tolerance(examples, tolerance):
    def cost(margin):
        return sum(loss for lead, loss in examples if lead > margin) / len(examples)

    leads, losses = torch.tensor(examples).T
    found = least_restraint(leads.float(), losses, tolerance)
    assert found.margin == next(margin for margin in range(6) if cost(margin) <= tolerance)
    assert (found.loss, found.unrestrained_loss) == pytest.approx((cost(found.margin), cost(0)))
