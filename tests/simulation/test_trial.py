"""A trial says "worth it" only where peers would teach something, and the table can show it."""

import json
from dataclasses import replace

import numpy as np
import pytest

from fktke_flwr.data.examples import write_examples
from fktke_flwr.evaluation.trial import Answers, Outcome
from tests import support
from tests.support import LABELS, TINY_OPTIONS, call


def tried(table, folder, *options):
    write_examples(folder / "ours.csv", table)
    code, printed, _ = call("trial", folder / "ours.csv", "--out", folder, *TINY_OPTIONS, *options)
    assert not code, code
    return json.loads((folder / "trial.json").read_text()), printed


@pytest.mark.soak
def test_a_trial_states_its_gain_against_working_with_no_peers(tmp_path):
    table = support.diagnoses(LABELS, 0, 200)
    coded = replace(table, labels=[f"queue {LABELS.index(one)}" for one in table.labels])
    found, printed = tried(coded, tmp_path)
    assert found["verdict"] == "worth it"
    assert found["without_peers"] + 0.1 < min(found["federated_private"], found["pooled"])
    assert [(one["partners"], one["epsilon"]) for one in found["outcomes"]] == [
        (kind, epsilon) for kind in ("unlike you", "like you") for epsilon in (4, 8, None)
    ]
    gain = found["outcomes"][0]["all_classes"]
    assert gain["low"] < found["federated_private"] - found["without_peers"] < gain["high"]
    private = json.loads((tmp_path / "runs/federated_private/results.json").read_text())["summary"]
    assert private["epsilon_spent"] == pytest.approx(4)
    assert printed.splitlines()[-2] in (tmp_path / "report.html").read_text()


@pytest.mark.soak
def test_classes_of_three_rows_are_not_worth_it(tmp_path):
    texts = sorted(support.diagnoses(LABELS, 0, 45).texts)
    table = support.Examples(texts, [f"code {at // 3}" for at in range(len(texts))])
    assert tried(table, tmp_path, "--clients=2")[0]["verdict"] in ("hardly", "cannot tell")


@pytest.mark.parametrize(
    ("rows", "mended", "spoilt", "verdict"),
    [(2000, 0.1, 0, True), (2000, 0.01, 0.01, False), (40, 0.1, 0.05, None)],
)
def test_a_gain_counts_if_its_interval_clears_zero(rows, mended, spoilt, verdict):
    truths, share = np.arange(rows) % 2, np.arange(rows) / rows
    alone = np.where(share < 0.3, 1 - truths, truths)
    federated = np.where((share < mended) | (share >= 1 - spoilt), 1 - alone, alone)
    outcome = Outcome.of("unlike you", 4, truths, [Answers(alone, federated, truths == 0)])
    assert outcome.is_worth_it is verdict


def test_accuracy_that_is_bought_with_a_rare_class_is_not_worth_it():
    truths = (np.arange(2000) < 60).astype(int)
    alone = (np.arange(2000) < 200).astype(int)
    outcome = Outcome.of("like you", 4, truths, [Answers(alone, 0 * truths, truths == 0)])
    assert outcome.all_classes.low > 0.02
    assert outcome.is_worth_it is False
