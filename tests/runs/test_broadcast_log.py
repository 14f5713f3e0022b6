import numpy as np
import pyarrow.parquet

from fktke_flwr.runs.broadcast_log import BroadcastLog
from strategies.messages import Broadcast


def test_a_resumed_log_keeps_all_that_was_said_once_and_gives_the_latest(tmp_path):
    old, new = (Broadcast.encode(np.array([0, at]), np.array([0.2, 1]), 2) for at in (0, 1))
    BroadcastLog(tmp_path, ["x", "y"]).add(1, range(2), {"same": old, "changed": old}, [])
    log = BroadcastLog(tmp_path, ["x", "y"])
    log.resume()
    log.add(1, range(2), {"same": old, "changed": new}, [])
    assert len(pyarrow.parquet.read_table(tmp_path / "broadcasts.parquet")) == 3 * 2
    latest = {name: one.labels.tolist() for name, one in log.broadcasts(1).items()}
    assert latest == {"same": [0, 0], "changed": [0, 1]}
