"""Find the finished runs in a run's or a comparison's folder."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.details import Details
from fktke_flwr.evaluation.metrics import mean
from fktke_flwr.evaluation.results import RESULTS_FILE, Results, read_results


@dataclass(frozen=True)
class Entry:
    """A run, and the same run with other seeds."""

    name: str
    seeds: list[Results]
    details: Details | None
    """Of the first seed."""

    @property
    def results(self) -> Results:
        """The first seed's."""
        return self.seeds[0]

    @property
    def traffic(self) -> float:
        """A client's bytes, up and down."""
        return sum(self.mean(key) or 0 for key in ("bytes_up", "bytes_down"))

    def mean(self, metric: str) -> float | None:
        """Return a metric's mean over clients and seeds."""
        return mean(results["summary"].get(metric) for results in self.seeds)


def find_entries(folder: Path) -> list[Entry]:
    """Return the folder's own run, or else those in it, the most accurate first."""
    if not folder.is_dir():
        raise FktkeError(f"{folder} is no folder; name what `run` or `compare` got as --out")
    if (folder / RESULTS_FILE).exists():
        results = read_results(folder)
        return [Entry(results["strategy"], [results], Details.read(folder))]
    entries = [_entry(path.parent) for path in sorted(folder.glob(f"*/{RESULTS_FILE}"))]
    if not entries:
        raise FktkeError(
            f"{folder} holds no finished run; name what `run` or `compare` got as --out, and if"
            " that was interrupted, repeat it first"
        )
    return sorted(entries, key=lambda entry: -(entry.mean("accuracy_after") or 0))


def _entry(folder: Path) -> Entry:
    first = read_results(folder)
    others = [read_results(path.parent) for path in sorted(folder.glob(f"seed-*/{RESULTS_FILE}"))]
    # A seed that was left out when the settings changed belongs to another experiment.
    alike = [
        one for one in others if one["settings"] | {"seed": 0} == first["settings"] | {"seed": 0}
    ]
    return Entry(unquote(folder.name), [first, *alike], Details.read(folder))
