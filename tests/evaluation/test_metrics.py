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
    assert score(outcomes, "aaaaabbbbbcccc") == pytest.approx(
        {
            "accuracy_before": 2 / 5,
            "accuracy_after": 3 / 5,
            "own_accuracy_before": 2 / 3,
            "own_accuracy_after": 2 / 3,
            "query_gain": 1 / 2,
            "forgetting": (1 / 2 + 0) / 2,
            "edit_rate": 4 / 5,
            "edit_success": 3 / 4,
            "calibration_error": 3 / 5 * (0.9 - 2 / 3),
        }
    )


def test_what_cannot_be_measured_is_none():
    assert set(score([], "aaaaa").values()) == {None}
    scores = score([Outcome("a", "a", "a", 1.0, None)], "aa")
    assert scores["own_accuracy_after"] is scores["edit_success"] is None
