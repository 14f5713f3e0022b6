"""`fktke export`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.cli.options import Client, Encoding, SharedLabels, TextColumn
from fktke_flwr.cli.progress import remark, stopwatch
from fktke_flwr.errors import counted


def export(
    client: Client,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the export to this new folder.")],
    int8: Annotated[bool, typer.Option("--int8", help="Quantise the transformer.")] = False,
    check_on: Annotated[
        str | None,
        typer.Option(metavar="TEXTS", help="Check the export on this table, not on public texts."),
    ] = None,
    shared_labels: SharedLabels = False,
    text_column: TextColumn = "text",
    encoding: Encoding = "utf-8",
) -> None:
    """Write a client, with its memory and corrections, for ONNX Runtime."""
    from fktke_flwr.data.examples import Layout

    layout = Layout(text_column, None, encoding=encoding)
    texts = layout.read(check_on).texts if check_on else []

    from fktke_flwr.export import writing as exporting

    found = exporting.export(
        client, out, stopwatch(), int8=int8, shared_labels=shared_labels, texts=texts
    )
    kept = f", and keeps {counted(found.corrections, 'correction')}" if found.corrections else ""
    checked = counted(found.texts, "text" if texts else "sample text")
    print(f"The export agrees with the client on {found.share:.1%} of {checked}{kept}.")
    remark(f"{out} holds embeddings of the client's examples, so keep it as private as {client}.")
