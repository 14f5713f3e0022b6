"""Runs through Flower's own processes, by the command that users type."""

import signal
import subprocess
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

from fktke_flwr.evaluation.results import read_results
from tests.support import FKTKE, HOLDINGS, IMAGE_SETTINGS, TINY_OPTIONS, fktke


@pytest.fixture(scope="module")
def command(shared_federation, tmp_path_factory):
    out = tmp_path_factory.mktemp("launched")
    return out, ["run", str(shared_federation), "--out", str(out), *TINY_OPTIONS]


@pytest.fixture(scope="module")
def interrupted(command):
    """A run that got Ctrl-C once its first client was trained."""
    # A shell's background job ignores Ctrl-C, and would pass that on.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    launcher = psutil.Popen(
        [FKTKE, *command[1], "--set=actors=1"], stderr=subprocess.PIPE, text=True, preexec_fn=heed
    )
    first = next(line for line in launcher.stderr if "labelled" in line).split()[1]
    family = launcher.children(recursive=True)
    launcher.send_signal(signal.SIGINT)
    return SimpleNamespace(
        first=first, family=family, said=launcher.communicate()[1], code=launcher.returncode
    )


@pytest.fixture(scope="module")
def resumed(command, interrupted):
    return fktke(*command[1], "--set=actors=2")


def test_ctrl_c_leaves_no_process(interrupted):
    family = interrupted.family
    assert len(family) > 8
    assert "Traceback" not in interrupted.said
    assert interrupted.code == 130
    assert not [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_the_run_resumes_on_two_actors_to_the_result_of_the_in_process_driver(
    command, interrupted, resumed, run
):
    assert "resuming" in resumed.stderr
    assert f"{interrupted.first} training" not in resumed.stderr

    files = [f"clients/{n}/{part}.safetensors" for n in HOLDINGS for part in ("memory", "model")]
    for file in [*files, "broadcasts.parquet", "details.json"]:
        assert (command[0] / file).read_bytes() == (run / file).read_bytes(), file
    for name in HOLDINGS:
        in_flower, in_process = (read_results(out)["clients"][name] for out in (command[0], run))
        assert in_flower | {"seconds": 0} == in_process | {"seconds": 0}


def test_the_table_is_the_result_and_flowers_log_goes_to_a_file(command, resumed):
    out = command[0]
    assert f"{read_results(out)['summary']['accuracy_after']:.1%}" in resumed.stdout
    assert resumed.stdout.endswith(f"Report: {out / 'report.html'}\n")
    assert "east: labelled 160 public texts" in resumed.stderr
    assert "[ROUND 1]" not in resumed.stdout + resumed.stderr
    assert "[ROUND 1]" in (out / "flower.log").read_text()


@pytest.mark.soak
def test_one_start_of_flower_serves_a_comparison_and_names_what_failed(image_federation, tmp_path):
    settings = [f"--set={key}={value}" for key, value in (IMAGE_SETTINGS | {"actors": 1}).items()]
    strategies = "--strategies=fedavg:learning_rate=1e30,ridge"
    failed = fktke(
        "compare", image_federation, "--out", tmp_path, strategies, *settings, check=False
    )

    assert failed.returncode == 1
    assert "client east: training diverged" in failed.stderr
    assert failed.stderr.count("starting Flower") == 1
    assert [file.parent.name for file in tmp_path.glob("*/results.json")] == ["ridge"]
