"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def _known_encoding(name: str) -> str:
    from fktke_flwr.settings import Settings, parse

    return parse(Settings, {"encoding": name}).encoding


Federation = Annotated[Path, typer.Argument(metavar="FED", help="Name a federation's folder.")]
Client = Annotated[Path, typer.Argument(metavar="CLIENT", help="Name a folder RUN/clients/NAME.")]
ClientOrExport = Annotated[
    Path, typer.Argument(metavar="CLIENT", help="Name a folder RUN/clients/NAME, or an export.")
]
RunFolder = Annotated[Path, typer.Option("--out", metavar="RUN", help="Write the run here.")]
Strategy = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Choose a method from `fktke strategies`. The default is fktke."
    ),
]
TextColumn = Annotated[
    str,
    typer.Option(
        "--text-column",
        "--image-column",
        metavar="NAME",
        help="Read texts or images from this column, or texts from several, as in subject,body.",
    ),
]
LabelColumn = Annotated[
    str, typer.Option("--label-column", metavar="NAME", help="Read labels from this column.")
]
ReviewedColumn = Annotated[
    str | None,
    typer.Option(
        "--label-column",
        metavar="NAME",
        help="Read labels from this column, not from correct_label or else label.",
    ),
]
LabelSeparator = Annotated[
    str, typer.Option(metavar="SIGN", help="Read a cell with this sign in it as several labels.")
]
Encoding = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        callback=_known_encoding,
        help="Read a table of plain text in this encoding.",
    ),
]
SharedLabels = Annotated[
    bool,
    typer.Option("--shared-labels", help="Answer in the federation's labels, not in own names."),
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option("--device", help="Run the model here. auto takes a GPU if there is one."),
]
PrecisionOption = Annotated[
    Literal["auto", "float32", "bfloat16"],
    typer.Option(
        "--precision",
        help="Run the model in this precision. auto takes bfloat16 on a GPU,"
        " and on a CPU only for a first try behind the prompts.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; see docs/settings.md."),
]
Abstain = Annotated[
    float,
    typer.Option(
        metavar="SHARE",
        help="Leave unfamiliar texts unlabelled, and about this share of ordinary ones. Try 0.05.",
    ),
]
MinConfidence = Annotated[
    float,
    typer.Option(metavar="P", help="Leave a text unlabelled if the confidence is below this."),
]
