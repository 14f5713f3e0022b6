"""`fktke compare`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fktke_flwr.assignments import listed, read_settings, read_varied
from fktke_flwr.cli.options import Assignments
from fktke_flwr.cli.output import print_table
from fktke_flwr.cli.progress import remark, running
from fktke_flwr.cli.run import remark_if_unscored
from fktke_flwr.errors import FktkeError

_AS_IN_SPLIT = "This is as in `fktke split`."


def compare(
    federation: Annotated[
        str,
        typer.Argument(
            metavar="FED_OR_TABLE",
            help="Name a federation's folder, or with --partition a labelled table.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write each run to DIR/NAME.")],
    strategies: Annotated[
        str,
        typer.Option(
            metavar="NAME,NAME,...",
            help="Choose from `fktke strategies`, or name your own as module:NAME."
            " NAME:KEY=VALUE gives one method a setting.",
        ),
    ],
    seeds: Annotated[
        str | None,
        typer.Option(
            "--seeds",
            "--seed",
            metavar="S,S,...",
            help="Run with each of these seeds. The default is 0.",
        ),
    ] = None,
    assignments: Assignments = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE,...", help="Run with each value of a setting, or of an option below."
        ),
    ] = None,
    partition: Annotated[
        Literal["pathological", "dirichlet", "iid"] | None,
        typer.Option(help="Split the table as `fktke split` does, anew for each seed."),
    ] = None,
    test: Annotated[
        str | None, typer.Option("--test", metavar="TEST", help="Score on this table.")
    ] = None,
    test_share: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Without --test, hold out this share. The default is 0.2."
        ),
    ] = None,
    clients: Annotated[int | None, typer.Option(metavar="N", help=_AS_IN_SPLIT)] = None,
    public_share: Annotated[float | None, typer.Option(metavar="SHARE", help=_AS_IN_SPLIT)] = None,
    classes_per_client: Annotated[int | None, typer.Option(metavar="M", help=_AS_IN_SPLIT)] = None,
    alpha: Annotated[float | None, typer.Option(metavar="A", help=_AS_IN_SPLIT)] = None,
) -> None:
    """Run several strategies, over seeds and a grid of settings, and show them side by side.

    The same command resumes an interrupted comparison, and skips the finished runs.
    """
    from fktke_flwr.evaluation.comparison import comparison_table
    from fktke_flwr.evaluation.sweep import TABLE_FILE
    from fktke_flwr.simulation import launcher
    from fktke_flwr.simulation.sweep import Sweep

    common = read_settings(assignments, seed=seeds)
    numbers = list(map(_seed, listed(str(common.pop("seed", 0)), "seed")))
    shares = {"test_share": test_share, "public_share": public_share}
    split = read_settings(
        [],
        partition=partition,
        clients=clients,
        classes_per_client=classes_per_client,
        alpha=alpha,
        **shares,
    )
    names, varied = listed(strategies, "strategy"), read_varied(vary)
    sweep = Sweep(federation, out.resolve(), names, numbers, common, varied, split, test=test)
    with running() as progress:
        results, failure = sweep.run(progress)
    if results:
        print_table(comparison_table(results))
        remark_if_unscored(next(iter(results.values()))[0])
        remark(f"{sweep.grid.spread} The bytes are what one client sent and received.")
        remark(
            "Set-up is the embedding and local training that runs share, and the first pays for."
        )
        remark(f"The runs are in {out}, and all their values in {out / TABLE_FILE}.")
        print(f"Report: {launcher.report(out)}")
    if failure:
        raise failure


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise FktkeError(f"the seed {text!r} is no whole number; write seeds as --seeds 0,1,2")
    return int(text)
