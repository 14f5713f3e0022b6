"""The tutorial and the guides, run as they are printed.

Starting `fktke` takes ten seconds, so by default the shell hands each call to this process, which
uses a tiny model and half the hospitals. `make soak` runs the real program.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

import fktke_flwr
from fktke_flwr.data import demo
from tests.deployment.sites import status
from tests.support import FKTKE, ROOT, TINY, call, csv_rows

HANDING_OVER = """
fktke() {
  printf '%s\\0' "$@" >> .request; echo >&$REQUESTS
  read -r code; cat .printed; return "$code"
}
"""
ENCODER, BACKBONE, NO_PROMPTS = (
    f"--set={one}" for one in (f"encoder={TINY}", f"backbone={TINY}", "prompt_tokens=0")
)
SMALLER = {
    "demo": [ENCODER, BACKBONE, NO_PROMPTS, "--set=scored_clients=1"],
    "run": [ENCODER, BACKBONE, NO_PROMPTS],
    "trial": [ENCODER, BACKBONE, "--clients=2"],
    "compare": [BACKBONE],
    "coordinator init": [ENCODER, NO_PROMPTS],
}
FIVE_HOSPITALS = partial(demo.write_demo_federation, hospitals=5)
EYE = "Diseases of the eye and adnexa"


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def follow(page, folder, is_quick):
    script = "".join(blocks(page, "bash"))
    if not is_quick:
        path = f"{Path(FKTKE).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(
            ["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, check=True
        )
        return
    ours, theirs = os.pipe()
    command = ["bash", "-ec", f"REQUESTS={theirs}{HANDING_OVER}{script}"]
    with (
        chdir(folder),
        mock.patch.object(demo, "write_demo_federation", FIVE_HOSPITALS),
        subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs]) as shell,
    ):
        os.close(theirs)
        with os.fdopen(ours) as requests:
            for _ in requests:
                words = Path(".request").read_text().split("\0")[:-1]
                Path(".request").unlink()
                more = SMALLER.get(words[0]) or SMALLER.get(" ".join(words[:2]), [])
                code, printed, _ = call(*words, *more)
                assert not code, (words, code)
                Path(".printed").write_text(printed, newline="")
                os.write(shell.stdin.fileno(), b"0\n")
    assert shell.returncode == 0


@pytest.fixture(scope="module", params=[True, pytest.param(False, marks=pytest.mark.soak)])
def is_quick(request):
    return request.param


@pytest.fixture(scope="module")
def tutorial(is_quick, tmp_path_factory):
    follow("tutorial.md", folder := tmp_path_factory.mktemp("tutorial"), is_quick)
    return folder


@pytest.fixture
def after(tutorial, is_quick, tmp_path, monkeypatch):
    """Return a function that follows a guide, in a copy of what the tutorial has left."""
    monkeypatch.chdir(shutil.copytree(tutorial, tmp_path / "guide"))
    return lambda page: follow(page, Path.cwd(), is_quick)


def rows(path):
    return csv_rows(Path(path).read_text())


def test_the_tutorial(tutorial):
    scores = json.loads((tutorial / "runs/demo/results.json").read_text())["summary"]
    assert scores["epsilon_spent"] == 4
    assert scores["accuracy_after"] > scores["accuracy_without_peers"] + 0.05
    assert any(row["peers"] for row in rows(tutorial / "reasons.csv"))
    before, now = (rows(tutorial / name)[2]["label"] for name in ("answers.csv", "changed.csv"))
    assert before != now == "Neoplasms"
    assert "hospital-01" not in fktke_flwr.load(tutorial / "classifier").peers
    assert (tutorial / "trial/report.html").exists()


def test_a_partner_joins_with_its_own_export(after):
    after("data.md")
    assert [row["Case"] for row in rows("filed.csv")] == ["007", "008", "009", "010"]
    assert {"Eyes", "Eye surgery"} <= {*fktke_flwr.load("runs/clinic/clients/clinic").labels}
    assert len(rows("suspects.csv")) == 20


def test_a_federations_first_year(after):
    after("deployment.md")
    north, south = (status(Path(name)) for name in ("north", "south"))
    assert {name: one["standing"] != "blocked" for name, one in north["peers"].items()} == {
        "east": False,
        "south": True,
        "west": True,
    }
    assert [(one["epsilon"], len(one["releases"])) for one in (north, south)] == [(4, 1), (4, 2)]
    assert south["records_sent"] > 500
    labels = fktke_flwr.load("north/store/current").labels
    assert {"Check-ups", EYE} <= {*labels}
    assert not [one for one in labels if "mastoid" in one]
    assert len(rows("sent.csv")) > 1000


def test_a_classifier_goes_to_production(after):
    after("production.md")
    assert list(rows("predicted.csv")[0])[:2] == ["input_label", "text"]
    reviewed = rows("review.csv")[0]["text"]
    assert fktke_flwr.load("exported").predict([reviewed]) == ["Neoplasms"]
    alone, in_python = blocks("production.md", "python")
    assert subprocess.check_output([sys.executable, "-c", alone], text=True).startswith("[")
    exec(in_python, names := {})
    assert names["answer"].label in names["hospital"].labels


def test_a_researcher_compares_methods(after):
    after("research.md")
    exec(blocks("research.md", "python")[0], names := {})
    assert names["by_seed"].ngroups == 4
    assert Path("sweep.png").stat().st_size
