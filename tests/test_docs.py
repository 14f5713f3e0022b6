"""The docs agree with the code and with the committed results. `make docs` mends them."""

import re
import sys
from types import ModuleType
from unittest.mock import Mock

import numpy as np
import pytest
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters

from experiments.catalogue import EXPERIMENTS, measurements
from experiments.harness.tables import cells_of
from experiments.publishing.figures import figures
from experiments.publishing.pages import PLACE, blocks, filled_pages, pages
from fktke_flwr.evaluation.results import read_scores
from fktke_flwr.runtime import methods
from fktke_flwr.runtime.seat import client_for
from tests.support import HOLDINGS, ROOT, make_site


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
    for name, code in [("strategies.median", server), ("fktke_flwr.clients.median", client)]:
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        exec(code, vars(sys.modules[name]))
    monkeypatch.setitem(methods.METHODS, *eval(f"{{{entry}}}", vars(methods)).popitem())

    sites = [make_site(tmp_path / n, shared_federation, n, strategy="median") for n in HOLDINGS]
    sent = [client_for(site).fit([], {"round": 1})[0] for site in sites]
    ok = Status(Code.OK, "")
    replies = {at: FitRes(ok, ndarrays_to_parameters(one), 0, {}) for at, one in enumerate(sent)}
    combined = sys.modules["strategies.median"].Median(Mock(), Mock(), Mock())._combine(replies)
    np.testing.assert_array_equal(combined[0], np.sort([one[0] for one in sent], axis=0)[1])
    client_for(sites[0]).evaluate(combined, {"round": 1})
    assert read_scores(tmp_path / "east")["query_gain"] > 0
