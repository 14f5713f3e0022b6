"""Partners with their own names, tables, languages and models."""

import csv
import tomllib
from dataclasses import replace

import numpy as np
import pytest

import fktke_flwr
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.memory.anchors import Anchors
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.runs.options import resolve_settings
from fktke_flwr.runs.plan import make_plan
from fktke_flwr.settings import MULTILINGUAL_MODEL
from fktke_flwr.simulation.in_process import run_in_process
from tests import support
from tests.support import (
    HOLDINGS,
    TINY,
    TINY_OPTIONS,
    TINY_SETTINGS,
    call,
    csv_rows,
    diagnoses,
    held_out,
)

QUICK = TINY_SETTINGS | {"prompt_tokens": 0}
OWN_SETTINGS = """
text_column = ["Subject", "Body"]
label_column = "Queue"
test = "east-test.csv"
[labels]
Nasty = "cancer"
Harmless = "cancer"
Sight = "eye"
"""
GERMAN = [
    "Meine Karte ist seit gestern verschwunden und ich brauche eine neue.",
    "Die Überweisung ist noch immer nicht auf dem Konto angekommen.",
]


def own_name(text, label):
    return "Sight" if label == "eye" else "Nasty" if "alignant" in text else "Harmless"


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_export(path, examples):
    pairs = zip(examples.texts, examples.labels, strict=True)
    rows = [
        [f"00{at}", *text.partition(" ")[::2], own_name(text, label).lower()]
        for at, (text, label) in enumerate(pairs)
    ]
    write_rows(path, [["Id", "Subject", "Body", "Queue"], *rows])


@pytest.fixture(scope="module")
def own_federation(tmp_path_factory):
    folder = support.write_small_federation(tmp_path_factory.mktemp("own"))
    write_export(folder / "clients/east.csv", support.own_examples("east"))
    write_export(folder / "clients/east-test.csv", diagnoses(HOLDINGS["east"], 40, 50))
    (folder / "clients/east.toml").write_text(OWN_SETTINGS)
    return folder


@pytest.fixture(scope="module")
def own_run(own_federation, tmp_path_factory):
    run_in_process(own_federation, out := tmp_path_factory.mktemp("run"), QUICK, threads=1)
    return out


def test_a_client_answers_in_its_own_names_and_knows_as_much_as_with_common_ones(
    own_run, federation, tmp_path
):
    own = support.own_examples("east")
    in_two_lines = [text.replace(" ", "\n", 1) for text in own.texts]  # As two columns are joined.
    write_examples(federation / "clients/east.csv", replace(own, texts=in_two_lines))
    run_in_process(federation, tmp_path, QUICK | {"scored_clients": 1}, threads=1)
    texts, east = held_out().texts, fktke_flwr.load(own_run / "clients/east")
    shared = fktke_flwr.load(own_run / "clients/east", shared_labels=True).predict(texts)
    assert shared == fktke_flwr.load(tmp_path / "clients/east").predict(texts)
    assert east.labels == ["birth", "Nasty", "Harmless", "Sight", "injury"]
    expected = [
        own_name(*pair) if pair[1] in HOLDINGS["east"] else pair[1]
        for pair in zip(texts, shared, strict=True)
    ]
    assert np.mean(np.array(east.predict(texts)) == expected) > 0.93
    probabilities = east.predict_proba(texts)
    assert [east.labels[at] for at in probabilities.argmax(axis=1)] == east.predict(texts)
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-4)


def test_own_names_stay_with_the_client(own_run):
    fktke_flwr.report(own_run)
    shared = [*own_run.glob("*.parquet"), *own_run.glob("clients/[nw]*/*"), own_run / "report.html"]
    assert not any(b"Harmless" in path.read_bytes() for path in shared)


