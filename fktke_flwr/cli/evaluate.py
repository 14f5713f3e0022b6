"""`fktke evaluate`."""

import json
from typing import Annotated, Literal

import typer

from fktke_flwr.cli.options import (
    Abstain,
    ClientOrExport,
    Encoding,
    LabelSeparator,
    MinConfidence,
    ReviewedColumn,
    SharedLabels,
    TextColumn,
)
from fktke_flwr.cli.output import print_table


def evaluate(
    client: ClientOrExport,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="Name a labelled table.")],
    form: Annotated[
        Literal["text", "json"], typer.Option("--format", help="Choose the output's format.")
    ] = "text",
    abstain: Abstain = 0,
    min_confidence: MinConfidence = 0,
    target_accuracy: Annotated[
        float | None,
        typer.Option(
            metavar="P", help="Find the --min-confidence from which answers are this often right."
        ),
    ] = None,
    text_column: TextColumn = "text",
    label_column: ReviewedColumn = None,
    label_separator: LabelSeparator = "",
    shared_labels: SharedLabels = False,
    encoding: Encoding = "utf-8",
) -> None:
    """Score a client on a labelled table, with its memory and without."""
    from fktke_flwr.data.examples import Layout
    from fktke_flwr.evaluation.assessment import assess, assessment_tables, routing_in_words
    from fktke_flwr.evaluation.review import read_reviewed
    from fktke_flwr.predictors.loading import load

    layout = Layout(text_column, label_column, label_separator, encoding)
    examples, _ = read_reviewed(table, layout)
    found = assess(
        load(client, shared_labels=shared_labels),
        examples,
        abstain,
        min_confidence,
        target_accuracy,
    )
    if form == "json":
        print(json.dumps(found, indent=2))
        return
    for one in assessment_tables(found):
        print_table(one)
    if "coverage" in found:
        print(routing_in_words(found, target_accuracy))
