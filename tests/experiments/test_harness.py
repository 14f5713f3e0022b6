"""Cells, their federations, and resuming."""

import shutil
from pkgutil import resolve_name

import pytest

from experiments.catalogue import EXPERIMENTS
from experiments.harness import cuts, measuring, running
from experiments.harness.cuts import Cut, Hub
from experiments.harness.measurements import Measurements
from experiments.harness.quick import shrunk
from experiments.harness.rendering import render
from experiments.harness.running import run_cells
from experiments.harness.tables import Cell, Table, cells_of
from experiments.harness.versions import code_version
from fktke_flwr import sources
from fktke_flwr.data.checks import check_tables
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.runs.options import resolve_settings
from fktke_flwr.settings import Settings
from tests.support import LABELS, TINY_SETTINGS, diagnoses, held_out

TABLES = [table for tables in EXPERIMENTS.values() for table in tables]
SMALL = Table(
    "small",
    "strategy",
    {"ours": {}, "theirs": {"strategy": "ridge"}},
    {"accuracy": {}, "bytes": {"show": "bytes"}},
    {"data": "trec", "clients": 2, **TINY_SETTINGS},
    seeds=(0, 1),
)


@pytest.fixture
def source(tmp_path):
    for name, train in [
        ("trec", diagnoses(LABELS, 100, 150)),
        ("sst2", diagnoses(["accident"], 0, 99)),
    ]:
        (tmp_path / "data" / name).mkdir(parents=True)
        write_examples(tmp_path / "data" / name / "train.csv", train)
        write_examples(tmp_path / "data" / name / "test.csv", held_out())
    return tmp_path / "data"


def surveyed(cut, folder, source):
    cut.write(folder, 0, source)
    return check_tables(folder, Settings())


@pytest.mark.parametrize("table", TABLES + list(map(shrunk, TABLES)), ids=lambda table: table.name)
def test_every_cell_has_valid_settings_and_a_known_data_set(table):
    for cell in cells_of([table]).values():
        resolve_settings(cell.run_settings)
        assert {cell.cut.data, cell.cut.public_from} <= {*cuts.DATA_SETS, cuts.DESKS, None}


@pytest.mark.parametrize(
    "table",
    [one for one in TABLES if not one.name.startswith("cifar")],
    ids=lambda one: one.name,
)
def test_each_quick_table_on_texts_runs_our_method(table):
    assert any("strategy" not in cell.settings for cell in cells_of([shrunk(table)]).values())


def test_a_cell_is_keyed_by_its_data_settings_and_seed_and_not_by_what_is_shown():
    same = [{}, {"strategy": "fktke", "clients": 10}, {"show": "bytes"}]
    assert len({Cell.of(choices, 0).key for choices in same}) == 1
    others = [({}, 0), ({}, 1), ({"clients": 5}, 0), ({"anchors": False}, 0), ({"rounds": 1}, 0)]
    assert len({Cell.of(*one).key for one in others}) == len(others)


@pytest.mark.parametrize(
    ("file", "added", "repeated"),
    [
        ("fktke_flwr/method/posterior.py", "x = 1", {"fktke"}),
        ("strategies/ridge.py", "x = 1", {"ridge"}),
        ("fktke_flwr/baselines/learner.py", "x = 1", {"ridge", "fedavg"}),
        ("fktke_flwr/texts/cleaning.py", "x = 1", {"fktke", "ridge", "fedavg"}),
        ("fktke_flwr/texts/cleaning.py", "# A remark.", set()),
        ("fktke_flwr/cli/run.py", "x = 1", set()),
    ],
)
def test_a_change_repeats_only_the_cells_that_depend_on_it(
    tmp_path, monkeypatch, file, added, repeated
):
    cells = {name: Cell.of({"strategy": name}, 0) for name in ("fktke", "ridge", "fedavg")}
    before = {name: code_version(cell) for name, cell in cells.items()}
    for package in ("fktke_flwr", "strategies", "experiments"):
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(sources.ROOT / package, tmp_path / package, ignore=skipped)
    with (tmp_path / file).open("a") as source:
        source.write(added)
    monkeypatch.setattr(sources, "ROOT", tmp_path)
    assert {name for name, cell in cells.items() if code_version(cell) != before[name]} == repeated


