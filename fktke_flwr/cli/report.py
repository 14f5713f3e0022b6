"""`fktke report`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.cli.progress import stopwatch


def report(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="RUN|DIR|SITE", help="Name the --out of `run` or `compare`, or a site's folder."
        ),
    ],
) -> None:
    """Write report.html, one self-contained page, into the folder, and print its path."""
    from fktke_flwr.deployment.site_folder import CONFIG_FILE, SiteFolder
    from fktke_flwr.simulation import launcher

    if (folder / CONFIG_FILE).exists():
        from fktke_flwr.deployment.site_report import write_site_report

        print(write_site_report(SiteFolder.open(folder), stopwatch()))
    else:
        print(launcher.report(folder))
