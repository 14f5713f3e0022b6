"""`make deploy-local`, from start to end."""

import subprocess
from pathlib import Path

import psutil
import pytest

from fktke_flwr.evaluation.results import read_results
from tests.support import ROOT, TINY, needs


@pytest.mark.soak
@needs("nginx")
def test_make_deploy_local_equals_the_simulation_and_leaves_nothing_running(
    shared_federation, run, tmp_path
):
    options = f"--out={tmp_path} --federation={shared_federation} --simulation={run} --model={TINY}"
    command = ["make", "--old-file=install", "deploy-local", f"OPTIONS={options}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "each site's probabilities equal the simulation's" in done.stdout
    assert "Each site has the new labels" in done.stdout
    for name, scores in read_results(run)["clients"].items():
        shown = [scores[f"accuracy_{when}"] for when in ("before", "without_peers", "after")]
        figures = [name, *(f"{one:.1%}" for one in shown)]
        assert figures in [line.split()[:4] for line in done.stdout.splitlines()]
    caches = [
        (p.info["environ"] or {}).get("FKTKE_CACHE") for p in psutil.process_iter(["environ"])
    ]
    assert not [cache for cache in caches if cache and Path(cache).is_relative_to(tmp_path)]
