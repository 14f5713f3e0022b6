"""Every baseline from end to end, on texts and on images."""

import shutil
from functools import partial

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import fktke_flwr
from fktke_flwr.data.images import encode
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.details import Details
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.runs.registry import METHODS
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import simulate_in_process
from tests import support
from tests.support import HOLDINGS, IMAGE_SETTINGS, TINY_OPTIONS, call, csv_rows, held_out

BASELINES = [name for name, method in METHODS.items() if not method.is_fktke]
# The same work under another name, after all the others have run and filled the cache.
REPEATED = {name: f"{name}:actors=0" for name in ("moon", "qkt", "fedboost-weighted", "local")}
ON_IMAGES = ["qkt", "moon", "pfnm", "clue-style", "perada", "selective-fd", "ridge", "pooled"]


@pytest.fixture(scope="module")
def texts(shared_federation, tmp_path_factory):
    out = tmp_path_factory.mktemp("texts")
    strategies = ",".join([*BASELINES, *REPEATED.values()])
    command = ["compare", shared_federation, "--out", out, "--strategies", strategies]
    command += [*TINY_OPTIONS, "--set=rounds=2"]
    code, table, remarks = call(*command)
    assert code == 0, code
    return out, command, table, remarks


@pytest.fixture(scope="module")
def images(image_federation, tmp_path_factory):
    """A comparison in which one strategy's clients fail, and another's server."""
    out = tmp_path_factory.mktemp("images")
    common = IMAGE_SETTINGS | {"rounds": 2, "epochs": 3}
    entries = {name: common | {"strategy": name} for name in ["local", "fedavg", *ON_IMAGES]}
    entries["fedavg"]["learning_rate"] = 1e30
    entries["broken server"] = common | {"strategy": "pfnm", "pfnm_variance": 1e-310}
    entries["some"] = common | {"strategy": "fedavg", "participation": 0.5, "rounds": 1}
    return out, compare(
        image_federation, out, entries, [0], print, partial(simulate_in_process, threads=1)
    )


def stored(out, strategy):
    return [
        (out / strategy / "clients" / n / "classifier.safetensors").read_bytes() for n in HOLDINGS
    ]


@pytest.mark.parametrize("strategy", BASELINES)
def test_each_baseline_leaves_the_classifier_that_it_was_scored_on(texts, strategy):
    results, test = read_results(texts[0] / strategy), held_out()
    assert (results["strategy"], list(results["clients"])) == (strategy, list(HOLDINGS))
    predictor = fktke_flwr.load(texts[0] / strategy / "clients" / "west")
    for key, memory in [("accuracy_before", False), ("accuracy_after", True)]:
        answers = predictor.predict(test.texts, memory=memory)
        assert results["clients"]["west"][key] == pytest.approx(
            np.mean(np.equal(answers, test.labels))
        )
    alone = read_results(texts[0] / "local")["summary"]["accuracy_after"]
    assert results["summary"]["accuracy_before"] == alone


@pytest.mark.parametrize(
    ("strategies", "least_gain"),
    [
        ("pooled fedavg fedprox moon pfnm perada-global prototypes ridge fedpft", 0.5),
        ("ensemble fedboost fedboost-weighted clue-style fedavg-finetune label-names", 0.25),
    ],
)
def test_a_client_gains_on_the_classes_that_it_lacked(texts, strategies, least_gain):
    for strategy in strategies.split():
        assert read_results(texts[0] / strategy)["summary"]["query_gain"] > least_gain, strategy


