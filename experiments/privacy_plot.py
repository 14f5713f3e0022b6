"""Draw docs/privacy.svg from the cells that `experiments.trust` has kept.

`python -m experiments.privacy_plot CELLS docs/privacy.svg FEDERATION_NAME...`
"""

import json
from pathlib import Path
from statistics import fmean

import matplotlib
import typer
from matplotlib.figure import Figure

from experiments.trust import EPSILONS

_MARKERS = "os^D"


def main(cells: Path, out: Path, federations: list[str]) -> None:
    """Plot each federation's mean accuracy against ε, and without privacy at the right."""
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes, beyond = figure.subplots(), 2 * EPSILONS[-1]
    for at, name in enumerate(federations):
        seeds = [json.loads(path.read_bytes()) for path in cells.glob(f"{name}-*.json")]
        cases = [*(f"epsilon={epsilon}" for epsilon in EPSILONS), "clean"]
        *private, plain = (100 * fmean(one[case]["accuracy"] for one in seeds) for case in cases)
        marker, colour = _MARKERS[at % len(_MARKERS)], f"C{at}"
        axes.plot(EPSILONS, private, marker=marker, color=colour, label=name)
        axes.plot(beyond, plain, marker=marker, color=colour)
    axes.set(xscale="log", xlabel="ε, at δ = 1e-5", ylabel="accuracy, %")
    axes.set_xticks([*EPSILONS, beyond], [*map(str, EPSILONS), "no privacy"])
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fktke"}):
        figure.savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    typer.run(main)
