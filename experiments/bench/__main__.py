"""`make bench`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from experiments.bench import commands, production, scale, speed
from experiments.bench.figures import RESULTS, Figure, KeptFigures, print_figures
from experiments.harness.runs import SHORT_TEXTS, Runs
from experiments.harness.versions import provenance

PARTS = {
    "prediction": speed.prediction,
    "export": production.export,
    "serving": production.serving,
    "review": production.review,
    "commands": commands.from_cold,
    "release": commands.against_the_release,
    "long": speed.long_texts,
    "clients": scale.more_clients,
    "data": scale.more_data,
    "thousand": scale.a_thousand_clients,
}


def main(
    out: Path,
    parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None,
    federations: Annotated[Path | None, typer.Option(help="Without it, the demo's.")] = None,
) -> None:
    """Measure the parts, all by default, and print each figure beside its target."""
    if unknown := set(parts or []) - set(PARTS):
        raise typer.BadParameter(f"no part {unknown.pop()}; the parts are {', '.join(PARTS)}")
    if federations and not (federations / SHORT_TEXTS).is_dir():
        raise typer.BadParameter(f"{federations} has no federation {SHORT_TEXTS}")
    runs = Runs(out, federations)
    finished, wanted = KeptFigures(runs.folder / "figures.json"), parts or list(PARTS)
    print_figures(figure for part in wanted for figure in _figures(part, runs, finished))
    print(f"\n{finished.note(wanted)}")


def _figures(part: str, runs: Runs, finished: KeptFigures) -> Iterator[Figure]:
    """Measure a part, unless this code has. Figures of the docs' federations are published."""
    if part not in finished.parts:
        finished.add(part, provenance(), PARTS[part](runs))
    if runs.federations and finished.figures(part):
        KeptFigures(RESULTS).add(part, finished.parts[part]["origin"], finished.figures(part))
    yield from finished.figures(part)


if __name__ == "__main__":
    typer.run(main)
