"""Whole runs in this process."""

import shutil

import numpy as np
import pyarrow.parquet
import pytest

import fktke_flwr
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.simulation.in_process import run_in_process
from tests import support
from tests.support import HOLDINGS, LABELS, TINY_OPTIONS, TINY_SETTINGS, call, held_out

QUICK = TINY_SETTINGS | {"prompt_tokens": 0}


def test_every_client_learns_the_classes_that_it_lacked(run):
    results = read_results(run)
    assert results["strategy"] == "fktke"
    assert results["settings"]["backbone"] == support.TINY
    assert list(results["clients"]) == list(HOLDINGS)
    for scores in results["clients"].values():
        assert scores["accuracy_before"] <= 0.5
        assert scores["accuracy_after"] > 0.7
        assert scores["own_accuracy_after"] > 0.7
        assert scores["edit_success"] > 0.97
        assert scores["rounds"] == 1
        assert scores["accuracy_before"] < scores["accuracy_without_peers"] < 0.7
        # Each of two peers sends 160 claims, and six centres as confidences in 192 probes.
        assert 2 * 3 * 192 < scores["bytes_down"] < 2 * (2 * 160 + 6 * 193)


def test_the_scores_are_those_of_the_saved_classifier(run):
    test, predictor = held_out(), fktke_flwr.load(run / "clients" / "west")
    scores = read_results(run)["clients"]["west"]
    for key, memory in [("accuracy_before", False), ("accuracy_after", True)]:
        answers = predictor.predict(test.texts, memory=memory)
        assert scores[key] == pytest.approx(np.mean(np.array(answers) == test.labels))


def test_the_accuracy_without_peers_is_that_of_a_client_that_has_forgotten_them(run, client):
    east, test = fktke_flwr.load(client, prompts=False), held_out()
    for peer in east.peers:
        east.forget(peer)
    results = read_results(run)
    alone = [one["accuracy_without_peers"] for one in results["clients"].values()]
    assert alone[0] == pytest.approx(east.score(test.texts, test.labels))
    assert results["summary"]["accuracy_without_peers"] == pytest.approx(np.mean(alone))


def test_a_deleted_centre_is_gone_and_takes_its_weight_with_it(client):
    east, births = fktke_flwr.load(client, prompts=False), held_out().texts[::4]
    before = east.predict_proba(births)[:, 0].mean()
    centres = [one for one in east.traces(label="birth") if one.origin == "centre"]
    assert len(centres) == 3
    east.delete_trace(centres[0].id)
    assert [one for one in east.traces(label="birth") if one.origin == "centre"] == centres[1:]
    for one in centres[1:]:
        east.delete_trace(one.id)
    assert "birth" not in {one.label for one in MemoryStore(client).read().heard.centres.items}
    assert east.predict_proba(births)[:, 0].mean() != pytest.approx(before, abs=1e-3)


def test_a_withdrawn_text_leaves_every_file_of_a_run_and_stays_out(run, federation, tmp_path):
    earlier, text = shutil.copytree(run, tmp_path / "earlier"), support.public_texts()[0]

    def holding(folder):
        files = [path for path in folder.rglob("*") if path.is_file()]
        return [path for path in files if text.encode() in path.read_bytes()]

    assert len(holding(earlier)) >= 3
    assert "Erased 1 text. Memories changed: 3." in call("withdraw", earlier, "--text", text)[1]
    assert not holding(earlier)
    run_in_process(federation, tmp_path / "later", QUICK | {"scored_clients": 1}, earlier)
    assert not holding(tmp_path / "later")
    remembered = {one.text for one in fktke_flwr.load(tmp_path / "later/clients/east").traces()}
    assert set(support.public_texts()) - remembered == {text}


def test_without_probes_the_public_texts_teach_through_either_relay(federation, tmp_path):
    (federation / "clients" / "east.toml").write_text('relay = "sparse"')
    results = run_in_process(federation, tmp_path, QUICK | {"probe_centres": 0, "rounds": 2})
    assert not (tmp_path / "probes.parquet").exists()
    for name, scores in results["clients"].items():
        heard = MemoryStore(tmp_path / "clients" / name).read().heard
        assert not heard.centres.items
        assert sorted(heard.relay_standings) == (["north", "west"] if name == "east" else [])
        assert scores["accuracy_after"] > 0.7


