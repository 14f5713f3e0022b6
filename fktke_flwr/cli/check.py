"""`fktke check`."""

import typer

from fktke_flwr.cli.options import Assignments, Federation, Strategy, read_settings


def check(
    federation: Federation, strategy: Strategy = None, assignments: Assignments = None
) -> None:
    """Report every problem in a federation, with no model loaded.

    Errors would stop a run, and give a non-zero exit. Warnings would not.
    """
    from fktke_flwr.runtime.fitness import check_federation
    from fktke_flwr.settings import Settings, parse

    survey, _ = check_federation(
        federation, parse(Settings, read_settings(assignments, strategy=strategy))
    )
    for kind, messages in (("error", survey.errors), ("warning", survey.warnings)):
        for message in messages:
            print(f"{kind}: {message}")
    if survey.errors:
        raise typer.Exit(1)
    print(
        f"Ready to run: {len(survey.clients)} clients, {len(survey.labels)} labels,"
        f" {len(survey.public):,} public {survey.public.noun}s and {len(survey.test):,} test rows."
    )
