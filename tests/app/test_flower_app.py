"""The app under Flower's own command, with no launcher around it."""

import json
import shutil
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import fktke_flwr
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.processes.actors import Machine, federation_config
from fktke_flwr.processes.superlink import COMPONENTS, private_superlink, write_app
from fktke_flwr.runs.options import run_config_defaults
from fktke_flwr.runs.registry import METHODS
from tests.support import HOLDINGS, ROOT, TINY, TINY_SETTINGS, held_out


@pytest.fixture(scope="module")
def superlink(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORCE_COLOR", "1")  # As in a notebook.
        with private_superlink(tmp_path_factory.mktemp("log") / "flower.log") as link:
            yield link


@pytest.fixture(scope="module")
def watched(superlink, shared_federation, tmp_path_factory):
    """A run of two rounds on one actor, and the replies that its clients really sent."""
    out = tmp_path_factory.mktemp("watched")
    config = {"federation": str(shared_federation), "out": str(out), "continue_from": ""}
    config |= {**TINY_SETTINGS, "rounds": 2}
    app = write_app(superlink.scratch / "spied", config, COMPONENTS | {"clientapp": "spy:app"})
    shutil.copy(Path(__file__).with_name("spy.py"), app)
    one_actor = federation_config(Machine.detect(), clients=3, actors=1)
    superlink.wait(superlink.submit(app, config, one_actor), lambda: None)
    return out, [json.loads(path.read_text()) for path in out.glob("reply-*.json")]


def test_only_labels_and_confidences_leave_a_client(watched):
    _, replies = watched
    assert Counter(reply["type"] for reply in replies) == {"train": 6, "evaluate": 3}
    for reply in replies:
        arrays = [(array["dtype"], array["bytes"]) for array in reply["arrays"]]
        values = dict(reply["values"])
        assert values.pop("client") in HOLDINGS
        if reply["type"] == "train":
            # .npy arrays: a 128-byte header, then a byte for each label or confidence.
            sizes = [size - 128 for _, size in arrays]
            assert sizes in [[80, 80, centres, centres * 192] for centres in (0, 3, 6)]
            assert len(values.pop("probes")) == 32
            assert len(values.pop("fingerprint")) == 32
            assert values.pop("sparse") is False
        else:
            assert arrays == []
            assert values.pop("loss") == 0
        assert values == {"num_examples": 0, "code": 0, "message": "Success"}
    assert len({reply["values"].get("fingerprint") for reply in replies} - {None}) == 1


def test_bytes_are_those_of_the_real_messages(watched):
    out, replies = watched
    for name, scores in read_results(out)["clients"].items():
        own = [reply for reply in replies if reply["values"]["client"] == name]
        in_arrays = sum(array["bytes"] for reply in own for array in reply["arrays"])
        assert in_arrays < scores["bytes_up"] < in_arrays + 150 * len(own)


def test_each_round_covers_its_own_batch(watched):
    log = pyarrow.parquet.read_table(watched[0] / "broadcasts.parquet").to_pylist()
    for number, rows in [(1, range(80)), (2, range(80, 160))]:
        said = [(one["client"], one["row"]) for one in log if one["round"] == number]
        assert said == [(name, row) for name in HOLDINGS for row in rows]


def test_actors_and_rounds_change_no_prediction(watched, run):
    for name in HOLDINGS:
        one, two = (fktke_flwr.load(out / "clients" / name) for out in (watched[0], run))
        texts = held_out().texts
        np.testing.assert_array_equal(one.predict_proba(texts), two.predict_proba(texts))


@pytest.mark.soak
def test_flwr_run_in_the_project_runs_the_paper_on_two_nodes(
    superlink, shared_federation, tmp_path
):
    config = {"federation": str(shared_federation), "out": str(tmp_path), **TINY_SETTINGS}
    config["strategy"] = "fktke-paper"
    superlink.wait(superlink.submit(ROOT, config, "num-supernodes=2"), lambda: None)

    results = read_results(tmp_path)
    assert results["strategy"] == "fktke-paper"
    assert f"Report: {tmp_path / 'report.html'}" in Path(superlink.log.name).read_text()
    assert "has no use" not in (tmp_path / "progress.log").read_text()
    assert list(results["clients"]) == list(HOLDINGS)
    assert results["summary"]["edit_rate"] == 1
    assert results["summary"]["edit_success"] > 0.97
    assert results["summary"]["query_gain"] > 0.3
    log = pyarrow.parquet.read_table(tmp_path / "broadcasts.parquet")
    assert min(log["confidence"].to_pylist()) >= 1 / 4  # A softmax's largest share.


@pytest.mark.soak
def test_the_example_app_gives_the_classifiers_of_a_run(
    superlink, shared_federation, run, tmp_path
):
    app = shutil.copytree(ROOT / "examples/quickstart", tmp_path / "app")
    assert len((app / "quickstart.py").read_text().splitlines()) < 60
    config = {"federation": str(shared_federation), "out": str(tmp_path), "model": TINY}
    superlink.wait(superlink.submit(app, config, "num-supernodes=3"), lambda: None)
    for name in HOLDINGS:
        ours, theirs = (fktke_flwr.load(one / name) for one in (tmp_path, run / "clients"))
        np.testing.assert_array_equal(
            *(one.predict_proba(held_out().texts) for one in (ours, theirs))
        )
    assert "accuracy_after" in Path(superlink.log.name).read_text()


def test_the_project_declares_the_defaults_and_components_of_the_code():
    app = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    places = {"federation": "", "out": "runs/flwr", "continue_from": ""}
    assert app["config"] == places | run_config_defaults()
    for method in METHODS.values():
        assert {app["config"][key] for key in method.defaults | method.image_defaults} <= {"auto"}
    assert app["components"] == COMPONENTS


def test_flower_and_ray_are_told_to_stay_off_the_network(superlink):
    environment = superlink.environment
    assert environment["FLWR_TELEMETRY_ENABLED"] == environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert Path(environment["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}"
    assert not environment["HF_HOME"].startswith(environment["HOME"])
