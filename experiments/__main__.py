"""`make experiments`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from experiments.catalogue import EXPERIMENTS, TABLES, measurements
from experiments.harness.measurements import Measurements
from experiments.harness.quick import shrunk
from experiments.harness.rendering import render
from experiments.harness.running import run_cells
from experiments.harness.tables import cells_of
from fktke_flwr.cli.progress import running
from fktke_flwr.errors import FktkeError


def main(
    name: Annotated[str, typer.Argument(help=f"{', '.join(EXPERIMENTS)} or quick.")],
    data: Annotated[Path | None, typer.Option(help="Holds NAME/train.csv and test.csv.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A table's name.")] = None,
    out: Path = Path("runs/experiments"),
) -> None:
    """Run an experiment's missing and stale cells, and print its tables."""
    if name == "quick":
        tables, kept = list(map(shrunk, TABLES.values())), Measurements(out / "quick.jsonl")
    elif name in EXPERIMENTS:
        tables, kept = EXPERIMENTS[name], measurements()
        kept.keep_only(cells_of(TABLES.values()))
    else:
        raise typer.BadParameter(f"no experiment {name}; there are {', '.join(EXPERIMENTS)}")
    names = [table.name for table in tables]
    if unknown := set(only or []) - set(names):
        raise typer.BadParameter(f"{name} has no table {unknown.pop()}, only {', '.join(names)}")
    chosen = [table for table in tables if not only or table.name in only]
    with running() as progress:
        run_cells(cells_of(chosen).values(), kept, out, data and data.resolve(), progress)
    for table in chosen:
        print(f"{table.name}\n\n{render(table, kept)}\n")


if __name__ == "__main__":
    try:
        typer.run(main)
    except FktkeError as error:
        sys.exit(f"error: {error}")
