"""The `fktke` command. Each command imports what it needs when it runs, so that help is quick."""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from fktke_flwr.cli import coordinator, predict, site
from fktke_flwr.cli.progress import remark
from fktke_flwr.errors import FktkeError
from fktke_flwr.processes.environment import collect_less_often, import_own_strategies
from fktke_flwr.progress import reporting

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
# Each is a function in the module of the same name. The help lists them in this order.
_FEDERATING = "demo trial split check audit run compare report align strategies"
_USING = "predict evaluate serve export review correct traces peers vouch forget delete withdraw"
for _name in f"{_FEDERATING} {_USING}".split():
    _command = getattr(import_module(f"{__name__}.{_name}"), _name)
    app.command(cls=predict.PredictCommand if _name == "predict" else None)(_command)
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
    """Let organisations' text classifiers teach each other, and share neither data nor weights.

    The method is FKT-KE, Federated Knowledge Transfer through Knowledge Editing: each client labels
    the same shared texts, and keeps its peers' labels in a memory beside its frozen model.
    """


def main() -> None:
    """Run the command line. A failure that the user can mend gets a message and no traceback."""
    collect_less_often()
    import_own_strategies()
    try:
        with reporting(remark):
            app(prog_name="fktke")
    except FktkeError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"error: {cause}")
