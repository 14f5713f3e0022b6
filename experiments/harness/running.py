"""Run the cells that are missing or stale, as `fktke compare` runs its strategies."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from experiments.harness.measurements import Measurements
from experiments.harness.tables import Cell
from experiments.harness.versions import code_version
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import RESULTS_FILE, read_results
from fktke_flwr.files import digest
from fktke_flwr.runtime.comparison import carry_out
from fktke_flwr.runtime.plan import Plan, draw_up_plan
from fktke_flwr.settings import Settings, parse

_CELLS_PER_START = 100  # Of Flower. Each cell holds two files open.


class Runner:
    """Works in a folder of its own for this version of the code."""

    def __init__(
        self, kept: Measurements, out: Path, source: Path | None, progress: Callable[[str], None]
    ):
        self._kept, self._source, self._progress = kept, source, progress
        self._code = code_version()
        self._folder = out.resolve() / self._code
        self._running: dict[Path, Cell] = {}

    def run(self, cells: Iterable[Cell]) -> None:
        """Measure each cell. One that fails does not stop the rest."""
        wanted = [cell for cell in cells if not self._kept.is_current(cell, self._origin(cell))]
        self._progress(f"{len(wanted)} cells to run, in {self._folder}")
        batches = [wanted[at:][:_CELLS_PER_START] for at in range(0, len(wanted), _CELLS_PER_START)]
        if failures := [failure for batch in batches if (failure := self._run_batch(batch))]:
            raise FktkeError("\n".join(map(str, failures)))

    def _origin(self, cell: Cell) -> dict[str, str]:
        return {"code": self._code, "data": cell.cut.data_version(self._source)}

    def _run_batch(self, cells: Sequence[Cell]) -> FktkeError | None:
        self._running = {
            self._folder / f"{cell.key}-{self._origin(cell)['data']}": cell for cell in cells
        }
        plans = {folder: self._plan(cell) for folder, cell in self._running.items()}
        try:
            return carry_out(plans, self._folder, self._follow)
        finally:
            self._keep_finished()

    def _plan(self, cell: Cell) -> Plan:
        name = digest(asdict(cell.cut), cell.seed, self._origin(cell))[:12]
        federation = self._folder / "federations" / name
        if not federation.exists():
            federation.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=federation.parent) as drafts:
                cell.cut.write(Path(drafts, "federation"), cell.seed, self._source)
                Path(drafts, "federation").rename(federation)
        settings = parse(Settings, {**cell.settings, "seed": cell.seed})
        return draw_up_plan(federation, settings, None)[0]

    def _follow(self, line: str) -> None:
        """Show Flower's lines. A cell's own are in its progress.log."""
        self._keep_finished()
        key, _, message = line.partition(": ")
        if not (message and (self._folder / key).is_dir()):
            self._progress(line)

    def _keep_finished(self) -> None:
        for folder in [folder for folder in self._running if (folder / RESULTS_FILE).exists()]:
            cell, results = self._running.pop(folder), read_results(folder)
            self._kept.add(cell, self._origin(cell), results)
            shutil.rmtree(folder / "clients", ignore_errors=True)  # They are most of its size.
            what = f"{cell.cut.data} {cell.cut.partition} {dict(cell.settings)} seed {cell.seed}"
            self._progress(f"{cell.key} took {results['summary']['seconds']:.0f} s: {what}")
