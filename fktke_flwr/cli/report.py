"""`fktke report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    folder: Annotated[
        Path, typer.Argument(metavar="RUN_OR_DIR", help="Name the --out of `run` or `compare`.")
    ],
) -> None:
    """Write report.html, one self-contained page, into the folder, and print its path."""
    from fktke_flwr.simulation import launcher

    print(launcher.report(folder))
