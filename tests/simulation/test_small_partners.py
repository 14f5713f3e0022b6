"""Descriptions, unlabelled texts and a named catch-all, and what is refused of them."""

import numpy as np
import pytest

import fktke_flwr
from fktke_flwr.clients.participant import Participant
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.labels import read_label_file
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.settings import DEFAULT_MODEL
from fktke_flwr.simulation.in_process import run_in_process
from tests.support import LABELS, TINY_OPTIONS, TINY_SETTINGS, call, diagnoses, make_context

QUICK = TINY_SETTINGS | {"prompt_tokens": 0, "scored_clients": 1}


def test_a_label_takes_several_texts_from_lines_or_from_rows(tmp_path):
    (tmp_path / "labels.txt").write_text("eye\tAbout sight\tA stye\nbirth\n")
    (tmp_path / "labels.csv").write_text("Label;Description\neye;About sight\nbirth;\neye;A stye\n")
    for name in ("labels.txt", "labels.csv"):
        assert read_label_file(tmp_path / name) == {"eye": "About sight\tA stye", "birth": ""}
    (tmp_path / "labels.txt").write_text("eye\tA stye\nbirth\tTwins\ta stye!\n")
    with pytest.raises(
        FktkeError, match="line 2 gives 'birth' the text 'a stye!', which 'eye' has"
    ):
        read_label_file(tmp_path / "labels.txt")


def test_public_examples_teach_a_client_with_no_peers(federation, tmp_path):
    def without_peers(name):
        return run_in_process(federation, tmp_path / name, QUICK, threads=1)["summary"][
            "accuracy_without_peers"
        ]

    (federation / "public.csv").unlink()
    plain = without_peers("plain")
    lines = ["\t".join([label, *diagnoses([label], 200, 205).texts]) for label in LABELS]
    (federation / "labels.txt").write_text("\n".join(lines))
    assert without_peers("described") > plain + 0.1


def test_unlabelled_texts_reach_the_memory_and_never_what_is_sent(federation, tmp_path):
    def sent(name):
        east = Participant(make_context(tmp_path / name, federation, "east", prompt_tokens=0))
        return east.broadcast().arrays, east.memory_of(
            Heard(east.model.encoder.cached_embeddings([]))
        )

    plain, _ = sent("plain")
    write_examples(federation / "clients/inbox.csv", Examples(diagnoses(LABELS, 200, 230).texts))
    (federation / "clients/east.toml").write_text('unlabelled = "inbox.csv"')
    arrays, memory = sent("with")
    np.testing.assert_equal(arrays, plain)
    MemoryStore(tmp_path).write(memory)
    assert len(MemoryStore(tmp_path).read().unlabelled) == 120


def test_a_named_catch_all_works_for_a_client_with_no_example_of_it(federation, tmp_path):
    (federation / "public.csv").unlink()
    (federation / "labels.txt").write_text("\n".join([*LABELS, "rest"]))
    run_in_process(
        federation,
        tmp_path / "run",
        QUICK | {"encoder": DEFAULT_MODEL, "catch_all": "Rest"},
        threads=1,
    )
    answers = fktke_flwr.load(tmp_path / "run/clients/east").predict(
        ["play some jazz", "sell my shares", "Cataract"]
    )
    assert answers == ["rest", "rest", "eye"]


@pytest.mark.parametrize(
    ("own", "setting", "cause"),
    [
        ('unlabelled = "../test.csv"', "seed=0", "holds the test table's texts"),
        ("", "catch_all=misc", "no label 'misc'"),
    ],
)
def test_bad_input_is_named_before_any_work(federation, own, setting, cause):
    (federation / "clients/east.toml").write_text(own)
    code, out, _ = call("check", federation, *TINY_OPTIONS, "--set", setting)
    assert code
    assert cause in out


def test_classes_that_differ_in_a_word_are_told_apart(tmp_path):
    things = ["my order", "the contract", "our lease", "the newsletter", "my trial", "the warranty"]
    things += ["my ticket", "the appointment", "our plan", "the transfer"]
    frames = {
        "renew": ["please renew {}", "I want to extend {}", "we decided to keep {}"],
        "end": [
            "please do not renew {}",
            "I do not want to extend {}",
            "we decided not to keep {}",
        ],
    }

    def table(some):
        rows = [(one.format(it), label) for it in some for label in frames for one in frames[label]]
        return Examples([text for text, _ in rows], [label for _, label in rows])

    own, test = table(things[:7]), table(things[7:])
    clients = {"east": own, "west": table(things[:3])}
    write_federation(tmp_path / "fed", Examples([]), clients, test, list(frames))
    settings = QUICK | {"encoder": DEFAULT_MODEL}
    found = run_in_process(tmp_path / "fed", tmp_path / "run", settings, threads=1)
    assert found["summary"]["accuracy_after"] > 0.95


@pytest.mark.parametrize("labels", [LABELS, ["cancer", "eye"], ["accident"]])
def test_unlabelled_texts_of_any_kind_do_no_harm(federation, tmp_path, labels):
    def accuracy(name):
        found = run_in_process(federation, tmp_path / name, QUICK, threads=1)
        return found["summary"]["accuracy_after"]

    (federation / "public.csv").unlink()
    plain = accuracy("plain")
    write_examples(federation / "clients/inbox.csv", Examples(diagnoses(labels, 160, 260).texts))
    (federation / "clients/east.toml").write_text('unlabelled = "inbox.csv"')
    assert accuracy("with") > plain - 0.025  # Two of the hundred test rows.
