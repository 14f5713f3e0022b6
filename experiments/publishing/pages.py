"""Fill the marked places of the Markdown pages."""

import re
from pathlib import Path

import tomli_w

from experiments.bench.figures import RESULTS, KeptFigures
from experiments.catalogue import TABLES, measurements
from experiments.harness.rendering import render
from experiments.publishing.references import references
from fktke_flwr.runs.options import run_config_defaults
from fktke_flwr.sources import ROOT

PLACE = re.compile(r"<!-- generated: ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)
_RUN_CONFIG = re.compile(r"(?<=# generated: settings\n).*?(?=# end)", re.DOTALL)
_BENCHMARKS = ["commands", "clients", "prediction", "export", "review"]


def pages() -> list[Path]:
    """Return every Markdown page."""
    return sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks() -> dict[str, str]:
    """Return what belongs in each place, by its name."""
    kept = measurements()
    tables = {name: render(table, kept) for name, table in TABLES.items()}
    return tables | references() | {"bench": KeptFigures(RESULTS).render(_BENCHMARKS)}


def filled_pages() -> dict[Path, str]:
    """Return each page as it should be, and pyproject.toml with every setting declared."""
    content = blocks()

    def fill(place: re.Match[str]) -> str:
        return f"<!-- generated: {place[1]} -->\n\n{content[place[1]]}\n\n<!-- end -->"

    filled = {page: PLACE.sub(fill, page.read_text(encoding="utf-8")) for page in pages()}
    project = ROOT / "pyproject.toml"
    declared = tomli_w.dumps(run_config_defaults())
    return filled | {project: _RUN_CONFIG.sub(declared, project.read_text(encoding="utf-8"))}
