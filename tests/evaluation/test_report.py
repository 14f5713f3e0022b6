"""report.html, as headless Chromium shows it."""

import json
import os
import random
import re
import shutil

import pytest

import fktke_flwr
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.details import Change, Details
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.files import write_json
from tests import support
from tests.support import HOLDINGS, LABELS, needs

MARKUP = "<img src=x onerror=alert(1)>\"'</table><script>document.title='run'</script>$x^$ &amp;"
A4_PIXELS = 700  # Within the margins.
in_chromium = needs("chromium", "chromedriver")


@pytest.fixture
def copy(run, tmp_path):
    """Return a function that copies the run's figures, with none of its classifiers."""

    def to(name):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        for file in ("results.json", "details.json"):
            shutil.copy(run / file, folder)
        return folder

    return to


def shown(browser, page, width=1100, media="screen"):
    """Open the page, and return a function that gives the texts of a selector's elements."""
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
    browser.get(page.as_uri())
    script = (
        "return [...document.querySelectorAll(arguments[0])].map(one => one.textContent.trim())"
    )
    return lambda selector: browser.execute_script(script, selector)


def change_results(folder, change):
    results = read_results(folder)
    change(results)
    write_json(folder / "results.json", results)


@in_chromium
def test_a_runs_page_shows_its_own_figures(browser, run):
    texts, details = shown(browser, run / "report.html"), Details.read(run)
    scores = read_results(run)["clients"]
    assert texts(".clients tbody th")[: len(HOLDINGS)] == list(HOLDINGS)
    after = [f"{one['accuracy_after']:.1%}" for one in scores.values()]
    assert texts(".clients td.after")[::2] == after

    test = support.held_out()
    answers = fktke_flwr.load(run / "clients" / "east").predict(test.texts)
    births = [said for said, truth in zip(answers, test.labels, strict=True) if truth == "birth"]
    assert texts(".heat tbody th") == [*LABELS, *HOLDINGS]
    assert texts(".heat td")[0] == f"{100 * births.count('birth') / len(births):+.0f}"
    assert len(texts(".heat td.own")) == 2 * len(HOLDINGS) + len(HOLDINGS)

    traces = fktke_flwr.load(run / "clients" / "east").traces(peer="west")
    lessons = sum(trace.label not in HOLDINGS["east"] for trace in traces)
    assert texts(".heat td")[len(LABELS) * len(HOLDINGS) + 2] == str(lessons)
    edits = sum(sum(one.verdicts.values()) for one in details.clients.values())
    assert edits == round(len(test) * sum(one["edit_rate"] for one in scores.values()))
    assert any("should be" in one for one in texts(".edits small"))
    assert set(texts(".edits td:first-child q")) <= set(test.texts)
    assert set(texts(".edits td:last-child q")) <= set(support.public_texts())
    assert texts(".peers td:nth-child(5)") == ["no bound"] * 3


@in_chromium
def test_markup_in_texts_labels_and_names_stays_text(browser, copy):
    name = MARKUP.replace("/", "")
    for folder in (copy(f"{name}/{name}"), copy(f"{name}/other")):
        for file in folder.iterdir():
            marked = re.sub(
                r'"(east|eye)"|("(?:source_)?text": ")(?!")',
                lambda found: (found[2] or '"') + json.dumps(MARKUP)[1 : -1 if found[2] else None],
                file.read_text().replace('"west"', '"w"'),
            )
            file.write_text(marked)
    texts = shown(browser, fktke_flwr.report(folder.parent))
    assert texts("script, img") == []
    assert browser.title == f"{name}: fktke report"
    assert texts(".clients tbody th")[0] == MARKUP
    assert texts("details[open] .heat tbody th").count(MARKUP) == 2
    assert all(one.startswith(MARKUP) for one in texts("q")) and texts("q")  # noqa: PT018
    assert any(name[:15] in one for one in texts("svg text"))
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


