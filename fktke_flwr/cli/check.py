"""`fktke check`."""

import typer

from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments, Federation, Strategy


def check(
    federation: Federation, strategy: Strategy = None, assignments: Assignments = None
) -> None:
    """List every problem in a federation, and try each model on a few texts.

    An error would stop a run, and gives a non-zero exit status. A warning does neither.
    """
    from fktke_flwr.processes.ray_cluster import require_ray
    from fktke_flwr.runs.preflight import check_federation

    checked, _ = check_federation(federation, read_settings(assignments, strategy=strategy))
    with checked.noting_errors():
        require_ray()
    for kind, messages in (("error", checked.errors), ("warning", checked.warnings)):
        for message in messages:
            print(f"{kind}: {message}")
    if checked.errors:
        raise typer.Exit(1)
    print(
        f"Ready to run: {len(checked.clients)} clients, {len(checked.labels)} labels,"
        f" {len(checked.public):,} public {checked.public.noun}s and"
        f" {len(checked.test):,} test rows."
    )
