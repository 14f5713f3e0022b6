import pytest

from fktke_flwr.texts.passages import find_boilerplate, in_groups, sentences, without_boilerplate
from tests.support import diagnoses

DISCLAIMER = " ".join(
    f"Clause {number} says that this message is confidential, and meant only for its addressee."
    for number in range(40)
)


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
