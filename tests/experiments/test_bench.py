"""The benchmark's verdicts, and the federations that it measures."""

import subprocess
import sys

import pytest

from experiments import derived
from experiments.bench.figures import Figure, KeptFigures
from experiments.harness.runs import Runs
from fktke_flwr.data.checks import check_tables
from fktke_flwr.settings import Settings
from tests.support import ROOT


@pytest.mark.parametrize(
    ("figure", "cells"),
    [
        (Figure("kB", 25, most=25), ["25.0", "at most 25", "met"]),
        (Figure("kB", 25.01, most=25), ["25.0", "at most 25", "**missed**"]),
        (Figure("%", 90.99, least=91), ["91.0", "at least 91", "**missed**"]),
        (Figure("times", 1200, least=200, digits=0), ["1,200", "at least 200", "met"]),
        (Figure("seconds", 27), ["27.0", "", ""]),
    ],
)
def test_rounding_meets_no_target(figure, cells):
    assert figure.cells()[1:4] == cells


def test_kept_figures_come_back_with_their_origin_and_a_newer_part_replaces_its_older(tmp_path):
    for commit, seconds in (("older", 9), ("newer", 7)):
        origin = {"commit": commit, "machine": "a laptop"}
        KeptFigures(tmp_path / "kept.json").add("demo", origin, [Figure("time", seconds, most=8)])
    assert KeptFigures(tmp_path / "kept.json").render(["demo", "scale"]).splitlines()[2:] == [
        "| time | 7.0 |  |",
        "",
        "<sub>Measured at newer, on a laptop. Not measured: `scale`.</sub>",
    ]


def examples_of(checked):
    return sorted(
        pair
        for table in checked.clients.values()
        for pair in zip(table.texts, table.labels, strict=True)
    )


def test_more_clients_share_the_same_examples(shared_federation, tmp_path):
    derived.dealt_anew(shared_federation, tmp_path / "more", clients=7)
    before, after = (check_tables(f, Settings()) for f in (shared_federation, tmp_path / "more"))
    assert len(after.clients) == 7
    assert examples_of(after) == examples_of(before)


def test_each_finer_class_stays_whole_at_one_client(shared_federation, tmp_path):
    derived.with_finer_classes(shared_federation, tmp_path / "more", times=3)
    before, after = (check_tables(f, Settings()) for f in (shared_federation, tmp_path / "more"))
    held = [label for table in after.clients.values() for label in set(table.labels)]
    assert len(held) == len(set(held)) == 3 * len(before.labels)
    assert sorted((text, label[:-2]) for text, label in examples_of(after)) == examples_of(before)


def test_runs_on_other_federations_share_no_figure(tmp_path):
    one, other = (Runs(tmp_path, tmp_path / name).folder for name in ("one", "other"))
    assert one != other


def test_a_larger_public_set_has_no_copies(shared_federation, tmp_path):
    derived.with_spliced_public_texts(shared_federation, tmp_path / "more", times=3)
    before, after = (check_tables(f, Settings()) for f in (shared_federation, tmp_path / "more"))
    assert len(set(after.public.texts)) == 3 * len(before.public)


@pytest.mark.soak
def test_the_gpus_tests_need_neither_flower_nor_ray_and_its_benchmark_no_ray():
    show = "print({'flwr', 'ray'} & set(sys.modules))"
    tests = "tests.conftest, tests.clients.test_devices, tests.editing.test_injection"
    code = f"import sys, {tests}; {show}; import experiments.bench.gpu; {show}"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert printed.split() == ["set()", "{'flwr'}"]
