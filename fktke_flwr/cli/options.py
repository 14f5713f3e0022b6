"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.errors import FktkeError

Federation = Annotated[Path, typer.Argument(metavar="FED", help="A federation folder.")]
Client = Annotated[Path, typer.Argument(metavar="CLIENT", help="A folder RUN/clients/NAME.")]
RunFolder = Annotated[Path, typer.Option("--out", metavar="RUN", help="The folder to write to.")]
Strategy = Annotated[
    str | None, typer.Option(metavar="NAME", help="fktke by default; see `fktke strategies`.")
]
TextColumn = Annotated[
    str,
    typer.Option(
        "--text-column", "--image-column", metavar="NAME", help="The column of the texts or images."
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; see docs/settings.md."),
]


def read_settings(assignments: list[str] | None, **options: object) -> dict[str, object]:
    """Combine `--set` with the options that stand for a setting."""
    settings = {key: value for key, value in options.items() if value is not None}
    for assignment in assignments or []:
        written, equals, value = assignment.partition("=")
        key = written.strip().lower().replace("-", "_")
        if not equals:
            raise FktkeError(f"--set {assignment}: write it as KEY=VALUE")
        if str(settings.setdefault(key, value.strip())) != value.strip():
            raise FktkeError(f"the setting {key} is given twice, as {settings[key]} and {value}")
    return settings
