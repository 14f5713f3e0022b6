"""An experiment's result file: one line of JSON for each run."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from experiments.harness.tables import Cell
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.files import write_atomically

_VERSION = 1
_DIGITS = 5


class Measurements:
    """The lines of one file, by their cells' keys."""

    def __init__(self, path: Path):
        self._path = path
        lines = map(json.loads, path.read_text().splitlines()) if path.exists() else []
        self.lines: dict[str, dict[str, Any]] = {line["key"]: line for line in lines}
        if any(line["version"] > _VERSION for line in self.lines.values()):
            raise FktkeError(f"{path} has a newer format than this program reads")

    def is_current(self, cell: Cell, origin: dict[str, str]) -> bool:
        """Tell whether the cell was measured with these versions of the code and the data."""
        return bool(origin.items() <= self.lines.get(cell.key, {}).get("origin", {}).items())

    def figure(self, cell: Cell, metric: str) -> float | None:
        """Return a mean over the clients, if it was measured. `bytes` are up and down."""
        summary = self.lines.get(cell.key, {}).get("summary", {})
        if summary and metric == "bytes":
            return float(summary["bytes_up"] + summary["bytes_down"])
        return float(summary[metric]) if metric in summary else None

    def add(self, cell: Cell, origin: dict[str, str], means: Scores) -> None:
        """Keep a run's means, in place of any earlier ones."""
        summary = {
            metric: round(value, _DIGITS) for metric, value in means.items() if value is not None
        }
        line = {
            "version": _VERSION,
            "key": cell.key,
            "cut": cell.chosen_of_cut,
            "settings": cell.settings,
            "seed": cell.seed,
            "origin": origin,
        }
        self.lines[cell.key] = line | {"summary": summary}
        self._write()

    def keep_only(self, keys: Iterable[str]) -> None:
        """Drop the runs that no table asks for any more."""
        self.lines = {key: self.lines[key] for key in keys if key in self.lines}
        self._write()

    def _write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lines = [json.dumps(self.lines[key], separators=(",", ":")) for key in sorted(self.lines)]
        write_atomically(self._path, "".join(f"{line}\n" for line in lines).encode())
