"""Fill the marked places of the Markdown pages."""

import re
from pathlib import Path

from experiments.catalogue import EXPERIMENTS, measurements
from experiments.harness.rendering import markdown, render
from experiments.harness.tables import cells_of
from experiments.harness.versions import ROOT
from experiments.publishing.references import references

PLACE = re.compile(r"<!-- generated: ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)


def pages() -> list[Path]:
    """Return every Markdown page."""
    return sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks() -> dict[str, str]:
    """Return what belongs in each place, by its name."""
    tables = {
        table.name: render(table, measurements(experiment))
        for experiment, tables in EXPERIMENTS.items()
        for table in tables
    }
    return {**tables, **references(), "coverage": _coverage()}


def filled_pages() -> dict[Path, str]:
    """Return each page as it should be."""
    content = blocks()

    def fill(place: re.Match[str]) -> str:
        return f"<!-- generated: {place[1]} -->\n\n{content[place[1]]}\n\n<!-- end -->"

    return {page: PLACE.sub(fill, page.read_text(encoding="utf-8")) for page in pages()}


def _coverage() -> str:
    rows = []
    for name, tables in EXPERIMENTS.items():
        cells, lines = cells_of(tables), measurements(name).lines
        origins = [lines[key]["origin"] for key in cells if key in lines]
        versions = sorted({f"`{one['code']}`" for one in origins})
        tables_named = ", ".join(f"`{table.name}`" for table in tables)
        done = f"{len(origins)} of {len(cells)}"
        rows.append([f"`make experiments-{name}`", tables_named, done, ", ".join(versions)])
    return markdown(["target", "tables", "cells measured", "code version"], rows)
