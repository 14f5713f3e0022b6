"""`fktke trial`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr import limits
from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments, LabelColumn, TextColumn
from fktke_flwr.cli.progress import running


def trial(
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="Name your own table of labelled texts.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the trial here.")],
    public: Annotated[
        str | None, typer.Option(metavar="FILE", help="Use these texts as the public set.")
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Take descriptions and examples from this labels.txt."),
    ] = None,
    clients: Annotated[
        int, typer.Option(min=2, max=100, metavar="N", help="Make up to N pretend partners.")
    ] = 5,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Seed every random draw.")] = None,
    text_column: TextColumn = "text",
    label_column: LabelColumn = "label",
    assignments: Assignments = None,
) -> None:
    """Find out whether a federation would be worth it, before anybody shares anything.

    The table is cut into pretend partners, who work alone, federated and pooled.
    """
    from fktke_flwr.data.examples import Examples, Layout
    from fktke_flwr.data.labels import read_label_file
    from fktke_flwr.evaluation.results import REPORT_FILE
    from fktke_flwr.runs.options import resolve_settings

    settings = read_settings(assignments, seed=seed)
    of_table = {key: settings.pop(key) for key in vars(Layout()) if key in settings}
    how = resolve_settings({"text_column": text_column, "label_column": label_column} | of_table)
    examples, texts = Layout.of(how).read(table), Examples([])
    described = read_label_file(labels, how.encoding) if labels else {}
    if public:
        texts = Layout.of(how, labelled=False).read(public, most_rows=limits.PUBLIC_TEXTS)

    from fktke_flwr.simulation.trial import run_trial

    with running() as progress:
        found = run_trial(examples, texts, described, clients, out, settings, progress)
    for key, way in found.ways.items():
        print(f"{getattr(found, key):6.1%}  {way}")
    for one in found.outcomes:
        terms = f"epsilon={one.epsilon:g}" if one.epsilon else "no epsilon"
        print(
            f"Partners {one.partners}, {terms}: all classes {one.all_classes}, own traffic"
            f" {one.own_traffic}"
        )
    print(f"{found.about_epsilon}\n{found.in_words}\nReport: {out / REPORT_FILE}")
