"""Grids, fresh splits, learning curves, and methods from outside."""

import json
import shutil
import sys
from importlib.metadata import EntryPoint, version

import numpy as np
import pandas
import pytest

import fktke_flwr
from fktke_flwr.data.examples import write_examples
from fktke_flwr.deployment.protocol import Terms
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.models.baselines.classifier import Classifier
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runs.registry import METHODS, require_deployable
from tests import support
from tests.support import HOLDINGS, LABELS, ROOT, TINY, TINY_OPTIONS, TINY_SETTINGS, call

QUICK = [*TINY_OPTIONS, "--set=prompt_tokens=0"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working folder with the example method in it."""
    shutil.copy(ROOT / "examples/trimmed.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("trimmed", None)


def test_a_method_in_one_file_is_compared_with_a_setting_of_its_own_varied(
    home, shared_federation, monkeypatch
):
    command = [
        "compare",
        shared_federation,
        "--out=runs/sweep",
        "--strategies=trimmed:MEAN,fktke,fedavg:rounds=2",
    ]
    command += ["--vary=trim_share=0,0.4", *QUICK]
    code, _, remarks = call(*command)
    assert (code, "redraw the training, on one split" in remarks) == (0, True)
    out = home / "runs/sweep"
    stored = [
        Classifier.load(out / "trimmed:MEAN:trim_share=0.4/clients" / n, Hardware())
        for n in HOLDINGS
    ]
    median = np.median([one.local.vector() for one in stored], axis=0)
    np.testing.assert_array_equal(stored[0].learnt.members[0].vector(), median)

    table = pandas.read_csv(out / "results.csv")
    assert list(table) == ["strategy", "trim_share", "seed", "client", "round", "metric", "value"]
    means = (
        table.query("metric == 'accuracy_after'").groupby(["strategy", "trim_share"]).value.mean()
    )
    results = read_results(out / "fktke")
    assert means["fktke"].tolist() == [pytest.approx(results["summary"]["accuracy_after"])] * 2
    assert results["versions"]["torch"] == version("torch")
    assert "Accuracy against trim_share" in (out / "report.html").read_text()

    monkeypatch.setenv("MPLBACKEND", "agg")
    assert "4 of 4 runs are done" in call(*command)[2]
    (home / "trimmed.py").write_text((home / "trimmed.py").read_text() + "# Changed.")
    assert "2 of 4 runs are done" in call(*command)[2]


def test_an_installed_method_goes_by_its_entry_point(home, shared_federation, monkeypatch):
    declared = [EntryPoint("trimmed-mean", "trimmed:MEAN", "fktke.methods")]
    monkeypatch.setattr("fktke_flwr.runs.plugins.entry_points", lambda group: declared)
    assert "trimmed-mean" in call("strategies")[1]
    call(
        "run",
        shared_federation,
        "--out=run",
        "--strategy=trimmed-mean",
        f"--set=backbone={TINY}",
        "--set=trim_share=0.1",
    )
    results = read_results(home / "run")
    assert (results["sends"], results["settings"]["trim_share"]) == ("weights", 0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--strategies=nowhere:MEAN"], "No module named 'nowhere'"),
        (["--strategies=trimmed:TrimmedMean"], "no fktke_flwr.methods.Method"),
        (["--strategies=trimmed.MEAN:trim_share=1"], "setting trim_share='1'"),
        (["--strategies=local", "--vary=mu=1,2"], "mu cannot be varied"),
        (["--strategies=local", "--vary=rounds=1,2"], "rounds cannot be varied"),
        (["--strategies=fedprox:mu=1", "--vary=mu=1,2"], "no fixed one"),
        (["--strategies=fedprox", "--vary=mu=1,x"], "setting mu='x'"),
        (["--strategies=local", "--vary=alpha=1,2"], "only on a table, with --partition dirichlet"),
        (["--strategies=local", "--partition=iid"], "only a labelled table"),
    ],
)
def test_bad_input_is_named_before_any_work(home, shared_federation, options, cause):
    assert cause in call("compare", shared_federation, "--out=out", *options, *TINY_OPTIONS)[0]
    assert not (home / "out").exists()


def test_a_site_imports_no_method_that_a_coordinator_names(home):
    terms = json.dumps({"version": 1, "settings": {"strategy": "trimmed:MEAN"}, "fingerprint": ""})
    with pytest.raises(FktkeError, match="sites run fktke"):
        Terms.from_json(terms, "the terms")
    with pytest.raises(FktkeError, match="sites run fktke"):
        require_deployable("trimmed:MEAN")
    assert "trimmed" not in sys.modules


@pytest.mark.soak
def test_each_seed_splits_a_table_anew(tmp_path):
    write_examples(table := tmp_path / "all.csv", support.diagnoses(LABELS, 0, 60))
    split = {"partition": "dirichlet", "clients": 2, "public_share": 0}
    with support.without_flower():
        found = fktke_flwr.compare(
            table,
            tmp_path / "out",
            ["local"],
            seeds=[0, 1],
            settings={"backbone": TINY},
            vary={"alpha": [0.1, 100]},
            split=split,
        )
    means = found.query("metric == 'accuracy_after'").groupby(["alpha", "seed"]).value.mean()
    assert means[100].min() > means[0.1].max()
    assert (
        len({path.read_text() for path in tmp_path.glob("out/federations/*/clients/client-00.csv")})
        == 4
    )
    page = (tmp_path / "out/report.html").read_text()
    assert ("redraw the split" in page, "2 seeds" in page, "different data" in page) == (
        True,
        True,
        False,
    )


@pytest.mark.soak
def test_scoring_each_round_gives_the_shorter_runs_and_changes_nothing(shared_federation, tmp_path):
    names = ["fktke", "fedavg", "perada", "fedboost", "fedmd"]
    assert all(METHODS[name].exchanges is None for name in names)
    settings = TINY_SETTINGS | {"prompt_tokens": 0, "rounds": 2}
    with support.without_flower():
        found = fktke_flwr.compare(
            shared_federation, tmp_path, names, settings=settings, vary={"score_every": [0, 1]}
        )
        shorter = fktke_flwr.compare(
            shared_federation, tmp_path / ".short", names[1:], settings=settings | {"rounds": 1}
        )

    def values(table, metrics):
        return (
            table[table.metric.isin(metrics)]
            .set_index(["strategy", "client", "metric"])
            .value.to_dict()
        )

    last = [
        values(
            found.query(f"round == 2 and score_every == {n}"),
            ["accuracy_after", "calibration_error", "bytes_down"],
        )
        for n in (0, 1)
    ]
    assert last[0] == last[1]
    first = values(found.query("round == 1"), ["accuracy_after"])
    assert len(first) == 3 * len(names)
    assert values(shorter, ["accuracy_after"]).items() <= first.items()
    assert "Accuracy against rounds" in (tmp_path / "report.html").read_text()
