"""What the commands say about the baselines and images, before Flower starts."""

import numpy as np
import pytest

from fktke_flwr.data.checks import check_tables
from fktke_flwr.settings import Settings
from tests import support
from tests.support import LABELS, TINY, call

CONTRACT = """fktke fktke-paper local pooled qkt qkt-light fedavg fedprox moon ensemble kd pfnm
clue-style perada fedboost fedmd fedct selective-fd prototypes ridge"""


def test_every_strategy_is_listed_and_documented():
    listed = {line.split()[0] for line in call("strategies")[1].splitlines()[2:]}
    assert listed >= set(CONTRACT.split())
    page = (support.ROOT / "docs/baselines.md").read_text()
    assert not [name for name in listed if f"`{name}`" not in page]


def test_split_takes_medmnists_own_test_part(tmp_path):
    arrays = {}
    for seed, (part, each) in enumerate([("train", 20), ("val", 1), ("test", 3)]):
        images, names = support.pictures(LABELS, each, seed)
        arrays |= {f"{part}_images": images, f"{part}_labels": [[LABELS.index(n)] for n in names]}
    np.savez(tmp_path / "path.npz", **arrays)
    options = ["--partition=pathological", "--clients=2", "--classes-per-client=2"]
    assert not call("split", tmp_path / "path.npz", "--out", tmp_path / "fed", *options)[0]
    checked = check_tables(tmp_path / "fed", Settings())
    assert (checked.errors, checked.warnings) == ([], [])
    assert (len(checked.public.images), len(checked.test.images)) == (24, 12)
    assert [len(set(one.labels)) for one in checked.clients.values()] == [2, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--strategies=qkt,fktke"], "fktke needs text"),
        (["--strategies=label-names"], "label-names needs text"),
        (["--strategies=qkt", f"--set=backbone={TINY}"], "the backbone is cnn or resnet18"),
        (["--strategies=fedavg", "--set=backbone=cnn,resnet18"], "fedavg needs the same backbone"),
        (["--strategies=local,magic"], "unknown strategy 'magic'"),
        (["--strategies=qkt:lambda=2"], "unknown setting 'lambda'"),
        (["--strategies=ridge:learning_rate=2"], "ridge has no use for learning_rate"),
        (["--strategies=fedavg:screening=false"], "fedavg has no use for screening"),
        (["--strategies=qkt,qkt:epochs=0"], "(in 'qkt:epochs=0')"),
        (["--strategies=qkt:seed=2"], "the same seeds"),
        (["--strategies=qkt", "--seeds=0-2"], "no whole number"),
        (["--strategies=,"], "at least one strategy"),
    ],
)
def test_a_comparison_that_cannot_run_stops_before_it_writes(
    image_federation, tmp_path, options, cause
):
    assert cause in call("compare", image_federation, "--out", tmp_path / "out", *options)[0]
    assert not (tmp_path / "out").exists()


def test_a_coordinator_refuses_a_method_that_runs_only_in_simulation(federation, tmp_path):
    files = ["--public", federation / "public.csv", "--labels", federation / "labels.txt"]
    options = ["--address=localhost:8443", "--set=strategy=fedavg"]
    code, _, _ = call("coordinator", "init", tmp_path / "hub", *files, *options)
    assert "fedavg runs only in simulation" in code
