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
from fktke_flwr.method.screening.centres import screen_centres
from fktke_flwr.method.screening.public_texts import screen
from fktke_flwr.method.screening.standings import Standing, strictest
from strategies.messages import MOST_CENTRES, Broadcast, Exchange

BROADCASTS_FILE = "broadcasts.parquet"
PROBES_FILE = "probes.parquet"

_WHO, _WHAT = {"round": "int32", "client": "string"}, {"label": "string", "confidence": "double"}
_SCHEMAS = {
    BROADCASTS_FILE: pyarrow.schema(_WHO | {"row": "int32"} | _WHAT),
    PROBES_FILE: pyarrow.schema(_WHO | {"text": "string", "centre": "int32"} | _WHAT),
}
_VERSION = {"fktke.version": "2"}
_SPARSE_KEY = "fktke.sparse"
_LIKENESS_OF_PROBES = 3  # Their confidences vary together, which nearly triples the noise.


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

    def on_public_texts(self) -> tuple[list[str], NDArray[np.integer], NDArray[np.floating]]:
        """Return the clients, and their latest labels and confidences as [texts, clients]."""
        clients = sorted({client for held in self._latest.values() for client in held})
        labels = np.full((self._exchange.public_size, len(clients)), -1)
        confidences = np.zeros(labels.shape, np.float32)
        for number, held in self._latest.items():
            for client, said in held.items():
                place = self._exchange.rows(number), clients.index(client)
                labels[place], confidences[place] = said.labels, said.confidences
        return clients, np.where(confidences > 0, labels, -1), confidences

    def on_probes(self) -> list[tuple[str, Broadcast]]:
        """Return the latest claims on probes of each round and client."""
        latest = (pair for held in self._latest.values() for pair in held.items())
        return [(client, said.on_probes) for client, said in latest if said.on_probes]

    def standings(self, *, is_noisy: bool) -> dict[str, Standing]:
        """Screen all that was relayed, as an observer who has no examples and no encoder.

        Centres that are alike give the probes like confidences, so those stand in for them.
        """
        clients, labels, confidences = self.on_public_texts()
        centres = np.zeros((len(clients), len(self._labels), len(self._probes)), np.float32)
        for client, said in self.on_probes():
            centred = said.confidences - said.confidences.mean(axis=1, keepdims=True)
            centred /= np.sqrt(np.bincount(said.labels)[said.labels, None])  # Several releases.
            np.add.at(centres[clients.index(client)], said.labels, centred)
        usual = np.sqrt(np.median(np.square(centres).mean(axis=2))) if centres.size else 0
        noise = is_noisy * _LIKENESS_OF_PROBES * usual  # Most noisy centres are of empty classes.
        on_centres = screen_centres(clients, self._labels, centres, noise)
        return strictest(screen(clients, self._labels, labels, confidences), on_centres)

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
            at, centres = np.indices(said.confidence_levels.T.shape).reshape(2, -1)
            numbers = np.tril(said.labels[:, None] == said.labels, -1).sum(axis=1)
            texts, confidences = self._probes.take(at), said.confidences.T.ravel()
            append(PROBES_FILE, said.labels[centres], texts, numbers[centres], confidences)

    def _read(self, round: int, client: str) -> Broadcast:
        """Return the last broadcast that the tables hold of a client in a round."""
        field, count = pyarrow.compute.field, len(self._labels)
        chosen = (field("round") == round) & (field("client") == client)
        texts, probes = (table.filter(chosen) for table in self._tables.values())
        texts = texts[len(texts) - len(self._exchange.rows(round)) :]
        said = Broadcast.encode(self._indices(texts), texts["confidence"].to_numpy(), count)
        if not len(probes):
            return said
        # A broadcast goes through the probes in order. In version 1 a centre has only some of them.
        at = np.asarray(pyarrow.compute.index_in(probes["text"], self._probes))
        start = np.flatnonzero(np.diff(at, prepend=len(self._probes)) < 0)[-1]
        at, probes = at[start:], probes[start:]
        keys = self._indices(probes).astype(int) * MOST_CENTRES + probes["centre"].to_numpy()
        keys, centres = np.unique(keys, return_inverse=True)
        confidences = np.zeros((len(keys), len(self._probes)))
        confidences[centres, at] = probes["confidence"].to_numpy()
        on_probes = Broadcast.encode(keys // MOST_CENTRES, confidences, count)
        return Broadcast(said.labels, said.confidence_levels, on_probes)

    def _indices(self, table: pyarrow.Table) -> NDArray[np.integer]:
        return np.asarray(pyarrow.compute.index_in(table["label"], pyarrow.array(self._labels)))
