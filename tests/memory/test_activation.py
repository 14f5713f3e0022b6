import math
from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from fktke_flwr.memory.activation import NO_TRACE, Activation, Recalls
from fktke_flwr.memory.fitting import fit
from fktke_flwr.texts.passages import Reading
from tests.memory.examples import (
    LABELS,
    WIDTH,
    blank,
    corrected,
    editor_for,
    embed,
    forgetting,
    told,
    traces,
)

EDITOR = editor_for(LABELS, WIDTH)
SAID = {
    "me": [(0, 0.1), (0, 0.1), (0, 0.1), (0, 0.9)],
    "ann": [(1, 0.5), (2, 0.9), (1, 0.6), (0, 0.2)],
    "bob": [(0, 0.1), (0, 0.1), (1, 0.6), (1, 0.3)],
}


def asking_for_blue(strategy="fktke"):
    names = embed(["t100", "t101", "t102"])
    return replace(blank(strategy, query=("blue",)), name_embeddings=names)


def recall(memory, text, own_label=0):
    activation = Activation(fit(memory), EDITOR)
    given = torch.tensor([[own_label], [own_label], activation.corrections_of([text], Reading())])
    [at] = activation.recall(embed([text]), *given).traces
    return None if at == NO_TRACE else activation.traces[at]


@pytest.mark.parametrize(
    ("weights", "source"), [((1, 0, 0), "t0"), ((0, 1, 0), "t1"), ((0, 0, 1), "t2")]
)
def test_each_term_of_equation_4_can_decide(weights, source):
    assert recall(told(blank("fktke-paper", weights), SAID), "t0").text == source


@pytest.mark.parametrize("text", [f"t{number}" for number in range(10, 20)])
def test_the_paper_always_injects_the_trace_of_highest_potential(text):
    memory = told(blank("fktke-paper", (1.0, 0.5, 0.3)), SAID)

    def potential(trace):
        key = EDITOR.keys(embed([trace.text]), torch.tensor([LABELS.index(trace.label)]))
        cosine = torch.cosine_similarity(EDITOR.search_vectors(embed([text])), key).item()
        return cosine + 0.5 * trace.strength + 0.3 * math.log(1 + trace.resonance)

    best = max(traces(memory), key=potential)
    assert recall(memory, text, own_label=LABELS.index(best.label)) == best


def test_the_default_injects_only_to_change_the_answer():
    memory = told(blank(), SAID)
    assert recall(memory, "t1").label == "blue"
    assert recall(memory, "t1", own_label=2) is None
    assert recall(memory, "t3") is None


@pytest.mark.parametrize("strategy", ["fktke", "fktke-paper"])
def test_the_latest_correction_beats_every_peer(strategy):
    memory = told(blank(strategy), SAID)
    for label in ("green", "blue"):
        memory = corrected(memory, "t2", label)
    trace = recall(memory, "t2")
    assert (trace.origin, trace.label) == ("correction", "blue")
    assert len(memory.changes.corrections.items) == 1


def test_an_empty_memory_leaves_the_model_alone():
    alone = forgetting(told(blank("fktke-paper"), SAID), "ann", "bob")
    assert recall(alone, "t0") is None


@pytest.mark.parametrize("strategy", ["fktke", "fktke-paper"])
def test_a_query_takes_only_its_own_classes_from_peers(strategy):
    memory = told(asking_for_blue(strategy), SAID)
    borrowed = {trace.label for trace in traces(memory) if trace.peers}
    assert borrowed == ({"blue"} if strategy == "fktke" else {"blue", "green"})
    assert recall(memory, "t2") is None
    assert recall(memory, "t1").label == "blue"
    recalls = [recall(memory, f"t{row}", own_label=1) for row in range(20)]
    assert {trace.label for trace in recalls if trace} == {"blue"}


def test_a_claim_outside_the_query_still_outvotes_a_weak_one_inside_it():
    said = {"me": [(0, 0.1)], "ann": [(2, 0.4)], "bob": [(1, 0.9)]}
    memory = told(asking_for_blue(), said)
    assert recall(memory, "t0") is None
    assert recall(forgetting(memory, "bob"), "t0").label == "blue"


@pytest.mark.parametrize("strategy", ["fktke", "fktke-paper"])
def test_recalling_never_waits_for_the_device(strategy):
    memory = told(blank(strategy), SAID)
    fitted = fit(corrected(memory, "t2", "blue"))
    # A tensor on this device has no values, so any look at one raises.
    activation = Activation(fitted, deepcopy(EDITOR).to("meta"))
    recalls = activation.recall(
        embed(["t1", "t2"]).to("meta"), *torch.tensor([[0, 1], [0, 1], [-1, 0]], device="meta")
    )
    assert [(one.device.type, len(one)) for one in recalls] == [("meta", 2)] * len(Recalls._fields)