def test_a_correction_takes_and_gives_an_own_name(own_run, tmp_path):
    east = fktke_flwr.load(support.copy_client(own_run, "east", tmp_path))
    text = "Malignant neoplasm of lip"
    assert east.predict([text]) == ["Nasty"]
    assert east.correct(text, "harmless").label == "Harmless"
    assert east.predict([text]) == ["Harmless"]
    assert {one.label for one in east.traces(label="Sight")} == {"Sight"}
    with pytest.raises(FktkeError, match="no label 'Sihgt'; the nearest are 'Sight'"):
        east.correct(text, "Sihgt")


def test_a_baseline_answers_in_own_names_too(own_federation, tmp_path):
    run_in_process(own_federation, tmp_path, {"backbone": TINY, "strategy": "pooled"})
    answers = fktke_flwr.load(tmp_path / "clients/east").predict(held_out().texts)
    assert set(answers) == {"birth", "Nasty", "Harmless", "Sight", "injury"}


def test_a_client_is_scored_on_its_own_test_table_which_the_report_does_not_quote(own_run):
    results = read_results(own_run)
    assert list(results["clients"]) == list(HOLDINGS)
    assert (
        results["clients"]["east"]["accuracy_before"]
        > 0.6
        > results["clients"]["west"]["accuracy_before"]
    )
    assert "on its own test table, of 20 rows" in fktke_flwr.report(own_run).read_text()


def test_predict_carries_ids_and_gives_runners_up_beside_a_very_long_text(own_run, tmp_path):
    rows = [
        ["007", "Cataract", "of the left eye", "x"],
        ["1e3", "", "word " * 40_000, "y"],
        ["", "", "", "z"],
    ]
    write_rows(table := tmp_path / "new.csv", [["Id", "Subject", "Body", "label"], *rows])
    options = ["--text-column=subject,body", "--keep=Id,label", "--top=2"]
    short, long, empty = csv_rows(call("predict", own_run / "clients/east", table, *options)[1])
    assert list(short) == [
        "Id",
        "input_label",
        "text",
        "label",
        "confidence",
        "label_2",
        "confidence_2",
    ]
    assert (short["Id"], short["text"], short["label"]) == (
        "007",
        "Cataract\nof the left eye",
        "Sight",
    )
    assert float(short["confidence"]) > float(short["confidence_2"])
    assert (long["Id"], empty["input_label"], empty["label"]) == ("1e3", "z", "")
    assert long["label"] not in ("", long["label_2"])


def test_a_cell_with_several_labels_in_another_encoding_is_an_example_of_each(federation):
    (federation / "clients/east.csv").write_text(
        "text,label\nSj\xf6gren, eye | cancer|\n", "cp1252"
    )
    (federation / "clients/east.toml").write_text('label_separator = "|"\nencoding = "cp1252"')
    examples = support.make_context(federation, federation, "east").examples
    assert (examples.texts, examples.labels) == (["Sj\xf6gren"] * 2, ["eye", "cancer"])


def test_align_pairs_disguised_labels_and_its_drafts_make_one_label_of_them(federation, tmp_path):
    (federation / "labels.txt").unlink()
    (federation / "test.csv").unlink()
    codes = iter(["K7", "K3", "K9", "K1", "K4", "K8"])
    for name, labels in HOLDINGS.items():
        disguise = {label: next(codes) for label in labels}
        write_examples(
            federation / f"clients/{name}.csv", support.own_examples(name).renamed(disguise)
        )
    run_in_process(federation, tmp_path / "run", QUICK, threads=1)

    pairs = csv_rows(call("align", tmp_path / "run", "--write", federation / "clients")[1])

    assert sorted(tuple(row.values())[:4] for row in pairs) == [
        ("east", "K3", "north", "K9"),
        ("north", "K1", "west", "K4"),
    ]
    assert tomllib.loads((federation / "clients/north.toml").read_text()) == {
        "labels": {"K9": "K3"}
    }
    assert list(make_plan(federation, QUICK)[0].labels) == ["K1", "K3", "K7", "K8"]
    assert (
        "would overwrite" in call("align", tmp_path / "run", "--write", federation / "clients")[0]
    )


