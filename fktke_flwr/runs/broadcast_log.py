"""broadcasts.parquet and probes.parquet: the log of every claim that the relay received."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from numpy.typing import NDArray

from fktke_flwr.files import write_atomically
from fktke_flwr.memory.screening import Standing, screen, strictest
from strategies.messages import Broadcast, Exchange

BROADCASTS_FILE = "broadcasts.parquet"
PROBES_FILE = "probes.parquet"

_WHO, _WHAT = {"round": "int32", "client": "string"}, {"label": "string", "confidence": "double"}
_SCHEMAS = {
    BROADCASTS_FILE: pyarrow.schema(_WHO | {"row": "int32"} | _WHAT),
    PROBES_FILE: pyarrow.schema(_WHO | {"text": "string", "centre": "int32"} | _WHAT),
}
_VERSION = {"fktke.version": "1"}
_SPARSE_KEY = "fktke.sparse"

Parts = list[tuple[range, str, Broadcast]]
"""For each round and client, the rows that the round covers and what the client said of them."""


class BroadcastLog:
    """The log's files are complete after every round."""

    def __init__(
        self, run_folder: Path, exchange: Exchange, labels: list[str], probes: Sequence[str] = ()
    ):
        self._folder, self._exchange = run_folder, exchange
        self._labels, self._probes = labels, pyarrow.array(probes, pyarrow.string())
        self._tables = {name: schema.empty_table() for name, schema in _SCHEMAS.items()}
        self._latest: dict[int, dict[str, Broadcast]] = {}
        self.sparse: list[str] = []
        """The clients that asked for a sparse relay."""

    def resume(self) -> None:
        """Go on from what the files hold, where otherwise the first round replaces them."""
        if not (self._folder / BROADCASTS_FILE).exists():
            return
        noted = pyarrow.parquet.read_schema(self._folder / BROADCASTS_FILE).metadata
        self.sparse = json.loads(noted.get(_SPARSE_KEY.encode(), "[]"))
        for name, schema in _SCHEMAS.items():
            if (self._folder / name).exists():
                self._tables[name] = pyarrow.parquet.read_table(self._folder / name, schema=schema)
        for table in self._tables.values():
            for one in table.group_by(list(_WHO)).aggregate([]).to_pylist():
                self._latest.setdefault(one["round"], {})[one["client"]] = self._read(**one)

    def broadcasts(self, number: int) -> dict[str, Broadcast]:
        """Return the latest broadcast of each client that has been logged for a round."""
        return dict(self._latest.get(number, {}))

    def claims(self) -> tuple[Parts, Parts]:
        """Return the latest claims on public texts, and those on probes."""
        exchange, rounds = self._exchange, self._latest.items()
        on_texts = [(exchange.rows(at), *pair) for at, held in rounds for pair in held.items()]
        on_probes = [
            (exchange.probe_rows(at), client, one.on_probes)
            for at, held in rounds
            for client, one in held.items()
            if one.on_probes
        ]
        return on_texts, on_probes

    def standings(self) -> dict[str, Standing]:
        """Screen all that was relayed, as a client would that trusts nobody in advance."""
        (on_texts, on_probes), exchange = self.claims(), self._exchange
        found = self._screen(on_texts, exchange.public_size, on_probes=False)
        return strictest([found, self._screen(on_probes, exchange.probe_count, on_probes=True)])

    def add(
        self, number: int, broadcasts: Mapping[str, Broadcast], sparse: Collection[str]
    ) -> None:
        """Log one round. A client that only repeats itself is not logged again."""
        self.sparse, latest = sorted(sparse), self._latest.setdefault(number, {})
        for client, broadcast in broadcasts.items():
            if not (client in latest and broadcast.repeats(latest[client])):
                latest[client] = broadcast
                self._append(number, client, broadcast)
        noted = _VERSION | {_SPARSE_KEY: json.dumps(self.sparse)}
        for name in [PROBES_FILE, BROADCASTS_FILE] if self._probes else [BROADCASTS_FILE]:
            content = pyarrow.BufferOutputStream()
            pyarrow.parquet.write_table(self._tables[name].replace_schema_metadata(noted), content)
            write_atomically(self._folder / name, content.getvalue().to_pybytes())

    def _append(self, number: int, client: str, broadcast: Broadcast) -> None:
        def append(name: str, labels: NDArray[Any], *others: Any) -> None:
            *places, confidences = others
            names = pyarrow.array(self._labels).take(labels)
            columns = [np.full(len(labels), number), pyarrow.repeat(client, len(labels))]
            part = pyarrow.table([*columns, *places, names, confidences], schema=_SCHEMAS[name])
            self._tables[name] = pyarrow.concat_tables([self._tables[name], part])

        rows = np.array(self._exchange.rows(number), np.int32)
        append(BROADCASTS_FILE, broadcast.labels, rows, broadcast.confidences)
        if said := broadcast.on_probes:
            is_logged = said.confidence_levels > 0
            is_logged[0] = True  # A first centre opens every probe's entry, even a silent one.
            at, centres = is_logged.T.nonzero()
            texts = self._probes.take(at + self._exchange.probe_rows(number).start)
            append(PROBES_FILE, said.labels[at], texts, centres, said.confidences[centres, at])

    def _read(self, round: int, client: str) -> Broadcast:
        """Return the last broadcast that the tables hold of a client in a round."""
        field, count = pyarrow.compute.field, len(self._labels)
        chosen = (field("round") == round) & (field("client") == client)
        texts, probes = (table.filter(chosen) for table in self._tables.values())
        texts = texts[len(texts) - len(self._exchange.rows(round)) :]
        said = Broadcast.encode(self._indices(texts), texts["confidence"].to_numpy(), count)
        if not len(probes):
            return said
        size = len(self._exchange.probe_rows(round))
        probes = probes[np.flatnonzero(probes["centre"].to_numpy() == 0)[-size] :]
        centres = probes["centre"].to_numpy()
        confidences = np.zeros((centres.max() + 1, size))
        confidences[centres, np.cumsum(centres == 0) - 1] = probes["confidence"].to_numpy()
        on_probes = Broadcast.encode(self._indices(probes)[centres == 0], confidences, count)
        return Broadcast(said.labels, said.confidence_levels, on_probes)

    def _indices(self, table: pyarrow.Table) -> NDArray[np.integer]:
        return np.asarray(pyarrow.compute.index_in(table["label"], pyarrow.array(self._labels)))

    def _screen(self, parts: Parts, size: int, *, on_probes: bool) -> dict[str, Standing]:
        clients = sorted({client for _, client, _ in parts})
        labels = np.full((size, len(clients)), -1)
        confidences = np.zeros(labels.shape, np.float32)
        for rows, client, said in parts:
            place = slice(rows.start, rows.stop), clients.index(client)
            labels[place], confidences[place] = said.labels, np.atleast_2d(said.confidences).max(0)
        labels[confidences == 0] = -1
        return screen(clients, self._labels, labels, confidences, on_probes=on_probes)
