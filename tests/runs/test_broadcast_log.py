from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest

from fktke_flwr.runs.broadcast_log import BroadcastLog
from strategies.messages import Broadcast, Exchange


def test_a_resumed_log_keeps_all_that_was_said_once_and_gives_the_latest(tmp_path):
    old, new = (Broadcast.encode(np.array([0, at]), np.array([0.2, 1]), 2) for at in (0, 1))
    BroadcastLog(tmp_path, Exchange(1, 2, 2, ""), ["x", "y"]).add(
        1, {"same": old, "changed": old}, []
    )
    log = BroadcastLog(tmp_path, Exchange(1, 2, 2, ""), ["x", "y"])
    log.resume()
    log.add(1, {"same": old, "changed": new}, [])
    assert len(pyarrow.parquet.read_table(tmp_path / "broadcasts.parquet")) == 3 * 2
    latest = {name: one.labels.tolist() for name, one in log.broadcasts(1).items()}
    assert latest == {"same": [0, 0], "changed": [0, 1]}


@pytest.mark.parametrize("public_size", [0, 2])
def test_claims_on_probes_are_logged_by_centre_and_read_back(tmp_path, public_size):
    def opened():
        return BroadcastLog(tmp_path, Exchange(2, public_size, 2, "", 2), ["x", "y"], list("ab"))

    def said(*confidences):
        on_texts = Broadcast.encode(*np.ones((2, public_size // 2)), 2)
        centres = Broadcast.encode(np.ones(len(confidences)), np.array(confidences), 2)
        return replace(on_texts, on_probes=centres)

    log, latest = opened(), said([0.2, 0.4], [0.6, 0])
    log.add(2, {"ann": said([1, 1])}, [])
    log.add(2, {"ann": latest}, [])
    table = pyarrow.parquet.read_table(tmp_path / "probes.parquet")
    assert table.column_names == ["round", "client", "text", "centre", "label", "confidence"]
    assert [tuple(row.values())[2:] for row in table[2:].to_pylist()] == [
        ("a", 0, "y", 0.2),
        ("a", 1, "y", 0.6),
        ("b", 0, "y", 0.4),
        ("b", 1, "y", 0),
    ]
    resumed = opened()
    resumed.resume()
    assert resumed.broadcasts(2)["ann"].repeats(latest)
