"""`fktke align`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.cli.output import Format, FormatOption, print_rows
from fktke_flwr.cli.progress import remark
from fktke_flwr.errors import counted


def align(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="Name the folder of a run of fktke.")],
    write: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write a draft of each client's labels table here."),
    ] = None,
    form: FormatOption = Format.CSV,
) -> None:
    """Suggest which labels of different clients mean the same, from their claims alone.

    Nothing is merged until you put the drafts into the clients' settings and run again.
    """
    import joblib

    from fktke_flwr.deployment.protocol import read_any_plan

    plan = read_any_plan(run)

    from fktke_flwr.method.alignment import Pair
    from fktke_flwr.models.hardware import Hardware
    from fktke_flwr.runs.alignment import Alignment

    found = Alignment.of(run, plan, Hardware.for_training("auto", joblib.cpu_count()))
    drafts = found.write_drafts(write) if write else None
    print_rows(Pair._fields, (pair._asdict() for pair in found.pairs), form)
    if drafts is not None:
        remark(
            f"Wrote {counted(len(drafts), 'draft')} to {write}. Check each, add it to its client's"
            " TOML file, take the old names out of any labels.txt, and run again."
        )
