import math

import pytest
import torch

from fktke_flwr.editing.editor import Editor
from fktke_flwr.memory.activation import Activation
from fktke_flwr.memory.anchors import Anchors
from fktke_flwr.memory.evidence import Regression, weigh
from fktke_flwr.memory.traces import consolidate
from fktke_flwr.models.head import label_codes
from tests.memory.examples import LABELS, WIDTH, blank, embed, told

EDITOR = Editor(label_codes(LABELS, 8, seed=0), text_width=WIDTH, word_width=8, prompt_tokens=2)
SAID = {
    "me": [(0, 0.1), (0, 0.1), (0, 0.1), (0, 0.9)],
    "ann": [(1, 0.5), (2, 0.9), (1, 0.6), (0, 0.2)],
    "bob": [(0, 0.1), (0, 0.1), (1, 0.6), (1, 0.3)],
}


def recall(memory, text, own_label=0):
    activation = Activation(memory, Regression(memory, consolidate(memory)).coefficients, EDITOR)
    return activation.recall(embed([text]), torch.tensor([own_label]))[0]


@pytest.mark.parametrize(
    ("weights", "source"), [((1, 0, 0), "t0"), ((0, 1, 0), "t1"), ((0, 0, 1), "t2")]
)
def test_each_term_of_equation_4_can_decide(weights, source):
    assert recall(told(blank("fktke-paper", weights), SAID), "t0").trace.text == source


@pytest.mark.parametrize("text", [f"t{number}" for number in range(10, 20)])
def test_the_paper_always_injects_the_trace_of_highest_potential(text):
    memory = told(blank("fktke-paper", (1.0, 0.5, 0.3)), SAID)

    def potential(trace):
        key = EDITOR.keys(embed([trace.text]), torch.tensor([LABELS.index(trace.label)]))
        cosine = torch.cosine_similarity(EDITOR.queries(embed([text])), key).item()
        return cosine + 0.5 * trace.strength + 0.3 * math.log(1 + trace.resonance)

    best = max((trace for _, trace in consolidate(memory)), key=potential)
    assert recall(memory, text, own_label=LABELS.index(best.label)).trace == best


def test_the_default_injects_only_to_change_the_answer():
    memory = told(blank(), SAID)
    assert recall(memory, "t1").trace.label == "blue"
    assert recall(memory, "t1", own_label=2).trace is None
    assert recall(memory, "t3").trace is None


def test_the_evidence_is_kernel_ridge_regression():
    memory = told(blank(), SAID)
    beliefs = torch.zeros(4, 3)
    for row, trace in consolidate(memory):
        beliefs[row, LABELS.index(trace.label)] = trace.belief
    known, new = memory.embeddings, embed(["t7", "t8"])
    system = torch.exp(3 * (known @ known.T - 1)) + 0.3 * torch.eye(4)
    expected = torch.exp(3 * (new @ known.T - 1)) @ system.inverse() @ beliefs
    torch.testing.assert_close(
        weigh(new, known, Regression(memory, consolidate(memory)).coefficients), expected
    )


@pytest.mark.parametrize("strategy", ["fktke", "fktke-paper"])
def test_the_latest_correction_beats_every_peer(strategy):
    memory = told(blank(strategy), SAID)
    for label in ("green", "blue"):
        memory = memory.corrected(Anchors.of("correction", ["t2"], [label], embed(["t2"])))
    trace = recall(memory, "t2").trace
    assert (trace.origin, trace.label) == ("correction", "blue")
    assert len(memory.anchors.items) == 1


def test_an_empty_memory_leaves_the_model_alone():
    alone = told(blank("fktke-paper"), SAID).forgetting("ann").forgetting("bob")
    assert recall(alone, "t0").trace is None


@pytest.mark.parametrize("strategy", ["fktke", "fktke-paper"])
def test_a_query_takes_only_its_own_classes_from_peers(strategy):
    memory = told(blank(strategy, query=("blue",)), SAID)
    borrowed = {trace.label for _, trace in consolidate(memory) if trace.peers}
    assert borrowed == ({"blue"} if strategy == "fktke" else {"blue", "green"})
    assert recall(memory, "t2").trace is None
    assert recall(memory, "t1").trace.label == "blue"
    recalls = [recall(memory, f"t{row}", own_label=1) for row in range(20)]
    assert {one.trace.label for one in recalls if one.trace} == {"blue"}


def test_a_claim_outside_the_query_still_outvotes_a_weak_one_inside_it():
    said = {"me": [(0, 0.1)], "ann": [(2, 0.4)], "bob": [(1, 0.9)]}
    memory = told(blank(query=("blue",)), said)
    assert recall(memory, "t0").trace is None
    assert recall(memory.forgetting("bob"), "t0").trace.label == "blue"
