"""Whole runs in which probes are all that the clients share."""

import json

import pyarrow.parquet
import pytest

import fktke_flwr
from fktke_flwr.data.examples import write_examples
from fktke_flwr.errors import FktkeError
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.vocabulary import probe_texts
from fktke_flwr.runs.plan import make_plan
from fktke_flwr.simulation.in_process import run_in_process
from tests import support
from tests.support import HOLDINGS, TINY, TINY_SETTINGS, call, held_out

QUICK = TINY_SETTINGS | {"prompt_tokens": 0}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    folder = support.write_small_federation(tmp_path_factory.mktemp("bare"))
    (folder / "public.csv").unlink()
    return folder


@pytest.fixture(scope="module")
def taught(bare, tmp_path_factory):
    out = tmp_path_factory.mktemp("taught")
    return out, run_in_process(bare, out, TINY_SETTINGS, threads=1)["summary"]


def test_clients_teach_each_other_through_real_prompts(taught):
    out, summary = taught
    assert summary["accuracy_after"] > 0.8 > summary["accuracy_label_names"]
    assert summary["macro_f1_after"] > summary["macro_f1_before"] + 0.3
    assert summary["edit_success"] > 0.97
    answers = fktke_flwr.load(out / "clients" / "east").explain(held_out().texts)
    borrowed = [one for one in answers if one.trace and one.label == "birth"]
    assert {(one.evidence.origin, one.evidence.peers) for one in borrowed} == {
        ("centre", ("west",))
    }


def test_the_log_holds_the_probes_which_anybody_can_make(taught):
    logged = pyarrow.parquet.read_table(taught[0] / "probes.parquet").to_pylist()
    probes = probe_texts(find_checkpoint(TINY))
    for name, labels in HOLDINGS.items():
        own = [row for row in logged if row["client"] == name]
        for centre in {(row["label"], row["centre"]) for row in own}:
            assert [row["text"] for row in own if (row["label"], row["centre"]) == centre] == probes
        assert {row["label"] for row in own} == set(labels)


def test_the_control_is_what_the_strategy_label_names_gives(bare, taught, tmp_path):
    control = run_in_process(bare, tmp_path, {"backbone": TINY, "strategy": "label-names"})
    assert control["summary"]["accuracy_after"] == taught[1]["accuracy_label_names"]


def test_several_rounds_give_the_answers_of_one(bare, taught, tmp_path):
    run_in_process(bare, tmp_path, QUICK | {"rounds": 3}, threads=1)
    once, thrice = (
        fktke_flwr.load(out / "clients/east", prompts=False) for out in (taught[0], tmp_path)
    )
    texts = held_out().texts
    assert thrice.predict_proba(texts).tolist() == once.predict_proba(texts).tolist()


def test_a_clients_own_ceiling_holds_and_it_still_learns(federation, tmp_path):
    (federation / "public.csv").unlink()
    (federation / "clients" / "east.toml").write_text("probe_centres = 0")
    (federation / "clients" / "north.toml").write_text("probe_centres = 1")
    results = run_in_process(federation, tmp_path / "run", QUICK, threads=1)
    logged = pyarrow.parquet.read_table(tmp_path / "run" / "probes.parquet")
    most = logged.group_by("client").aggregate([("centre", "max")]).to_pydict()
    assert dict(zip(most["client"], most["centre_max"], strict=True)) == {"north": 0, "west": 2}
    assert results["clients"]["east"]["accuracy_after"] > 0.7


@pytest.mark.parametrize("strategy", ["local", "pooled", "ridge", "prototypes"])
def test_a_baseline_that_reads_no_public_text_runs(bare, tmp_path, strategy):
    summary = run_in_process(bare, tmp_path, {"backbone": TINY, "strategy": strategy})["summary"]
    assert summary["accuracy_after"] > (0.4 if strategy == "local" else 0.6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strategy": "fedmd"}, "fedmd needs a public set"),
        ({"strategy": "fktke-paper"}, "fktke-paper needs a public set"),
        ({"probe_centres": 0}, "can teach only through probes"),
        ({"probe_centres": 4}, "setting probe_centres=4"),
        ({"rounds": 5000}, "rounds=5000 is more than the .* probes"),
    ],
)
def test_what_cannot_run_is_named_before_any_work(bare, settings, cause):
    with pytest.raises(FktkeError, match=cause):
        make_plan(bare, TINY_SETTINGS | settings)


def test_an_encoder_with_no_usable_vocabulary_is_refused(bare, tmp_path):
    encoder = support.save_untrained("bert", tmp_path)
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] = {
        w: at for w, at in tokenizer["model"]["vocab"].items() if at < 1300
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(FktkeError, match="whole words in its vocabulary, and probes need 20"):
        make_plan(bare, TINY_SETTINGS | {"encoder": encoder})


def test_split_makes_no_public_set_for_a_share_of_0(tmp_path):
    write_examples(table := tmp_path / "all.csv", held_out())
    call("split", table, "--out", tmp_path / "fed", "--partition=iid", "--public-share=0")
    assert sorted(path.name for path in (tmp_path / "fed").iterdir()) == ["clients", "labels.txt"]
