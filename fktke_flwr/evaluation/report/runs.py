"""Find the finished runs in a run's or a comparison's folder."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pydantic import BaseModel, Field

from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.details import Details, validated
from fktke_flwr.evaluation.metrics import mean
from fktke_flwr.evaluation.results import RESULTS_FILE, Results, read_results
from fktke_flwr.evaluation.sweep import FEDERATIONS_FOLDER, Grid

_NOT_DECIDING = {"seed", "actors", "ray_address"}


@dataclass(frozen=True)
class Entry:
    """A run, and the same run with other seeds."""

    name: str
    seeds: list[Results]
    details: Details | None
    """The details of the first seed's run."""

    @property
    def results(self) -> Results:
        """The results of the first seed's run."""
        return self.seeds[0]

    @property
    def traffic(self) -> float:
        """A client's bytes, up and down."""
        return sum(self.mean(key) or 0 for key in ("bytes_up", "bytes_down"))

    def mean(self, metric: str) -> float | None:
        """Return a metric's mean over clients and seeds."""
        return mean(results["summary"].get(metric) for results in self.seeds)


def find_entries(folder: Path) -> tuple[list[Entry], list[str]]:
    """Return the folder's own run, or else those in it and the names of its other folders."""
    advice = "name what `run` or `compare` got as --out"
    if not folder.is_dir():
        raise FktkeError(f"{folder} is no folder; {advice}")
    if (folder / RESULTS_FILE).exists():
        results = _read(folder)
        return [Entry(results["strategy"], [results], Details.read(folder))], []
    places = [one for one in sorted(folder.glob("[!.]*")) if one.name != FEDERATIONS_FOLDER]
    redrawn = Grid.read(folder).redraws_split
    found = {path: _entry(path, any_data=redrawn) for path in places if path.is_dir()}
    if not (entries := [entry for entry in found.values() if entry]):
        raise FktkeError(
            f"{folder} holds no finished run; {advice}, or repeat an interrupted command"
        )
    entries.sort(key=lambda entry: -(entry.mean("accuracy_after") or 0))
    return entries, [unquote(path.name) for path, entry in found.items() if not entry]


def _entry(folder: Path, *, any_data: bool) -> Entry | None:
    """Take the seeds that have the data and settings of the newest. Others are left from before."""
    files = [*folder.glob(RESULTS_FILE), *sorted(folder.glob(f"seed-*/{RESULTS_FILE}"))]
    if not files:
        return None
    runs = {file: (_read(file.parent), Details.read(file.parent)) for file in files}
    works = {
        file: _work(results, None if any_data else details)
        for file, (results, details) in runs.items()
    }
    newest = works[max(files, key=lambda file: file.stat().st_mtime)]
    alike = [run for file, run in runs.items() if works[file] == newest]
    return Entry(unquote(folder.name), [results for results, _ in alike], alike[0][1])


def _work(results: Results, details: Details | None) -> object:
    settings = {key: one for key, one in results["settings"].items() if key not in _NOT_DECIDING}
    return settings, details and details.data_digest


class _Figures(BaseModel, strict=True):
    accuracy_before: float | None
    accuracy_after: float | None
    own_accuracy_before: float | None
    own_accuracy_after: float | None
    average_accuracy_after: float | None = None
    query_gain: float | None
    forgetting: float | None
    epsilon_spent: float | None = None
    bytes_up: float
    bytes_down: float
    rounds: float
    seconds: float


class _Shown(BaseModel):
    """What the page reads of results.json."""

    strategy: str
    settings: dict[str, object]
    summary: _Figures
    clients: dict[str, _Figures] = Field(min_length=1)
    by_round: dict[int, dict[str, dict[str, float]]]
    left_out: dict[str, list[str]]
    peers: dict[str, dict[str, object]]


def _read(run_folder: Path) -> Results:
    results = read_results(run_folder)
    validated(_Shown, results, run_folder / RESULTS_FILE)
    return results
