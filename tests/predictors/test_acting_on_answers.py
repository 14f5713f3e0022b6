"""When to ask a person, what a correction may change, and how mails are read."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict

import fktke_flwr
from fktke_flwr.clients.training import prepare
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.assessment import lowest_line
from fktke_flwr.settings import DEFAULT_MODEL
from fktke_flwr.simulation.in_process import run_in_process
from tests import support
from tests.support import LABELS, call, copy_client, csv_rows, diagnoses, held_out

CHATTY = "We spent the week by the sea, and it rained on most days. " * 6 + "Is it a cataract?"
STRANGERS = ["play some jazz", "what time is it in Tokyo", "recipe for pancakes", "sell my shares"]
FRESH = diagnoses(LABELS, 180, 240)


@pytest.fixture(scope="module")
def private_run(tmp_path_factory):
    """The default model at ε = 4, with no public set."""
    folder = support.write_small_federation(tmp_path_factory.mktemp("fed"))
    (folder / "public.csv").unlink()
    settings = {"encoder": DEFAULT_MODEL, "prompt_tokens": 0, "epsilon": 4, "scored_clients": 1}
    run_in_process(folder, out := folder / "run", settings, threads=1)
    return out


@pytest.fixture
def east(private_run, tmp_path):
    return fktke_flwr.load(copy_client(private_run, "east", tmp_path))


def test_abstaining_rejects_strangers_and_about_the_share_of_ordinary_texts(east):
    assert east.predict(STRANGERS, abstain=0.05) == [None] * len(STRANGERS)
    own = diagnoses(support.HOLDINGS["east"], 180, 240).texts
    assert 0.05 < np.mean([one is None for one in east.predict(own, abstain=0.2)]) < 0.4
    assert max(one.confidence for one in east.explain(STRANGERS)) < 0.5


def test_the_command_and_python_draw_the_same_line(east, tmp_path):
    write_examples(table := tmp_path / "fresh.csv", FRESH)
    found = json.loads(
        call("evaluate", tmp_path / "east", table, "--target-accuracy", 0.95, "--format", "json")[1]
    )
    answers = east.predict(FRESH.texts, min_confidence=found["min_confidence"])
    printed = csv_rows(
        call("predict", tmp_path / "east", table, "--min-confidence", found["min_confidence"])[1]
    )
    assert [row["label"] or None for row in printed] == answers
    hits = [one == true for one, true in zip(answers, FRESH.labels, strict=True) if one]
    assert [found["coverage"], found["accuracy_answered"]] == pytest.approx(
        [len(hits) / len(answers), np.mean(hits)]
    )
    assert found["accuracy_answered"] > 0.95
    assert (
        "cannot be reached"
        in call("evaluate", tmp_path / "east", table, "--target-accuracy", 0.999)[1]
    )
    with pytest.raises(FktkeError, match="from 0 to 1"):
        east.predict(["a"], min_confidence=90)


def test_a_line_has_a_margin_for_the_tables_size():
    answers = [(0.9, True)] * 96 + [(0.9, False)] * 4
    assert (lowest_line(answers, 0.95), lowest_line(answers * 20, 0.95)) == (None, 0.9)


def test_a_corrected_text_always_gets_its_label(east):
    east.correct_all([CHATTY, "play some jazz", "👍"], ["birth", "injury", "cancer"])
    again = [CHATTY, "<p>Play some jazz!</p>", "👍"]
    assert east.predict(again, abstain=0.5, min_confidence=0.99) == ["birth", "injury", "cancer"]
    assert east.predict(["please play some jazz music"]) == ["injury"]


def test_a_correction_overturns_no_text_that_the_examples_clearly_label(east):
    alike = ["Malignant neoplasm of the lung", "Malignant neoplasm of left lung"]
    east.correct("No malignant neoplasm of the lung", "injury")
    assert east.predict(["No malignant neoplasm of the lung", *alike]) == [
        "injury",
        "cancer",
        "cancer",
    ]


def test_a_text_that_the_model_cannot_read_binds_only_itself(east):
    before = east.predict_proba(others := ["👎", "😡", "สวัสดี"])
    east.correct_all(["👍", "🎉"], ["birth", "injury"])
    assert east.predict(["👍", "🎉"]) == ["birth", "injury"]
    np.testing.assert_allclose(east.predict_proba(others), before, atol=1e-6)


def test_markup_and_quotations_change_no_answer(east):
    texts = held_out().texts[:20]
    quoted = "\n\nOn Friday, Ann wrote:\n> Malignant neoplasm of the lung"
    for mails in (
        [f"<html><body><p>{one}</p></body></html>" for one in texts],
        [one + quoted for one in texts],
    ):
        np.testing.assert_allclose(east.predict_proba(mails), east.predict_proba(texts), atol=1e-5)


def test_wrong_labels_in_the_clients_own_table_come_first(tmp_path):
    folder, own = support.write_small_federation(tmp_path / "fed"), support.own_examples("east")
    labels = [
        {"cancer": "eye", "eye": "cancer"}[one] if at in (3, 20, 41) else one
        for at, one in enumerate(own.labels)
    ]
    write_examples(table := folder / "clients/east.csv", Examples(own.texts, labels))
    (folder / "public.csv").unlink()
    run_in_process(folder, tmp_path / "run", {"prompt_tokens": 0, "scored_clients": 1}, threads=1)
    rows = csv_rows(
        call("review", tmp_path / "run/clients/east", table, "--wrong-labels", "--top", 4)[1]
    )
    assert list(rows[0]) == ["row", "text", "label", "suggested_label", "correct_label"]
    assert {(str(at + 2), own.labels[at]) for at in (3, 20, 41)} <= {
        (row["row"], row["suggested_label"]) for row in rows
    }


def test_an_editor_that_cannot_steer_is_not_used(shared_federation, tmp_path, monkeypatch):
    monkeypatch.setattr("fktke_flwr.editing.training.EditorTrainer.fit_to_head", lambda *_: 0.9)
    context = support.make_context(
        tmp_path, shared_federation, "east", progress=(said := []).append
    )
    assert not prepare(context).steers
    assert "answers with the memory's label" in said[-1]


def test_scikit_learn_takes_a_predictor_for_a_frozen_classifier(east):
    test = held_out()
    assert clone(east) is east
    assert cross_val_predict(east, test.texts, test.labels, cv=2).tolist() == east.predict(
        test.texts
    )


def test_predicting_needs_neither_flower_nor_ray_nor_what_windows_lacks(client):
    program = """
import os, sys, torch, transformers, filelock, joblib
from transformers import AutoModel, AutoTokenizer, BertModel
del os.register_at_fork, os.getuid, os.fchmod
sys.modules.update(fcntl=None, flwr=None, ray=None)
import fktke_flwr, fktke_flwr.cli
client = fktke_flwr.load(sys.argv[1])
print(client.predict(["Cataract"]))
try:
    client.correct("Cataract", "eye")
except fktke_flwr.FktkeError as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", program, client], capture_output=True, text=True, env=os.environ
    )
    assert "['eye']" in done.stdout, done.stderr
    assert "WSL" in done.stdout