@pytest.mark.parametrize("part", measuring.PARTS)
def test_each_part_that_an_ablation_leaves_out_exists(part):
    resolve_name(f"fktke_flwr.method.{measuring.PARTS[part][0]}")


def test_a_smaller_or_foreign_public_set_leaves_the_clients_as_they_were(source, tmp_path):
    plain, small, foreign = (
        surveyed(Cut("trec", clients=2, test_rows=40, **change), tmp_path / str(at), source)
        for at, change in enumerate([{}, {"public_rows": 10}, {"public_from": "sst2"}])
    )
    assert plain.clients == small.clients == foreign.clients
    assert [plain.test.labels.count(label) for label in LABELS] == [10] * 4
    assert small.public.texts == plain.public.texts[:10]
    assert len(foreign.public) == len(plain.public)
    assert set(foreign.public.texts) <= set(diagnoses(["accident"], 0, 99).texts)


def test_a_data_set_by_name_loses_its_out_of_scope_rows(source, tmp_path, monkeypatch):
    train = diagnoses(LABELS, 100, 120)
    with_strays = Examples([*train.texts, "what time is it"], [*train.labels, "oos"])
    write_examples(source / "trec" / "train.csv", with_strays)
    monkeypatch.setitem(cuts.DATA_SETS, "named", Hub(str(source / "trec")))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    checked = surveyed(Cut("named", clients=2), tmp_path / "fed", None)
    assert (list(checked.labels), len(checked.test)) == (LABELS, len(held_out()))


def test_cells_resume_until_the_code_changes(source, run, tmp_path, monkeypatch):
    asked = []

    def fail_the_fourth(federation, out, entries, *_):
        asked.append(entries)
        if len(asked) == 4:
            raise FktkeError("one failed")
        out.mkdir(parents=True)
        return {"run": [read_results(run)]}, None

    def measure():
        run_cells(cells_of([SMALL]).values(), Measurements(path), tmp_path, source, print, 1)
        return len(asked)

    path = tmp_path / "small.jsonl"
    monkeypatch.setattr(measuring, "compare", fail_the_fourth)
    with pytest.raises(FktkeError, match="one failed"):
        measure()
    ours, _, note = render(SMALL, Measurements(path)).splitlines()[2:]
    assert ("± 0.0" in ours, note.endswith("Not measured: theirs.</sub>")) == (True, True)

    assert measure() == measure() == 5
    assert "Not measured" not in render(SMALL, Measurements(path))
    monkeypatch.setattr(running, "code_version", lambda cell: "changed")
    assert measure() == 9

    monkeypatch.setattr(running, "code_version", lambda cell: "newer")
    monkeypatch.setattr(running, "whole_version", iter(["before", "after"]).__next__)
    with pytest.raises(FktkeError, match="has changed during"):
        measure()
    assert {line["origin"]["code"] for line in Measurements(path).lines.values()} == {"changed"}


@pytest.mark.soak
def test_a_cell_is_a_real_run_or_a_real_audit(source, tmp_path):
    ran, audited = (
        Cell.of({**SMALL.common, "prompt_tokens": 0, **more}, 0)
        for more in ({}, {"measure": "audit"})
    )
    run_cells(
        [ran, audited], kept := Measurements(tmp_path / "x.jsonl"), tmp_path, source, print, 1
    )
    assert kept.figure(ran, "accuracy_after") > kept.figure(ran, "accuracy_before") + 0.1
    assert 0.5 < kept.figure(audited, "worst_auc") < 1


def test_other_data_has_another_version(source, tmp_path):
    same, other = (shutil.copytree(source, tmp_path / name) for name in ("same", "other"))
    write_examples(other / "trec" / "test.csv", diagnoses(LABELS, 0, 5))
    versions = [Cut("trec").data_version(folder) for folder in (source, same, other)]
    assert versions[0] == versions[1] != versions[2]
