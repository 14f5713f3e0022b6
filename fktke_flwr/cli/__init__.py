"""The `fktke` command. Each command imports what it needs when it runs, so that help is quick."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fktke_flwr.cli import (
    audit,
    check,
    compare,
    coordinator,
    correct,
    delete,
    demo,
    forget,
    peers,
    predict,
    report,
    run,
    serve,
    site,
    split,
    strategies,
    traces,
    vouch,
)
from fktke_flwr.errors import FktkeError
from fktke_flwr.runtime.collector import collect_less_often

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for _command in (
    demo.demo,
    split.split,
    check.check,
    audit.audit,
    run.run,
    compare.compare,
    report.report,
    strategies.strategies,
    predict.predict,
    serve.serve,
    traces.traces,
    peers.peers,
    vouch.vouch,
    forget.forget,
    delete.delete,
    correct.correct,
):
    app.command(cls=predict.PredictCommand if _command is predict.predict else None)(_command)
app.add_typer(coordinator.app, name="coordinator")
app.add_typer(site.app, name="site")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("fktke-flwr"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Text classifiers that teach each other in one exchange of labels."""


def main() -> None:
    """Run the command line. A failure that the user can mend gets a message and no traceback."""
    collect_less_often()
    try:
        app(prog_name="fktke")
    except (FktkeError, OSError) as error:
        sys.exit(f"error: {error}")