def test_bytes_and_rounds_are_those_of_the_method(texts):
    local, ensemble, fedavg = (
        read_results(texts[0] / name)["summary"] for name in ("local", "ensemble", "fedavg")
    )
    assert (local["bytes_up"], local["bytes_down"], local["rounds"]) == (0, 0, 0)
    head = 4 * 4 * 129
    for summary, rounds, down in [(ensemble, 1, 2), (fedavg, 2, 2)]:
        assert summary["rounds"] == rounds
        assert (summary["bytes_up"] // head, summary["bytes_down"] // head) == (rounds, down)


def test_the_order_of_the_strategies_changes_no_result(texts):
    for name, repeated in REPEATED.items():
        assert stored(texts[0], name) == stored(texts[0], repeated)


def test_probing_first_teaches_the_same_as_qkt(texts):
    assert stored(texts[0], "qkt-probe-first") == stored(texts[0], "qkt")


def test_the_table_has_a_row_for_each_and_a_second_call_runs_nothing(texts):
    out, command, table, _ = texts
    rows = {line.split()[0]: line for line in table.splitlines()[3:-1]}
    assert list(rows) == [*BASELINES, *REPEATED.values()]
    assert f"{read_results(out / 'ridge')['summary']['accuracy_after']:.1%}" in rows["ridge"]
    assert "Gram matrix" in rows["ridge"]
    _, again, remarks = call(*command)
    assert again == table
    assert f"{len(rows)} of {len(rows)} runs are done already" in remarks


def test_the_report_has_every_method_and_whom_qkt_learnt_from(texts):
    out, _, printed, _ = texts
    assert printed.splitlines()[-1] == f"Report: {out / 'report.html'}"
    page = (out / "report.html").read_text()
    assert all(f"<summary><bdi>{name}</bdi>" in page for name in BASELINES)
    teachers = {name: Details.read(out / name).clients["east"].teachers for name in ("kd", "ridge")}
    assert teachers == {"kd": {"north": 1, "west": 1}, "ridge": None}


def test_more_seeds_and_other_methods_settings_leave_finished_runs_alone(texts, shared_federation):
    planned, foreign = {}, {"qkt_lambda": 9, "prompt_tokens": 0, "screening": False}
    entries = {"ridge": {"strategy": "ridge", **foreign, **support.TINY_SETTINGS}}
    compare(
        shared_federation, texts[0], entries, [7, 0], print, lambda runs, *_: planned.update(runs)
    )
    assert {at: plan.settings.seed for at, plan in planned.items()} == {
        texts[0] / "ridge/seed-7": 7
    }


def test_a_setting_that_some_strategies_ignore_is_named_once(texts):
    warnings = [line for line in texts[3].splitlines() if "is ignored by" in line]
    encoder, rounds = sorted(line.partition("warning: ")[2] for line in warnings)
    assert encoder.startswith("the setting encoder is ignored by 'local', ")
    assert "'ensemble'" in rounds
    assert "'fedavg'" not in rounds


def test_a_strategy_that_fails_is_named_and_does_not_stop_the_rest(images):
    out, (results, failure) = images
    assert f"{out / 'fedavg'}:\nclient east: training diverged" in str(failure)
    assert f"{out / 'broken%20server'}:" in str(failure)
    assert list(results) == ["local", *ON_IMAGES, "some"]


@pytest.mark.parametrize("strategy", ON_IMAGES)
def test_images_run_from_end_to_end(images, strategy):
    pictures, labels = support.pictures(support.LABELS, 10, seed=11)
    answers = fktke_flwr.load(images[0] / strategy / "clients" / "east").predict(pictures)
    scores = read_results(images[0] / strategy)["clients"]["east"]
    assert scores["accuracy_before"] == 0.5
    assert scores["accuracy_after"] == np.mean(np.equal(answers, labels))
    assert strategy not in ("ridge", "pooled") or scores["accuracy_after"] > 0.9


def test_a_client_that_takes_no_part_sends_no_weights_and_still_gets_the_result(images):
    clients = read_results(images[0] / "some")["clients"].values()
    assert sorted(scores["bytes_up"] > 1000 for scores in clients) == [False, True, True]
    assert len({scores["accuracy_after"] for scores in clients}) == 1


def test_predict_reads_images_and_refuses_texts(images, tmp_path):
    pictures, labels = support.pictures(support.LABELS, 1, seed=5)
    for picture, label in zip(pictures, labels, strict=True):
        (tmp_path / f"a_{label}.png").write_bytes(encode(picture))
    client = images[0] / "pooled" / "clients" / "east"
    rows = csv_rows(call("predict", client, tmp_path)[1])
    assert [(row["text"], row["label"]) for row in rows] == [
        (f"a_{one}.png", one) for one in labels
    ]
    with pytest.raises(FktkeError, match="takes images"):
        fktke_flwr.load(client).predict(["words"])


@pytest.mark.soak
def test_a_model_folder_that_was_retrained_in_place_is_run_again(shared_federation, tmp_path):
    model = support.save_untrained("bert", tmp_path / "model")
    command = ["compare", shared_federation, "--out", tmp_path / "out", "--strategies=local"]
    command.append(f"--set=backbone={model}")
    call(*command)
    assert "done already" in call(*command)[2]
    weights = load_file(file := tmp_path / "model" / "model.safetensors")
    save_file({name: 2 * one for name, one in weights.items()}, file, {"format": "pt"})
    code, _, remarks = call(*command)
    assert (code, "done already" in remarks) == (0, False)


def test_a_run_is_repeated_once_the_methods_have_changed(shared_federation, tmp_path, monkeypatch):
    command = ["compare", shared_federation, "--out", tmp_path, "--strategies=local", *TINY_OPTIONS]
    call(*command)
    monkeypatch.setattr("fktke_flwr.runs.method.Method.code_version", "newer")
    assert call(*command)[0] == 0
    assert read_results(tmp_path / "local/earlier/1")["strategy"] == "local"


def test_somebody_elses_report_is_not_overwritten(shared_federation, run, tmp_path):
    shutil.copytree(run, tmp_path / "a run")
    (tmp_path / "report.html").write_text("<title>Annual report</title>")
    comparing = ["compare", shared_federation, "--out", tmp_path, "--strategies=local"]
    for command in (comparing, ["report", tmp_path]):
        assert "report.html is not fktke's" in call(*command)[0]
    assert (tmp_path / "report.html").read_text() == "<title>Annual report</title>"
