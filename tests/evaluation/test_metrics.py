import pytest

from fktke_flwr.evaluation.metrics import Outcome, score


def test_scores_match_a_count_by_hand():
    outcomes = [
        Outcome("a", before="a", after="a", confidence=0.9, recalled=None),
        Outcome("a", before="a", after="c", confidence=0.9, recalled="c"),
        Outcome("b", before="a", after="b", confidence=0.9, recalled="b"),
        Outcome("c", before="a", after="c", confidence=0.5, recalled="c"),
        Outcome("c", before="a", after="a", confidence=0.5, recalled="c"),
    ]
    outcomes = [one._replace(alone="b") for one in outcomes]
    assert score(outcomes, "aaaaabbbbbcccc") == pytest.approx(
        {
            "accuracy_before": 2 / 5,
            "accuracy_after": 3 / 5,
            "accuracy_label_names": None,
            "accuracy_without_peers": 1 / 5,
            "macro_f1_before": (4 / 7 + 0 + 0) / 3,
            "macro_f1_after": (1 / 2 + 1 + 1 / 2) / 3,
            "own_accuracy_before": 2 / 3,
            "own_accuracy_after": 2 / 3,
            "average_accuracy_before": (1 / 2 * 1 + 1 / 2 * 0 + 0) / 2,
            "average_accuracy_after": (1 / 2 * 1 / 2 + 1 / 2 * 1 + 1 / 2) / 2,
            "uniform_accuracy_before": 1 / 3,
            "uniform_accuracy_after": (1 / 2 + 1 + 1 / 2) / 3,
            "query_gain": 1 / 2,
            "forgetting": (1 / 2 + 0) / 2,
            "edit_rate": 4 / 5,
            "edit_success": 3 / 4,
            "calibration_error": 3 / 5 * (0.9 - 2 / 3),
        }
    )


def test_a_query_narrows_the_gain_and_the_average_to_its_classes():
    rows = [("a", "a"), ("b", "a"), ("c", "c"), ("d", "a")]
    outcomes = [Outcome(truth, "a", after, 1.0, None) for truth, after in rows]
    scores = score(outcomes, "a" * 15 + "b" * 5, query=["c"])
    assert scores["query_gain"] == 1
    assert scores["average_accuracy_after"] == (0.75 * 1 + 0.25 * 0 + 1) / 2


def test_an_unchanged_model_gains_and_forgets_nothing():
    scores = score([Outcome(truth, "a", "a", 1.0, None) for truth in "abc"], "aaaaabbbbb")
    assert scores["query_gain"] == scores["forgetting"] == 0


def test_what_cannot_be_measured_is_none():
    assert set(score([], "aaaaa").values()) == {None}
    scores = score([Outcome("a", "a", "a", 1.0, None)], "aa")
    assert scores["own_accuracy_after"] is scores["edit_success"] is None
