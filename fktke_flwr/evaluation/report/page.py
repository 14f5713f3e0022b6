"""Put report.html together. Jinja escapes every value, and the page has no script."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import jinja2
from rich.filesize import decimal

from fktke_flwr.errors import FktkeError, counted
from fktke_flwr.evaluation import comparison
from fktke_flwr.evaluation.details import VERDICTS, Details, Edit, verdict
from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.evaluation.report import maps
from fktke_flwr.evaluation.report.chart import Point, accuracy_against_bytes
from fktke_flwr.evaluation.report.curves import curve_charts
from fktke_flwr.evaluation.report.runs import Entry, find_entries
from fktke_flwr.evaluation.results import REPORT_FILE, RESULTS_FILE
from fktke_flwr.evaluation.sweep import Grid
from fktke_flwr.files import write_atomically

_MOST_EXAMPLES = 5


def is_report(path: Path) -> bool:
    """Tell a page that `write_report` made from somebody else's file of the same name."""
    with path.open("rb") as file:
        return b": fktke report</title>" in file.read(4096)


def require_no_foreign_report(folder: Path) -> None:
    """Refuse a folder in which the report would overwrite somebody else's file."""
    if (path := folder / REPORT_FILE).exists() and not is_report(path):
        raise FktkeError(f"{path} is not fktke's and would be overwritten; move it away")


def write_report(folder: Path, sends: Mapping[str, str]) -> Path:
    """Write the page into `folder`. `sends` says, by strategy, what leaves a client."""
    entries, skipped = find_entries(folder)
    for run in chain.from_iterable(one.seeds for one in entries):  # Older results do not say.
        run["sends"] = run["sends"] or sends.get(run["strategy"], "unknown")
    require_no_foreign_report(folder)
    first = next((one for one in entries if one.results["strategy"] == "fktke"), entries[0])
    points, grid = _points(entries, first), Grid.read(folder)
    return write_page(
        folder,
        "page.html",
        title=folder.resolve().name,
        is_comparison=not (folder / RESULTS_FILE).exists(),
        entries=entries,
        first=first,
        skipped=skipped,
        is_mixed=not grid.redraws_split
        and len({one.details.data_digest for one in entries if one.details}) > 1,
        chart=points and accuracy_against_bytes(points),
        curves=list(curve_charts(entries, grid)),
        spread=grid.spread,
    )


class EditExamples(NamedTuple):
    """How many of all clients' edits had one verdict, and some of them with their clients."""

    verdict: str
    total: int
    shown: list[tuple[str, Edit]]


def edit_examples(details: Details) -> list[EditExamples]:
    """Return examples of each verdict that occurs. The clients take turns, and no text repeats."""
    turns = zip_longest(*([(n, e) for e in one.edits] for n, one in details.clients.items()))
    edits = [pair for pair in chain.from_iterable(turns) if pair]
    found = []
    for kind in VERDICTS:
        by_row: dict[int, tuple[str, Edit]] = {}
        for name, edit in edits:
            if verdict(edit.truth, edit.before, edit.after) == kind:
                by_row.setdefault(edit.row, (name, edit))
        if total := sum(one.verdicts.get(kind, 0) for one in details.clients.values()):
            found.append(EditExamples(kind, total, list(by_row.values())[:_MOST_EXAMPLES]))
    return found


def without_peers(scores: Scores) -> float | None:
    """Return what gains are stated against. Older results have only the task model's."""
    alone = scores.get("accuracy_without_peers")
    return scores["accuracy_before"] if alone is None else alone


def _points(entries: Sequence[Entry], first: Entry) -> list[Point]:
    points = [
        Point(one.name, one.traffic, accuracy, one.results["strategy"] == "fktke")
        for one in entries
        if (accuracy := one.mean("accuracy_after")) is not None
    ]
    has_local = any(one.results["strategy"] == "local" for one in entries)
    if (
        not has_local
        and (alone := first.mean("accuracy_without_peers") or first.mean("accuracy_before"))
        is not None
    ):
        points.append(Point("each client alone", 0, alone))
    return points


def _source(name: str) -> str:
    """A template's file ends in .md, since Flower's app bundle takes no HTML and no CSS."""
    return (Path(__file__).with_name("templates") / f"{name}.md").read_text(encoding="utf-8")


def write_page(folder: Path, template: str, **values: object) -> Path:
    """Fill a template in, and write it into `folder` as report.html."""
    page = _templates().get_template(template).render(values)
    write_atomically(folder / REPORT_FILE, page.encode(errors="replace"))
    return folder / REPORT_FILE


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=lambda share: "-" if share is None else f"{share:.1%}",
        size=lambda size: decimal(round(size)) if size else "0",
        counted=counted,
    )
    environment.globals.update(
        comparison=comparison,
        maps=maps,
        edit_examples=edit_examples,
        without_peers=without_peers,
        version=version("fktke-flwr"),
    )
    return environment
