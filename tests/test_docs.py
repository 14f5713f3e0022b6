"""The docs agree with the code and with the committed results. `make docs` mends them."""

import re

import pytest

from experiments.catalogue import TABLES, measurements
from experiments.harness.tables import cells_of
from experiments.publishing.figures import figures
from experiments.publishing.pages import PLACE, blocks, filled_pages, pages
from tests.support import ROOT


def test_every_generated_place_is_current():
    assert [page.name for page, text in filled_pages().items() if page.read_text() != text] == []


def test_every_table_and_reference_has_a_place():
    placed = {name for page in pages() for name in PLACE.findall(page.read_text())}
    assert placed == set(blocks())


def test_the_charts_show_the_committed_figures():
    def words(svg):
        return re.findall(r">([^<]+)</text>", svg)

    for path, svg in figures().items():
        assert words(path.read_text()) == words(svg) != []


def test_the_results_hold_only_what_a_table_shows():
    assert set(measurements().lines) <= set(cells_of(TABLES.values()))


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_test_that_the_security_page_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/threat-model.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    assert len(named) > 20
    assert named <= set(re.findall(r"def (test_\w+)", sources))
