"""`fktke run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments, Federation, RunFolder, Strategy
from fktke_flwr.cli.progress import remark, running

if TYPE_CHECKING:
    from fktke_flwr.evaluation.results import Results


def run(
    federation: Federation,
    out: RunFolder,
    strategy: Strategy = None,
    seed: Annotated[
        int | None, typer.Option(metavar="S", help="Seed the run. The default is 0.")
    ] = None,
    assignments: Assignments = None,
    continue_from: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from this earlier run's memories.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Run the clients on this Ray cluster.")
    ] = None,
) -> None:
    """Run a federation, and show each client's accuracy before and after.

    The same command resumes a run that was interrupted.
    """
    settings = read_settings(assignments, strategy=strategy, seed=seed, ray_address=ray)
    run_and_show(federation, out, settings, continue_from)


def run_and_show(
    federation: Path, out: Path, settings: Mapping[str, object], continue_from: Path | None = None
) -> None:
    """Run with progress on standard error, and print the table."""
    import rich

    from fktke_flwr.evaluation.results import REPORT_FILE, results_table, whereabouts
    from fktke_flwr.simulation import launcher

    with running() as progress:
        results = launcher.run(
            federation, out, settings=settings, continue_from=continue_from, progress=progress
        )
    rich.print(results_table(results))
    remark_if_unscored(results)
    remark(whereabouts(out))
    print(f"Report: {out / REPORT_FILE}")


def remark_if_unscored(results: "Results") -> None:
    """Say why a table has no accuracy."""
    if results["summary"]["accuracy_after"] is None:
        remark("The federation has no test table, so no accuracy was measured.")
