"""What an operator did stays done, and what was deleted is gone."""

import shutil

import pytest
import torch

import fktke_flwr
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.evaluation.details import Details
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.backbone import Backbone
from tests.support import LABELS, TINY_OPTIONS, call, diagnoses, held_out

CORRECTED = "Mrs Secret has a stiff upper lip"


@pytest.fixture
def out(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def east(out):
    return fktke_flwr.load(out / "clients" / "east")


def files_with(folder, content):
    return [file for file in folder.rglob("*") if file.is_file() and content in file.read_bytes()]


def test_a_run_into_the_same_folder_keeps_every_change(out, shared_federation):
    east(out).correct(CORRECTED, "birth")
    east(out).forget("north")
    east(out).vouch("west")
    east(out).delete_trace(deleted := east(out).traces(peer="west")[0].id)

    assert call("run", shared_federation, "--out", out, *TINY_OPTIONS)[0] == 0

    assert (out / "earlier" / "1").exists()
    assert east(out).predict([CORRECTED]) == ["birth"]
    standings = {name: one["standing"] for name, one in east(out).standings().items()}
    assert standings == {"north": "blocked", "west": "vouched for"}
    assert deleted not in [trace.id for trace in east(out).traces()]


def test_an_unrelated_federation_in_the_same_folder_inherits_no_correction(out, tmp_path):
    east(out).correct(CORRECTED, "birth")
    tables = {"east": ["accident", "birth"], "west": ["accident", "injury"]}
    clients = {name: diagnoses(labels, 200, 210) for name, labels in tables.items()}
    write_federation(tmp_path / "other", Examples([]), clients, None, ["accident", *LABELS])
    options = *TINY_OPTIONS, "--set=prompt_tokens=0"
    assert call("run", tmp_path / "other", "--out", out, *options)[0] == 0
    assert files_with(out / "clients", CORRECTED.encode()) == []


def test_a_baseline_may_not_replace_a_changed_memory(out, shared_federation):
    east(out).forget("north")
    code, _, _ = call("run", shared_federation, "--out", out, "--strategy=ridge", *TINY_OPTIONS)
    assert "holds an operator's changes, which ridge cannot keep" in code
    assert east(out).peers == ["west"]


def test_a_deleted_correction_is_in_no_file_not_even_of_an_earlier_run(out, shared_federation):
    trace = east(out).correct(CORRECTED, "birth")
    embedding = MemoryStore(out / "clients" / "east").read().changes.corrections.embeddings[-1]
    call("run", shared_federation, "--out", out, *TINY_OPTIONS)
    marks = CORRECTED.encode(), embedding.numpy().tobytes()
    assert [len(files_with(out, mark)) for mark in marks] == [2, 2]
    east(out).delete_trace(trace.id)
    assert [files_with(out, mark) for mark in marks] == [[], []]


def test_a_withdrawn_text_leaves_every_file_and_no_run_brings_it_back(out, shared_federation):
    (unrelated := out.with_name("other.txt")).write_text("Nobody has this text")
    heard = MemoryStore(out / "clients" / "east").read().heard
    texts = heard.claims.texts + held_out().texts
    quoted = [edit.source_text for edit in Details.read(out).clients["east"].edits]
    text = next(one for one in quoted if sum(one in other for other in texts) == 1)
    marks = text.encode(), heard.embeddings[texts.index(text)].numpy().tobytes()
    assert all(len(files_with(out, mark)) >= 3 for mark in marks)

    said = call("withdraw", out, "--text", text.upper())[1]
    assert said == "Erased 1 text. Memories changed: 3.\n"
    assert [files_with(out, mark) for mark in marks] == [[], []]
    call("run", shared_federation, "--out", out, *TINY_OPTIONS)
    assert [files_with(out, mark) for mark in marks] == [[], []]
    assert "holds such a text" in call("withdraw", out, "--text", text)[0]
    assert "all would be erased" in call("withdraw", out, "--all-but", unrelated)[0]


def test_a_correction_is_the_answer_even_if_its_prompt_fails(client, monkeypatch):
    predictor = fktke_flwr.load(client)
    [own] = predictor.predict([CORRECTED], memory=False)
    assert own != "birth"
    predictor.correct(CORRECTED, "birth")
    monkeypatch.setattr(Backbone, "run_prompted", lambda model, texts, *_: model.run(texts))
    assert predictor.predict([CORRECTED]) == ["birth"]


def test_forgetting_peers_is_the_same_as_never_having_heard_them(run, federation, tmp_path):
    for name in ("south", "centre"):
        shutil.copy(federation / "clients/west.csv", federation / "clients" / f"{name}.csv")
    with (federation / "clients" / "south.csv").open("a") as table:
        table.write("Twins,birth\n")
    call("run", federation, "--out", tmp_path, *TINY_OPTIONS)
    east(tmp_path).forget("south")
    east(tmp_path).forget("centre")
    assert east(tmp_path).traces() == east(run).traces()
    forgetful, innocent = (east(at).predict_proba(held_out().texts) for at in (tmp_path, run))
    torch.testing.assert_close(forgetful, innocent)


@pytest.mark.soak
def test_repeating_a_continued_run_undoes_nothing_that_was_taken_back(
    out, shared_federation, tmp_path
):
    east(out).forget("north")
    east(out).vouch("west")
    east(out).correct(CORRECTED, "birth")
    later = tmp_path / "later"
    command = ["run", shared_federation, "--out", later, "--continue-from", out, *TINY_OPTIONS]
    call(*command)
    call("forget", later / "clients" / "east", "--peer=north", "--no-block")
    call("vouch", later / "clients" / "east", "--peer=west", "--withdraw")
    call(*command)
    east(later).delete_trace(east(later).correct(CORRECTED, "eye").id)
    call(*command)
    assert [one["standing"] for one in east(later).standings().values()] == ["heard", "heard"]
    assert files_with(later, CORRECTED.encode()) == []


@pytest.mark.soak
def test_a_client_that_misses_a_continued_run_keeps_its_changes(out, federation, tmp_path):
    east(out).correct(CORRECTED, "birth")
    table = federation / "clients/east.csv"
    without = tmp_path / "without"
    again = tmp_path / "again"
    table.rename(tmp_path / "east.csv")
    call("run", federation, "--out", without, "--continue-from", out, *TINY_OPTIONS)
    (tmp_path / "east.csv").rename(table)
    call("run", federation, "--out", again, "--continue-from", without, *TINY_OPTIONS)
    assert east(again).predict([CORRECTED]) == ["birth"]
