"""`make bench`."""

from pathlib import Path
from typing import Annotated

import typer

from experiments.bench import accuracy, models, scale, speed
from experiments.bench.figures import print_figures
from experiments.harness.runs import Runs
from fktke_flwr.data.demo import demo_federation

PARTS = {
    "accuracy": accuracy.accuracy,
    "bytes": accuracy.traffic,
    "prediction": speed.prediction,
    "run": speed.whole_run,
    "clients": scale.more_clients,
    "texts": scale.more_texts,
    "solver": scale.solver,
    "models": models.other_models,
}
NAMES = [f"{data}-{kind}" for kind in ("pathological", "dirichlet") for data in accuracy.TARGETS]


def main(
    out: Path,
    parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None,
    federations: Annotated[Path | None, typer.Option(help="Without it, the demo's.")] = None,
) -> None:
    """Measure the parts, all by default, and print each figure beside its target."""
    if unknown := set(parts or []) - set(PARTS):
        raise typer.BadParameter(f"no part {unknown.pop()}; the parts are {', '.join(PARTS)}")
    runs = Runs(out)
    if federations is None:
        folders = [demo_federation(runs.folder)]
    elif not (folders := [federations / name for name in NAMES if (federations / name).is_dir()]):
        raise typer.BadParameter(f"{federations} holds none of {', '.join(NAMES)}")
    print_figures(figure for part in parts or PARTS for figure in PARTS[part](runs, folders))


if __name__ == "__main__":
    typer.run(main)
