"""`fktke split`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fktke_flwr import limits
from fktke_flwr.cli.options import Encoding, LabelColumn, LabelSeparator, TextColumn
from fktke_flwr.cli.progress import remark
from fktke_flwr.errors import counted

_TABLE = "Name a file, or a data set as NAME[:CONFIG][@SPLIT]."


def split(
    train: Annotated[
        str,
        typer.Argument(
            metavar="TRAIN", help=f"Labelled texts or images to split are in TRAIN. {_TABLE}"
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FED", help="Write to this new folder.")],
    partition: Annotated[
        Literal["pathological", "dirichlet", "iid"],
        typer.Option(help="Give each client a few classes, uneven shares of each, or even shares."),
    ],
    test: Annotated[
        str | None, typer.Option("--test", metavar="TEST", help=f"Use this test set. {_TABLE}")
    ] = None,
    clients: Annotated[
        int, typer.Option(min=2, max=limits.CLIENTS, metavar="N", help="Make N clients.")
    ] = 10,
    seed: Annotated[int, typer.Option(min=0, metavar="S", help="Seed every random draw.")] = 0,
    public_share: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Make this share of TRAIN public, or with 0 none."),
    ] = 0.3,
    test_share: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Hold out this share of TRAIN in place of --test."),
    ] = 0.0,
    classes_per_client: Annotated[
        int | None,
        typer.Option(
            metavar="M",
            help="Give each client M classes under pathological. The default is 30% of all.",
        ),
    ] = None,
    alpha: Annotated[
        float, typer.Option(metavar="A", help="A smaller A makes dirichlet's shares more uneven.")
    ] = 0.1,
    text_column: TextColumn = "text",
    label_column: LabelColumn = "label",
    label_separator: LabelSeparator = "",
    encoding: Encoding = "utf-8",
) -> None:
    """Make a federation folder from one labelled table."""
    from fktke_flwr.data.examples import Layout
    from fktke_flwr.data.images import test_part_beside
    from fktke_flwr.data.partitions import Split, split_into_federation

    layout = Layout(text_column, label_column, label_separator, encoding)
    examples = layout.read(train)
    if not (test or test_share):
        test = test_part_beside(train)
    test_examples = layout.read(test, part="test") if test else None
    how = Split(partition, clients, seed, public_share, test_share, classes_per_client, alpha)
    for name, own in split_into_federation(examples, test_examples, how, out).items():
        print(f"{name}: {counted(len(own), 'example')} of {counted(len(set(own.labels)), 'class')}")
    remark(f"Wrote {out}.")
