import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.clients.memory_update import remarks_on
from fktke_flwr.editing.editor import Editor
from fktke_flwr.memory.activation import NO_TRACE, Activation
from fktke_flwr.memory.fitting import least_margin
from fktke_flwr.models.head import label_codes
from tests.clusters import NAMES, WIDTH, points
from tests.memory.examples import OWN, fitted, misled


def accuracy(memory, coefficients, classes):
    texts, truths = points(classes, 100, seed=7)
    editor = Editor(label_codes(NAMES, 8, 0), text_width=WIDTH, word_width=8, prompt_tokens=1)
    alone = OWN.scores(texts).argmax(dim=1)
    activation = Activation(memory, coefficients, editor)
    recalls = activation.recall(texts.embeddings, alone)
    answers = activation.labels[recalls.traces].where(recalls.traces != NO_TRACE, alone)
    assert torch.equal(recalls.probabilities.argmax(dim=1), answers)
    return (answers == truths).float().mean()


def test_a_harmful_memory_fires_less_says_so_and_still_teaches():
    free, restrained = fitted(misled(1)), fitted(misled(0.1))
    assert accuracy(*free, [0, 1]) < 0.85
    assert accuracy(*restrained, [0, 1]) > 0.9
    assert accuracy(*restrained, [8, 9]) > 0.4
    assert not list(remarks_on(free[0]))
    [remark] = remarks_on(restrained[0])
    assert "fires less" in remark
    assert restrained[0].harm_limit.loss <= 0.1 < free[0].harm_limit.loss


def test_the_restraint_goes_with_the_peer_that_caused_it():
    restrained, _ = fitted(misled(0.1))
    assert (
        restrained.harm_limit.margin
        > 0
        == fitted(restrained.forgetting("ann"))[0].harm_limit.margin
    )


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(-1, 1)), min_size=1, max_size=20),
    st.sampled_from([0, 0.1, 0.5]),
)
def test_the_margin_is_the_least_that_keeps_the_tolerance(examples, tolerance):
    def cost(margin):
        return sum(loss for lead, loss in examples if lead > margin) / len(examples)

    leads, losses = torch.tensor(examples).T
    found = least_margin(leads.float(), losses, tolerance)
    assert found.margin == next(margin for margin in range(6) if cost(margin) <= tolerance)
    assert (found.loss, found.unrestrained_loss) == pytest.approx((cost(found.margin), cost(0)))