@pytest.fixture
def with_vendor(federation):
    """Only a vendor's model knows births, and it has no answer for anything else."""
    write_examples(federation / "clients/west.csv", diagnoses(["injury", "cancer"], 125, 155))
    public = diagnoses(support.LABELS, 0, 40)
    said = [
        [text.upper(), label * (label == "birth"), 0.3]
        for text, label in zip(public.texts, public.labels, strict=True)
    ]
    write_rows(federation / "clients/said.csv", [["text", "label", "confidence"], *said[::-1]])
    (federation / "clients/vendor.toml").write_text('predictions = "said.csv"')
    return federation


def test_a_class_that_only_a_models_predictions_show_is_learnt_by_the_others(with_vendor, tmp_path):
    results = run_in_process(with_vendor, tmp_path, QUICK, threads=1)
    assert list(results["clients"]) == ["east", "north", "vendor", "west"]
    answers = fktke_flwr.load(tmp_path / "clients/east").predict(diagnoses(["birth"], 40, 65).texts)
    assert answers.count("birth") >= 19


@pytest.mark.parametrize(
    ("row", "settings", "cause"),
    [
        ("Mrs Secret's twins,birth", {}, "the public set lacks the text in row 162"),
        (f'"{support.public_texts()[0]}",twins', {}, "labels.txt does not list 'twins'"),
        ("", {"epsilon": 4}, "epsilon cannot cover predictions"),
        (None, {}, "about a public set, and there is none"),
    ],
)
def test_predictions_that_cannot_be_used_are_named(with_vendor, row, settings, cause):
    if row is None:
        (with_vendor / "public.csv").unlink()
    with (with_vendor / "clients/said.csv").open("a") as file:
        file.write(row or "")
    with pytest.raises(FktkeError, match=cause):
        make_plan(with_vendor, QUICK | settings)


def test_a_mapping_written_the_wrong_way_round_is_named(federation):
    (federation / "clients/east.toml").write_text('[labels]\neye = "Sight"')
    with pytest.raises(FktkeError, match=r"\[labels\] maps to 'Sight', which the federation lacks"):
        make_plan(federation, QUICK)


@pytest.mark.parametrize("options", [[], TINY_OPTIONS, ["--strategy=ridge"]])
def test_another_language_stops_an_english_model_with_the_setting_that_works(federation, options):
    own = support.own_examples("east")
    write_examples(
        federation / "clients/east.csv", replace(own, texts=GERMAN * 10 + own.texts[20:])
    )
    code, out, _ = call("check", federation, *options)
    assert code == 1
    assert "client east: 33% of the texts are not in English but mostly in 'de'" in out
    assert "--set language=multilingual" in out
    assert call("check", federation, *options, "--set=language=english")[0] == 0


def test_a_few_terse_english_texts_are_not_taken_for_another_language(federation):
    texts = ["how i go top up", "why card no dey", "i wan change my pin", "top up", "pin blocked"]
    write_examples(federation / "clients" / "east.csv", Examples(texts, ["eye"] * 5))
    assert "not in English" not in call("check", federation, *TINY_OPTIONS)[1]


def test_the_multilingual_setting_switches_the_models_that_are_not_named():
    settings = resolve_settings({"language": "multilingual", "backbone": TINY})
    assert (settings.backbone, settings.encoder) == (TINY, MULTILINGUAL_MODEL)


def test_a_correction_follows_its_own_name_to_another_label(client):
    fktke_flwr.load(client).correct(text := "Stiff upper lip", "eye")
    changes = MemoryStore(client).read().changes
    [old], embeddings = changes.corrections.items, changes.corrections.embeddings
    named = changes.correcting(Anchors([replace(old, own_name="Lip")], embeddings))
    [moved] = named.following({"Lip": "injury"}, {}).corrections.items
    assert (moved.text, moved.label, moved.own_name) == (text, "injury", "Lip")
