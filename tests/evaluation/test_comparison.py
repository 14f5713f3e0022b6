from fktke_flwr.evaluation.comparison import comparison_row


def test_a_row_gives_the_mean_and_spread_over_seeds():
    rest = {"macro_f1_after": 0.6}
    rest |= {"own_accuracy_after": None, "average_accuracy_after": 0.5, "query_gain": 0.25}
    rest |= {"forgetting": 0.0, "bytes_up": 1000, "bytes_down": 1500, "rounds": 3, "seconds": 2.0}
    runs = [
        {"summary": {"accuracy_after": share, **rest}, "sends": "weights"}
        for share in (0.7, 0.8, 0.9)
    ]
    assert comparison_row("name", runs) == [
        *("name", "80.0% ±10.0", "60.0% ±0.0", "-", "50.0% ±0.0", "25.0% ±0.0", "0.0% ±0.0"),
        *("2.5 kB", "3", "2 s", "0 s", "weights"),
    ]
