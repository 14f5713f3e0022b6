from itertools import chain

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fktke_flwr
from fktke_flwr.data.passages import find_boilerplate, in_groups, sentences, without_boilerplate
from fktke_flwr.models.tokens import Reading, Windows
from tests.support import diagnoses, held_out

DISCLAIMER = " ".join(
    f"Clause {number} says that this message is confidential, and meant only for its addressee."
    for number in range(40)
)


@given(st.integers(1, 300), st.integers(3, 40), st.sampled_from([0, 3, 25, 100]))
def test_windows_hold_every_token_up_to_the_cut_once(count, size, max_tokens):
    words = list(range(count))
    windows = Windows(size, 1, 1).of([-1, *words, -2], max_tokens)
    assert all(len(one) <= size and (one[0], one[-1]) == (-1, -2) for one in windows)
    assert (
        list(chain(*(one[1:-1] for one in windows)))
        == words[: max_tokens - 2 if max_tokens else None]
    )
    assert max(map(len, windows)) - min(map(len, windows)) <= 1


def test_the_end_of_a_long_text_counts_unless_it_is_cut(tiny):
    texts = [f"{DISCLAIMER} {end}" for end in ("Cataract", "Broken wrist")]
    assert not torch.allclose(*tiny.features(texts), atol=1e-4)
    assert torch.allclose(*tiny.with_reading(Reading(256)).features(texts), atol=1e-6)


def test_a_long_text_changes_nothing_for_the_others_in_its_batch(tiny):
    together = tiny.features(["Cataract", DISCLAIMER, "Broken wrist"])
    assert torch.allclose(together[::2], tiny.features(["Cataract", "Broken wrist"]), atol=1e-5)


def test_a_question_behind_an_unknown_disclaimer_gets_its_own_answer(run):
    predictor, texts = fktke_flwr.load(run / "clients" / "east"), held_out().texts[:20]
    behind = predictor.predict([f"{DISCLAIMER} {text}" for text in texts])
    assert sum(a == b for a, b in zip(behind, predictor.predict(texts), strict=True)) >= 17


def test_boilerplate_is_what_many_texts_share_whatever_their_label():
    own = diagnoses(["eye", "injury"], 0, 10)
    pairs = zip(own.texts, own.labels, strict=True)
    texts = [f"{DISCLAIMER}\nFiled under {label}.\n{text}" for text, label in pairs]
    keys = find_boilerplate(texts, own.labels)
    assert without_boilerplate(texts[0], keys) == f"Filed under eye. {own.texts[0]}"
    assert without_boilerplate(DISCLAIMER, keys) == DISCLAIMER
    assert not find_boilerplate(texts[:7], own.labels[:7])


@pytest.mark.parametrize("text", ["word " * 5000, "x" * 50_000, "\u597d\u3002" * 1000])
def test_no_sentence_runs_on_and_nothing_is_lost(text):
    assert max(map(len, sentences(text))) <= 400
    assert "".join(sentences(text)).replace(" ", "") == text.replace(" ", "")


def test_long_texts_come_in_smaller_groups():
    assert list(in_groups([1, 1, 1, 1_500_000, 600_000, 1], int, 3)) == [
        [1, 1, 1],
        [1_500_000, 600_000],
        [1],
    ]
