"""`fktke compare`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.cli.options import Assignments, Federation, read_settings
from fktke_flwr.cli.output import print_table
from fktke_flwr.cli.progress import remark, running
from fktke_flwr.cli.run import remark_if_unscored
from fktke_flwr.errors import FktkeError


def compare(
    federation: Federation,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write each run to DIR/NAME.")],
    strategies: Annotated[
        str,
        typer.Option(
            metavar="NAME,NAME,...",
            help="Choose from `fktke strategies`. NAME:KEY=VALUE gives one method a setting.",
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
) -> None:
    """Run several strategies on one federation, and show them side by side.

    The same command resumes an interrupted comparison, and skips the finished runs.
    """
    from fktke_flwr.evaluation.comparison import comparison_table
    from fktke_flwr.runs.registry import what_leaves
    from fktke_flwr.simulation import comparison, launcher

    common = read_settings(assignments, seed=seeds)
    if "strategy" in common:
        raise FktkeError("name the strategies with --strategies, not with --set")
    numbers = list(map(_seed, _listed(str(common.pop("seed", 0)), "seed")))
    entries = {entry: common | _own_settings(entry) for entry in _listed(strategies, "strategy")}
    with running() as progress:
        results, failure = comparison.compare(
            federation, out, entries, numbers, progress, launcher.simulate_in_flower
        )
    if results:
        print_table(comparison_table(results, what_leaves()))
        remark_if_unscored(next(iter(results.values()))[0])
        remark(f"The runs are in {out}. The bytes are what one client sent and received.")
        remark("Work that methods share is charged to the time of the first.")
        print(f"Report: {launcher.report(out)}")
    if failure:
        raise failure


def _listed(text: str, noun: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise FktkeError(f"name at least one {noun}")
    return list(dict.fromkeys(items))


def _own_settings(entry: str) -> dict[str, object]:
    from fktke_flwr.runs.options import ignored_keys
    from fktke_flwr.runs.registry import find_method

    strategy, *assignments = entry.split(":")
    settings = read_settings(assignments, strategy=strategy)
    if "seed" in settings:
        raise FktkeError(f"{entry}: all strategies get the same seeds; give them with --seeds")
    if unused := ignored_keys(find_method(strategy), settings):
        raise FktkeError(f"{entry}: {strategy} has no use for {', '.join(unused)}")
    return settings


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise FktkeError(f"the seed {text!r} is no whole number; write seeds as --seeds 0,1,2")
    return int(text)
