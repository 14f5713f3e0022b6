"""The docs agree with the code and with the committed results. `make docs` mends them."""

import re
import sys
from types import ModuleType

import numpy as np
import pytest

from experiments.catalogue import EXPERIMENTS, measurements
from experiments.harness.tables import cells_of
from experiments.publishing.figures import figures
from experiments.publishing.pages import PLACE, blocks, filled_pages, pages
from fktke_flwr.models.baselines.classifier import Classifier
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runs import registry
from fktke_flwr.simulation.in_process import run_in_process
from tests.support import HOLDINGS, ROOT, TINY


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


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_result_file_holds_only_what_a_table_shows(name):
    assert set(measurements(name).lines) <= set(cells_of(EXPERIMENTS[name]))


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_contributors_example_is_a_working_method(shared_federation, tmp_path, monkeypatch):
    guide = (ROOT / "CONTRIBUTING.md").read_text()
    server, client, entry = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    for name, code in [("strategies", server), ("fktke_flwr.baselines", client)]:
        monkeypatch.setitem(sys.modules, name := f"{name}.trimmed_mean", ModuleType(name))
        exec(code, vars(sys.modules[name]))
    monkeypatch.setitem(registry.METHODS, *eval(f"{{{entry}}}", vars(registry)).popitem())

    settings = {"strategy": "trimmed-mean", "backbone": TINY, "trim_share": 0.4}
    results = run_in_process(shared_federation, tmp_path, settings)

    stored = [Classifier.load(tmp_path / "clients" / name, Hardware()) for name in HOLDINGS]
    median = np.median([one.local.vector() for one in stored], axis=0)
    np.testing.assert_array_equal(stored[0].learnt.members[0].vector(), median)
    assert results["clients"]["east"]["query_gain"] > 0


def test_every_test_that_the_security_page_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/threat-model.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    assert len(named) > 20
    assert named <= set(re.findall(r"def (test_\w+)", sources))
