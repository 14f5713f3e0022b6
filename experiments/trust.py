"""The figures of docs/trust.md and docs/privacy.md: `python -m experiments.trust OUT FED...`.

Each cell is kept in OUT, so the command resumes. It prints the means over three seeds.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, get_args

import typer

from experiments.rehearsed import Figures, Rehearsed
from fktke_flwr.evaluation.membership import audit_membership
from fktke_flwr.files import write_json
from fktke_flwr.runtime.auditing import claimer
from fktke_flwr.settings import Fault, Settings

EPSILONS = (1, 2, 4, 8)

_SEEDS = (0, 1, 2)


def _screening(federation: Rehearsed, **changes: object) -> Figures:
    claims = federation.claims(**changes)
    unscreened = federation.outcome(claims, screening=False)["accuracy"]
    return federation.outcome(claims) | {"unscreened": unscreened}


def _privacy(federation: Rehearsed, epsilon: float) -> Figures:
    return federation.outcome(federation.claims(epsilon=epsilon))


def _harm(federation: Rehearsed, tolerance: float) -> Figures:
    return federation.outcome(federation.claims(), harm_tolerance=tolerance)


def _membership(federation: Rehearsed, epsilon: float | None) -> Figures:
    claim, seed = claimer(Settings(epsilon=epsilon)), federation.plan.settings.seed
    leaks = [audit_membership(one.rehearsal, claim, seed) for one in federation.scored]
    return {
        "ordinary AUC": fmean(ordinary.auc.value for ordinary, _ in leaks),
        "worst-case AUC": fmean(worst.auc.value for _, worst in leaks),
        "highest client's": max(worst.auc.value for _, worst in leaks),
        "found at 1%": fmean(worst.true_positives.value for _, worst in leaks),
    }


CASES: dict[str, Callable[[Rehearsed], Figures]] = {
    "clean": _screening,
    **{f"fault={one}": partial(_screening, faulty_peers=2, fault=one) for one in get_args(Fault)},
    **{f"epsilon={one}": partial(_privacy, epsilon=one) for one in EPSILONS},
    **{f"tolerance={one}": partial(_harm, tolerance=one) for one in (0.02, 0.05, 0.1, 1)},
    "audit": partial(_membership, epsilon=None),
    "audit-epsilon=4": partial(_membership, epsilon=4),
}


def main(
    out: Path,
    federations: list[Path],
    only: Annotated[list[str] | None, typer.Option(help="The cases that start so.")] = None,
    every: Annotated[int, typer.Option(help="Score every Nth client; others with each seed.")] = 1,
) -> None:
    """Run the cases on each federation, and print a line for each."""
    cases = [case for case in CASES if case.startswith(tuple(only or [""]))]
    for folder in federations:
        by_seed = [_cells(folder, out / f"every-{every}", cases, seed, every) for seed in _SEEDS]
        for case in cases:
            means = {key: fmean(one[case][key] for one in by_seed) for key in by_seed[0][case]}
            shown = ", ".join(f"{key} {value:.3f}" for key, value in means.items())
            print(f"{folder.name} {case}: {shown}", flush=True)


def _cells(folder: Path, out: Path, cases: list[str], seed: int, every: int) -> dict[str, Figures]:
    out.mkdir(parents=True, exist_ok=True)
    path = out / f"{folder.name}-{seed}.json"
    cells: dict[str, Figures] = json.loads(path.read_bytes()) if path.exists() else {}
    if missing := [case for case in cases if case not in cells]:
        federation = Rehearsed(folder, seed, every)
        for case in missing:
            cells[case] = CASES[case](federation)
            write_json(path, cells)
    return cells


if __name__ == "__main__":
    typer.run(main)
