"""broadcasts.parquet: the log of every claim that the relay received."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from numpy.typing import NDArray

from fktke_flwr.files import write_atomically
from fktke_flwr.memory.screening import Standing, screen
from strategies.messages import Broadcast

BROADCASTS_FILE = "broadcasts.parquet"

_SCHEMA = pyarrow.schema(
    {
        "round": "int32",
        "client": "string",
        "row": "int32",
        "label": "string",
        "confidence": "double",
    }
)
_VERSION = {"fktke.version": "1"}
_SPARSE_KEY = "fktke.sparse"


class BroadcastLog:
    """The log's file is complete after every round."""

    def __init__(self, run_folder: Path, labels: list[str]):
        self._path, self._labels = run_folder / BROADCASTS_FILE, labels
        self._tables: list[pyarrow.Table] = []
        self.sparse: list[str] = []
        """The clients that asked for a sparse relay."""

    def resume(self) -> None:
        """Go on from what the file holds, where otherwise the first round replaces it."""
        if self._path.exists():
            self._tables = [pyarrow.parquet.read_table(self._path, schema=_SCHEMA)]
            noted = pyarrow.parquet.read_schema(self._path).metadata
            self.sparse = json.loads(noted.get(_SPARSE_KEY.encode(), "[]"))

    def broadcasts(self, number: int) -> dict[str, Broadcast]:
        """Return the latest broadcast of each client that has been logged for a round."""
        index_of = {label: index for index, label in enumerate(self._labels)}
        claims: dict[str, dict[int, tuple[int, float]]] = {}
        for table in self._tables:
            for row in table.filter(pyarrow.compute.field("round") == number).to_pylist():
                claim = index_of[row["label"]], row["confidence"]
                claims.setdefault(row["client"], {})[row["row"]] = claim
        columns = {client: np.array([*said.values()]).T for client, said in claims.items()}
        return {
            client: Broadcast.encode(labels, confidences, len(self._labels))
            for client, (labels, confidences) in columns.items()
        }

    def standings(self, public_size: int) -> dict[str, Standing]:
        """Screen all that was relayed, as a client would that trusts nobody in advance."""
        logged = pyarrow.concat_tables(self._tables)
        clients = sorted(logged["client"].unique().to_pylist())
        place = logged["row"].to_numpy(), _indices(logged["client"], clients)
        labels = np.full((public_size, len(clients)), -1)
        confidences = np.zeros(labels.shape, np.float32)
        labels[place] = _indices(logged["label"], self._labels)
        confidences[place] = logged["confidence"].to_numpy()
        labels[confidences == 0] = -1
        return screen(clients, self._labels, labels, confidences)

    def add(
        self, number: int, rows: range, broadcasts: Mapping[str, Broadcast], sparse: Collection[str]
    ) -> None:
        """Log one round. A client that only repeats itself is not logged again."""
        self.sparse, logged = sorted(sparse), self.broadcasts(number)
        for client, broadcast in broadcasts.items():
            if client in logged and np.array_equal(broadcast.arrays, logged[client].arrays):
                continue
            columns = {
                "round": [number] * len(rows),
                "client": [client] * len(rows),
                "row": list(rows),
                "label": [self._labels[index] for index in broadcast.labels],
                "confidence": broadcast.confidences,
            }
            self._tables.append(pyarrow.table(columns, schema=_SCHEMA))
        content = pyarrow.BufferOutputStream()
        noted = _VERSION | {_SPARSE_KEY: json.dumps(self.sparse)}
        whole = pyarrow.concat_tables(self._tables).replace_schema_metadata(noted)
        pyarrow.parquet.write_table(whole, content)
        write_atomically(self._path, content.getvalue().to_pybytes())


def _indices(column: pyarrow.ChunkedArray, names: list[str]) -> NDArray[np.integer]:
    return np.asarray(pyarrow.compute.index_in(column, pyarrow.array(names)))
