"""`fktke predict`."""

import re
import sys
from dataclasses import replace
from typing import Annotated

import click
import typer
from typer.core import TyperCommand

from fktke_flwr.cli.options import (
    Abstain,
    ClientOrExport,
    DeviceOption,
    Encoding,
    MinConfidence,
    PrecisionOption,
    SharedLabels,
    TextColumn,
)
from fktke_flwr.cli.output import Format, FormatOption, print_rows
from fktke_flwr.cli.progress import remark
from fktke_flwr.errors import FktkeError

_OWN_RAY = "local"


class PredictCommand(TyperCommand):
    """This command lets `--ray` stand alone, since Typer has no options with an optional value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Give `--ray` its default, unless an address follows."""
        filled = [
            f"--ray={_OWN_RAY}" if word == "--ray" and not _is_address(following) else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, filled)


def predict(
    client: ClientOrExport,
    texts: Annotated[
        str,
        typer.Argument(
            metavar="TEXTS", help="Name a table, a .txt file with one text a line, or images."
        ),
    ],
    no_memory: Annotated[
        bool, typer.Option("--no-memory", help="Answer with the task model alone.")
    ] = False,
    no_prompts: Annotated[
        bool,
        typer.Option("--no-prompts", help="Answer with the recalled label, which is faster."),
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the trace and the peers behind each answer.")
    ] = False,
    abstain: Abstain = 0,
    min_confidence: MinConfidence = 0,
    ray: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:PORT]",
            help="Spread the work over Ray actors, here or on the cluster with this head.",
        ),
    ] = None,
    text_column: TextColumn = "text",
    keep: Annotated[
        str, typer.Option(metavar="COLUMN,...", help="Put these columns of TEXTS first, as typed.")
    ] = "",
    top: Annotated[int, typer.Option(min=1, metavar="K", help="Give the K likeliest labels.")] = 1,
    shared_labels: SharedLabels = False,
    encoding: Encoding = "utf-8",
    form: FormatOption = Format.CSV,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Classify texts or images, and print one row for each."""
    from fktke_flwr.data import inputs
    from fktke_flwr.data.images import open_images

    kept = tuple(dict.fromkeys(filter(None, map(str.strip, keep.split(",")))))
    table = inputs.TextTable(texts, text_column, kept, encoding)
    if has_images := open_images(texts, [text_column]) is not None:
        if kept:
            raise FktkeError("--keep needs a table of texts; an image is named by its path or row")
        inputs.check_image_table(texts, text_column)
    else:
        for warning in table.check():
            remark(f"warning: {warning}")
    cluster = None if ray == _OWN_RAY else ray
    if cluster:
        from fktke_flwr.processes.ray_cluster import require_listening

        require_listening(cluster)  # Before the models load.

    from fktke_flwr.predictors.loading import load
    from fktke_flwr.predictors.onnx_reader import EXPORT_FILE
    from fktke_flwr.serving.answers import AnswerOptions

    options = AnswerOptions(
        memory=not no_memory,
        prompts=not no_prompts,
        abstain=abstain,
        min_confidence=min_confidence,
        shared_labels=shared_labels,
        top=top,
        explain=explain,
        kept=kept,
        device=device,
        precision=precision,
    )
    # With Ray the actors have the device, which this machine need not.
    here = "cpu" if ray and not (client / EXPORT_FILE).exists() else device
    predictor = load(
        client,
        prompts=options.prompts,
        shared_labels=shared_labels,
        device=here,
        precision=precision,
    )
    options.require_offered(predictor)
    if predictor.takes_images != has_images:
        held, wanted = ("images", "texts") if has_images else ("texts", "images")
        raise FktkeError(f"{texts} holds {held}, and {predictor.name} classifies {wanted}")

    batches = inputs.stream_images(texts, text_column) if has_images else table.batches()
    columns = options.columns()
    if ray is None:
        print_rows(columns, (row for one in batches for row in options.rows(predictor, one)), form)
        return

    from fktke_flwr.processes.ray_cluster import connected

    options = replace(options, device="cpu") if predictor.is_export else options
    stdout = sys.stdout  # While connected, that name is left to Ray.
    with connected(cluster) as nodes:
        from fktke_flwr.serving.ray_predict import predict_on_ray

        print_rows(columns, predict_on_ray(client, options, batches, nodes, remark), form, stdout)


def _is_address(word: str) -> bool:
    """Accept a malformed address too, so that an error can name its fault."""
    return bool(re.fullmatch(r"(\w+://)?[\w.-]+:\w*|(\d+\.){3}\d+|auto|local|localhost", word))
