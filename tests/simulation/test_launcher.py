"""Runs through Flower's own processes, by the command that users type."""

import signal
import subprocess
from functools import partial

import psutil
import pytest

from fktke_flwr.evaluation.results import read_results
from fktke_flwr.files import CACHE_VARIABLE
from tests.support import FKTKE, HOLDINGS, IMAGE_SETTINGS, TINY_OPTIONS, fktke


def command(federation, out, actors):
    return ["run", str(federation), "--out", str(out), *TINY_OPTIONS, f"--set=actors={actors}"]


def assert_same_run(in_flower, in_process):
    files = [f"clients/{n}/{part}.safetensors" for n in HOLDINGS for part in ("memory", "model")]
    for file in [*files, "broadcasts.parquet", "details.json"]:
        assert (in_flower / file).read_bytes() == (in_process / file).read_bytes(), file
    for name in HOLDINGS:
        one, other = (read_results(out)["clients"][name] for out in (in_flower, in_process))
        assert one | {"seconds": 0} == other | {"seconds": 0}


def test_a_run_with_prompts_gives_the_result_of_the_in_process_driver(
    shared_federation, run, tmp_path
):
    done = fktke(*command(shared_federation, tmp_path, actors=1))
    assert_same_run(tmp_path, run)
    assert f"{read_results(tmp_path)['summary']['accuracy_after']:.1%}" in done.stdout
    assert done.stdout.endswith(f"Report: {tmp_path / 'report.html'}\n")
    assert "east: labelled 160 public texts" in done.stderr
    assert "[ROUND 1]" not in done.stdout + done.stderr
    assert "[ROUND 1]" in (tmp_path / "flower.log").read_text()


@pytest.mark.soak
def test_ctrl_c_leaves_no_process_and_the_run_resumes_on_two_actors(
    shared_federation, run, tmp_path, tmp_path_factory, monkeypatch
):
    # A cold cache, so that this run shares no work with the one that it is compared to.
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path_factory.mktemp("cold")))
    # A shell's background job ignores Ctrl-C, and would pass that on.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    words = [FKTKE, *command(shared_federation, tmp_path, actors=1)]
    launcher = psutil.Popen(words, stderr=subprocess.PIPE, text=True, preexec_fn=heed)
    first = next(line for line in launcher.stderr if "labelled" in line).split()[1]
    family = launcher.children(recursive=True)
    launcher.send_signal(signal.SIGINT)
    assert "Traceback" not in launcher.communicate()[1]
    assert (launcher.returncode, len(family) > 8) == (130, True)
    assert not [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    remarks = fktke(*command(shared_federation, tmp_path, actors=2)).stderr
    assert "resuming" in remarks
    assert f"{first} training" not in remarks
    assert_same_run(tmp_path, run)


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
