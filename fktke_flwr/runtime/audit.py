"""broadcasts.parquet: all that the relay passed on."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow
import pyarrow.parquet

from fktke_flwr.files import write_atomically
from strategies.broadcast import Broadcast

AUDIT_FILE = "broadcasts.parquet"

_SCHEMA = pyarrow.schema(
    {
        "round": "int32",
        "client": "string",
        "row": "int32",
        "label": "string",
        "confidence": "double",
    },
    metadata={"fktke.version": "1"},
)


class AuditLog:
    """The file is whole after every round."""

    def __init__(self, run_folder: Path, labels: list[str]):
        self._path, self._labels = run_folder / AUDIT_FILE, labels
        self._tables: list[pyarrow.Table] = []

    def add(self, number: int, rows: range, broadcasts: Mapping[str, Broadcast]) -> None:
        """Log one round."""
        for client, broadcast in broadcasts.items():
            columns = {
                "round": [number] * len(rows),
                "client": [client] * len(rows),
                "row": list(rows),
                "label": [self._labels[index] for index in broadcast.labels],
                "confidence": broadcast.confidences,
            }
            self._tables.append(pyarrow.table(columns, schema=_SCHEMA))
        content = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(pyarrow.concat_tables(self._tables), content)
        write_atomically(self._path, content.getvalue().to_pybytes())
