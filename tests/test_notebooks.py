"""The package as a notebook uses it: frames, scikit-learn, pickles and forks."""

import copy
import pickle
import subprocess
import sys

import datasets
import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import fktke_flwr
from fktke_flwr.errors import FktkeError
from tests import support
from tests.support import HOLDINGS, LABELS, TINY_SETTINGS, held_out, own_examples

TEXTS, TRUTHS = held_out().texts, held_out().labels


def frame(examples):
    return pandas.DataFrame(
        {"Text": examples.texts, "label": examples.labels, "patient": "Mrs Secret"}
    )


def test_tables_in_memory_give_the_run_of_their_folder(run, tmp_path):
    tables = {name: frame(own_examples(name)) for name in HOLDINGS}
    tables["north"] = datasets.Dataset.from_pandas(tables["north"]).class_encode_column("label")
    tables["west"] = tables["west"].to_dict("list")
    public = pandas.Series(support.public_texts())
    with support.without_flower():
        results = fktke_flwr.run(
            tables, tmp_path, public=public, test=frame(held_out()), settings=TINY_SETTINGS
        )
    for name in results["clients"]:
        ours, theirs = (fktke_flwr.load(one / "clients" / name) for one in (tmp_path, run))
        np.testing.assert_array_equal(ours.predict_proba(TEXTS), theirs.predict_proba(TEXTS))
    assert not any("Secret" in path.read_text() for path in tmp_path.rglob("*.csv"))


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"../a": {}}, "cannot name a client"),
        ({"a": ["text"]}, "is a list"),
        ({"a": {"body": ["x"]}}, "table of a: .* no column named 'text'"),
        ({"a": pandas.DataFrame({"text": ["x", pandas.NA], "label": 1})}, "'text' is empty"),
        (pandas.DataFrame(), "each client's table by its name"),
    ],
)
def test_a_bad_table_is_named(tmp_path, tables, cause):
    with pytest.raises(FktkeError, match=cause):
        fktke_flwr.run(tables, tmp_path, settings=TINY_SETTINGS)


def test_scikit_learn_takes_a_predictor_for_a_fitted_classifier(client):
    east, texts = fktke_flwr.load(client), pandas.Series(TEXTS, index=range(len(TEXTS), 0, -1))
    assert east.classes_.tolist() == LABELS
    assert east.predict(np.array(TEXTS)[:, None]) == east.predict(texts)
    accuracy = metrics.accuracy_score(TRUTHS, east.predict(TEXTS))
    assert (
        east.score(texts, np.array(TRUTHS))
        == metrics.get_scorer("accuracy")(east, texts, TRUTHS)
        == accuracy
    )
    assert metrics.get_scorer("roc_auc_ovr")(east, texts, TRUTHS) > 0.8
    shown = metrics.ConfusionMatrixDisplay.from_estimator(
        east, texts, TRUTHS, ax=Figure().subplots()
    )
    assert shown.confusion_matrix.trace() == round(accuracy * len(TEXTS))


def test_a_copy_opens_the_same_folder_in_the_same_way(client):
    east = fktke_flwr.load(client, prompts=False)
    copies = [pickle.loads(pickle.dumps(copy.copy(east))), copy.deepcopy(east)]
    east.correct(TEXTS[0], "eye")
    for one in copies:
        np.testing.assert_array_equal(one.predict_proba(TEXTS), east.predict_proba(TEXTS))
        assert not one._prompts


@pytest.mark.soak
def test_a_forked_child_answers(client):
    program = f"""
import multiprocessing, torch, fktke_flwr
torch.set_num_threads(2)
east = fktke_flwr.load({str(client)!r})
texts = ["Glaucoma of the left eye"] * 300
expected = east.predict(texts)
def child(_):
    return east.predict(texts)
with east._refreshing, multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(child, [0]) == [expected]
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)