@pytest.mark.soak
@in_chromium
@pytest.mark.parametrize(("width", "media"), [(1100, "screen"), (A4_PIXELS, "print")])
def test_150_classes_and_50_clients_fit_the_page(browser, copy, width, media):
    folder, rng = copy("large"), random.Random(0)
    names = [f"regional-hospital-{number:02}" for number in range(50)]
    labels = [f"balance_not_updated_after_cheque_deposit_{number}" for number in range(150)]
    details = Details.read(folder)
    change = {
        "by_class": {label: Change(rng.random(), rng.random()) for label in labels},
        "teachers": {name: rng.randrange(2000) for name in names},
    }
    details.clients = dict.fromkeys(names, details.clients["east"].model_copy(update=change))
    details.write(folder)
    change_results(folder, lambda r: r.update(clients=dict.fromkeys(names, r["clients"]["east"])))

    texts = shown(browser, fktke_flwr.report(folder), width, media)
    assert len(texts(".heat td")) == 150 * 50 + 50 * 50
    right = "Math.max(...[...document.querySelectorAll('table')].map(t => t.getBoundingClientRect().right))"  # noqa: E501
    assert browser.execute_script(f"return {right}") <= width
    assert browser.find_element("css selector", ".heat td").size["width"] >= 9
    # Without colour, a loss is still told from a gain.
    assert set(texts(".heat td[class*='s-']")) == {"\N{MINUS SIGN}"}
    assert set(texts(".heat td:not([class*='s-'])")) == {""}


def test_a_comparison_averages_the_seeds_that_match_its_newest(copy, tmp_path):
    def finish(name, accuracy, data=None, **settings):
        folder = copy(f"all/{name}")
        change_results(folder, lambda results: results["settings"].update(settings))
        change_results(folder, lambda results: results["summary"].update(accuracy_after=accuracy))
        if data:
            Details.read(folder).model_copy(update={"data_digest": data}).write(folder)
        os.utime(folder / "results.json", (accuracy, 100 * accuracy))

    finish("a", 0.1, rounds=9)
    finish("a/seed-1", 0.2, data="earlier", seed=1)
    finish("a/seed-2", 0.5, seed=2, actors=7)
    finish("a/seed-3", 0.7, seed=3)
    page = fktke_flwr.report(tmp_path / "all").read_text()
    assert "60.0% ±14.1" in page
    assert "2 seeds" in page
    assert 'class="notice"' not in page

    finish("b", 0.5, data="other")
    change_results(tmp_path / "all/b", lambda results: results.update(strategy="not installed"))
    (tmp_path / "all" / "unfinished").mkdir()
    page = fktke_flwr.report(tmp_path / "all").read_text()
    assert "different data" in page
    assert "left out: unfinished" in page


def test_a_wrong_value_is_named(copy):
    folder = copy("wrong")
    change_results(folder, lambda results: results["clients"]["east"].update(bytes_up="many"))
    with pytest.raises(FktkeError, match=r"results.json is damaged: clients\.east\.bytes_up"):
        fktke_flwr.report(folder)


def test_a_run_with_no_scores_or_details_still_has_a_page(copy):
    folder = copy("bare")
    (folder / "details.json").unlink()

    def unscored(results):
        for scores in [results["summary"], *results["clients"].values()]:
            scores.update({key: None for key in scores if "accuracy" in key})

    change_results(folder, unscored)
    page = fktke_flwr.report(folder).read_text()
    assert "No accuracy was measured" in page
    assert "None" not in page.partition("<summary>Settings")[0]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("results.json", None, "holds no finished run"),
        ("results.json", "{", "results.json is damaged"),
        ("results.json", '{"version": 1}', "has no 'clients'"),
        ("results.json", '{"version": 99}', "newer format"),
        ("details.json", '{"version": 1}', "details.json is damaged"),
        ("details.json", '{"version": 99}', "newer format"),
    ],
)
def test_a_faulty_folder_is_named_and_gets_no_page(copy, file, content, cause):
    folder = copy("faulty")
    (folder / file).write_text(content) if content else (folder / file).unlink()
    with pytest.raises(FktkeError, match=cause):
        fktke_flwr.report(folder)
    assert not (folder / "report.html").exists()
