"""The manual builds, and agrees with the code and the committed results. `make docs` mends it."""

import re
import subprocess
import sys

from experiments.catalogue import TABLES, measurements
from experiments.harness.tables import cells_of
from experiments.publishing.pages import PLACE, blocks, filled_pages, pages
from tests.support import ROOT


def test_every_generated_place_is_current():
    assert [page.name for page, text in filled_pages().items() if page.read_text() != text] == []


def test_every_table_and_reference_has_a_place():
    placed = {name for page in pages() for name in PLACE.findall(page.read_text())}
    assert placed == set(blocks())


def test_the_results_hold_only_what_a_table_shows():
    assert set(measurements().lines) <= set(cells_of(TABLES.values()))


def test_the_site_builds_strictly_and_loads_nothing_from_elsewhere(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, check=True)
    html = "".join(page.read_text() for page in tmp_path.glob("*.html"))
    assert "predict_proba" in html
    assert not re.findall(r'<(?:script|link|img)[^>]*"(?:https?:)?//[^>]*', html)


def test_every_test_that_the_security_review_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/trust.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    assert len(named) > 15
    assert named <= set(re.findall(r"def (test_\w+)", sources))
