import json

import pytest

from fktke_flwr.errors import FktkeError
from fktke_flwr.runs import run_folder
from fktke_flwr.runs.plan import Plan, make_plan, read_plan
from tests.support import TINY_SETTINGS


def plan_of(federation, continue_from=None, **settings):
    return make_plan(federation, TINY_SETTINGS | settings, continue_from)[0]


@pytest.fixture
def begun(federation, tmp_path):
    out = tmp_path / "run"
    assert run_folder.begin(out, plan_of(federation)) is None
    (out / "clients").mkdir()
    (out / "clients" / "work").write_text("dear")
    return out


def test_an_unfinished_run_resumes_even_with_other_actors(federation, begun):
    assert "resuming" in run_folder.begin(begun, plan_of(federation, actors=1))
    assert (begun / "clients" / "work").exists()


@pytest.mark.parametrize("change", ["finished", "setting", "data"])
def test_any_other_run_is_moved_aside_whole(federation, begun, change):
    if change == "finished":
        (begun / "results.json").write_text("{}")
    if change == "data":
        with (federation / "clients" / "east.csv").open("a") as table:
            table.write("Sore eye,eye\n")
    assert "moved" in run_folder.begin(begun, plan_of(federation, seed=int(change == "setting")))
    assert (begun / "earlier" / "1" / "clients" / "work").read_text() == "dear"
    assert not (begun / "clients").exists()


def test_the_federations_own_folder_is_refused(federation):
    with pytest.raises(FktkeError, match="holds no run but has clients"):
        run_folder.begin(federation, plan_of(federation))
    assert (federation / "clients" / "east.csv").exists()


def test_only_a_finished_run_of_the_same_kind_can_be_continued(federation, begun):
    with pytest.raises(FktkeError, match="did not finish"):
        plan_of(federation, begun)
    (begun / "results.json").write_text("{}")
    with pytest.raises(FktkeError, match="ran with strategy=fktke;"):
        plan_of(federation, begun, strategy="fktke-paper")
    with pytest.raises(FktkeError, match="is the run to continue from"):
        run_folder.begin(begun, plan_of(federation, begun))


def test_a_newer_plan_is_refused(begun):
    (begun / "run.json").write_text(json.dumps({"version": 5}))
    with pytest.raises(FktkeError, match="newer format"):
        read_plan(begun, Plan)


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    with run_folder.locked(tmp_path), pytest.raises(FktkeError, match="another run is using"):
        run_folder.locked(tmp_path).__enter__()
    with run_folder.locked(tmp_path):
        assert (tmp_path / ".run.lock").exists()


def test_a_plan_of_format_1_is_read_and_resumed(federation, begun):
    content = json.loads((begun / "run.json").read_text())
    for key in [*plan_of(federation).settings.model_extra, "queries", "participation"]:
        del content["settings"][key]
    for spec in content["clients"].values():
        del spec["query"]
    del content["test_digest"]
    (begun / "run.json").write_text(json.dumps(content | {"version": 1}))
    assert "resuming" in run_folder.begin(begun, plan_of(federation))