def test_the_broadcast_log_backs_every_trace(run):
    log = pyarrow.parquet.read_table(run / "broadcasts.parquet")
    assert log.column_names == ["round", "client", "row", "label", "confidence"]
    assert len(log) == 3 * 160
    public = support.public_texts()
    said = {(r["client"], public[r["row"]], r["label"]): r["confidence"] for r in log.to_pylist()}
    assert all(0 <= confidence <= 1 for confidence in said.values())
    traces = fktke_flwr.load(run / "clients" / "east").traces(peer="west")
    traces = [one for one in traces if one.origin != "centre"]
    assert len(traces) > 40
    assert all(said["west", one.text, one.label] <= one.strength + 1e-6 for one in traces)


def test_no_private_text_is_in_any_file_of_the_run(run):
    stored = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
    assert support.public_texts()[0].encode() in stored
    harmless = "\n".join(support.public_texts())
    private = [text for text in support.own_examples("east").texts if text not in harmless]
    assert not [text for text in private if text.encode() in stored]


def test_a_failing_client_is_named_with_its_cause(federation, tmp_path):
    support.save_untrained("bert", tmp_path / "broken")
    (tmp_path / "broken" / "model.safetensors").write_bytes(b"not a model")
    (federation / "clients" / "north.toml").write_text(f'backbone = "{tmp_path / "broken"}"')
    code, _, _ = call("run", federation, "--out", tmp_path / "run", *TINY_OPTIONS)
    assert code.startswith(f"error: client north: cannot load the model {tmp_path / 'broken'}")
    assert not (tmp_path / "run" / "results.json").exists()


def test_a_later_run_continues_with_a_new_peer_texts_and_class(run, federation, tmp_path):
    earlier = shutil.copytree(run, tmp_path / "earlier")
    east = fktke_flwr.load(earlier / "clients" / "east")
    east.correct("Stiff upper lip", "birth")
    east.forget("north")
    (federation / "labels.txt").unlink()
    write_examples(
        federation / "clients" / "south.csv", support.diagnoses(["accident", "eye"], 160, 190)
    )
    public = support.diagnoses([*LABELS, "accident"], 190, 220).texts
    write_examples(federation / "public.csv", Examples(public))

    later = tmp_path / "later"
    run_in_process(federation, later, QUICK, earlier)

    east = fktke_flwr.load(later / "clients" / "east")
    assert east.labels == [*LABELS, "accident"]
    assert east.peers == ["south", "west"]
    assert set(support.public_texts()) <= {trace.text for trace in east.traces()}
    assert east.predict(["Stiff upper lip"]) == ["birth"]
    assert east.predict(support.diagnoses(["accident"], 0, 40).texts).count("accident") > 20


@pytest.mark.parametrize("strategy", ["fktke", "ridge"])
def test_test_rows_that_anybody_has_seen_change_no_score(federation, tmp_path, strategy):
    def scores(name):
        settings = TINY_SETTINGS | {"strategy": strategy, "prompt_tokens": 0}
        return run_in_process(federation, tmp_path / name, settings)["summary"] | {"seconds": 0}

    clean, test = scores("clean"), held_out()
    own, public = support.own_examples("west"), support.diagnoses(LABELS, 0, 5)
    seen = [f"{text.upper()}." for text in own.texts + public.texts]
    padded = Examples(test.texts + seen, test.labels + own.labels + public.labels)
    write_examples(federation / "test.csv", padded)
    assert scores("padded") == clean


def test_scoring_fewer_clients_changes_nothing_for_them(run, shared_federation, tmp_path):
    results = run_in_process(
        shared_federation, tmp_path, TINY_SETTINGS | {"scored_clients": 1}, threads=1
    )
    assert list(results["clients"]) == ["east"]
    ours, theirs = (one / "clients/east/memory.safetensors" for one in (tmp_path, run))
    assert ours.read_bytes() == theirs.read_bytes()
    assert "east" in fktke_flwr.report(tmp_path).read_text()
