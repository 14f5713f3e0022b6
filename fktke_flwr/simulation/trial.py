"""Try a federation on one organisation's own table, before anybody shares anything."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.data.partitions import Split, split_into_federation
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.evaluation.details import Details
from fktke_flwr.evaluation.report.page import require_no_foreign_report, write_trial_report
from fktke_flwr.evaluation.trial import TRIAL_FILE, Trial
from fktke_flwr.files import digest, private_folder, write_json, written_once
from fktke_flwr.runs.options import resolve_settings
from fktke_flwr.settings import DEPLOYED_EPSILON
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import simulate_in_process
from fktke_flwr.simulation.launcher import report

_TEST_SHARE, _MOST_TEST_ROWS = 0.2, 1500
_FEWEST_ROWS = 50
_ALPHA = 0.3  # Partners overlap in their classes, but unevenly.


def run_trial(
    table: Examples,
    public: Examples,
    partners: int,
    out: Path,
    settings: Mapping[str, object],
    progress: Progress,
) -> Trial:
    """Cut the table into pretend partners, run each way to work, and write trial.json to `out`."""
    if "strategy" in settings:
        raise FktkeError("a trial chooses its own strategies; `fktke compare` runs any")
    if table.images or len(table) < _FEWEST_ROWS:
        raise FktkeError(f"a trial needs a table of {_FEWEST_ROWS} texts or more")
    resolved = resolve_settings(settings)
    epsilon, seed = resolved.epsilon or DEPLOYED_EPSILON, resolved.seed
    common = {key: value for key, value in settings.items() if key != "epsilon"}
    entries = {
        "alone": common | {"strategy": "local"},
        "label_names": common | {"strategy": "label-names"},
        "federated": common,
        "federated_private": common | {"epsilon": epsilon},
        "pooled": common | {"strategy": "pooled"},
    }
    require_no_foreign_report(out)
    federation = _pretend_federation(table, public, partners, seed, private_folder(out.resolve()))
    results, failure = compare(
        federation, out / "runs", entries, [seed], progress, simulate_in_process
    )
    if failure:
        raise failure
    report(out / "runs")

    summaries = {way: runs[0]["summary"] for way, runs in results.items()}
    details = Details.read(out / "runs" / "federated")
    if not (details and details.test_size):
        raise FktkeError("no row is left to test on, since the classes have too few rows each")
    trial = Trial.model_validate(
        {
            **{way: summary["accuracy_after"] for way, summary in summaries.items()},
            "macro_f1": {way: summary["macro_f1_after"] for way, summary in summaries.items()},
            "epsilon": epsilon,
            "partners": partners,
            "classes": len(details.labels),
            "public_size": len(public),
            "test_size": details.test_size,
        }
    )
    write_json(out / TRIAL_FILE, trial.model_dump())
    write_trial_report(out, out.resolve().name, trial)
    return trial


def _pretend_federation(
    table: Examples, public: Examples, partners: int, seed: int, out: Path
) -> Path:
    """Return the federation's folder, which is named by its content so that a trial can resume."""
    share = min(_TEST_SHARE, _MOST_TEST_ROWS / len(table))
    how = Split("dirichlet", partners, seed, 0, share, alpha=_ALPHA, client_prefix="partner")

    def write(folder: Path) -> None:
        split_into_federation(table, None, how, folder)
        if public:
            write_examples(folder / "public.csv", public)

    content = digest(table.texts, table.labels, public.texts, asdict(how))
    return written_once(out / f"federation-{content[:8]}", write)
