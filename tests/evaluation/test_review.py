"""Evaluating a client, and correcting it from a reviewed table."""

import csv
import json

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import fktke_flwr
from fktke_flwr.data.columns import guarded, unguarded
from fktke_flwr.data.examples import Layout
from fktke_flwr.evaluation.review import read_reviewed
from tests.support import call, csv_rows, held_out

TEXTS, TRUTHS = held_out().texts, held_out().labels


def write(path, rows, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def test_a_workbook_without_correct_label_is_read_by_its_label(tmp_path):
    pandas.DataFrame({"text": ["Cataract"], "label": ["eye"]}).to_excel(tmp_path / "t.xlsx")
    examples, column = read_reviewed(tmp_path / "t.xlsx", Layout(label_column=None))
    assert (examples.labels, column) == (["eye"], "label")


def test_evaluate_gives_scikit_learns_figures(client, tmp_path):
    table = write(
        tmp_path / "t.csv", [("Text", "Label"), *zip(TEXTS, map(str.upper, TRUTHS), strict=True)]
    )
    found = json.loads(call("evaluate", client, table, "--format", "json")[1])
    east = fktke_flwr.load(client)
    answers, alone = east.predict(TEXTS), east.predict(TEXTS, memory=False)
    expected = metrics.classification_report(TRUTHS, answers, output_dict=True)
    assert found["accuracy"] == pytest.approx(expected["accuracy"])
    assert found["macro_f1"] == pytest.approx(expected["macro avg"]["f1-score"])
    assert found["without_memory"]["accuracy"] == metrics.accuracy_score(TRUTHS, alone)
    for label, scores in found["classes"].items():
        assert (scores["precision"], scores["recall"]) == (
            expected[label]["precision"],
            expected[label]["recall"],
        )
    worst = found["confusions"][0]
    assert (
        list(zip(TRUTHS, answers, strict=True)).count((worst["label"], worst["answer"]))
        == worst["rows"]
    )
    assert sum(band["rows"] for band in found["calibration"]) == len(TEXTS)
    assert f"{found['accuracy']:.1%}" in call("evaluate", client, table)[1]
    assert (
        "never answers 'flu'"
        in call("evaluate", client, write(table, [("text", "label"), ("a", "flu")]))[0]
    )


def test_review_lists_doubtful_texts_once_and_not_again_once_corrected(client, tmp_path):
    table = write(
        tmp_path / "t.csv", [["text"], *([text] for text in TEXTS + [one.upper() for one in TEXTS])]
    )
    rows = csv_rows(call("review", client, table, "--top", 10)[1])
    assert list(rows[0]) == ["text", "label", "confidence", "correct_label"]
    assert len({row["text"].lower() for row in rows}) == 10
    confidences = sorted(fktke_flwr.load(client).predict_proba(TEXTS).max(axis=1))
    assert max(float(row["confidence"]) for row in rows) <= confidences[60]

    filled = [[*list(row.values())[:3], "Birth" if at < 6 else ""] for at, row in enumerate(rows)]
    write(
        tmp_path / "filled.csv",
        [["text", "label", "confidence", "Correct label"], *filled],
        delimiter=";",
    )
    assert (
        json.loads(call("evaluate", client, tmp_path / "filled.csv", "--format=json")[1])["rows"]
        == 6
    )
    assert "Stored 6 corrections" in call("correct", client, "--from", tmp_path / "filled.csv")[1]
    corrected = [row["text"] for row in rows[:6]]
    assert fktke_flwr.load(client).predict(corrected) == ["birth"] * 6
    assert not {row["text"] for row in csv_rows(call("review", client, table)[1])} & set(corrected)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("text", "label"), ("Eye", "eye"), ("Arm", "flu")], "no label 'flu', in row 3"),
        ([("text", "label"), ("Eye", "eye"), ("eye!", "birth")], "is given two labels"),
        ([("text", "label"), ("Eye", "eye"), ("", "birth")], "'text' is empty in row 3"),
        ([("text", "label", "correct_label"), ("Eye", "eye", "")], "every correct_label is empty"),
    ],
)
def test_a_table_with_one_fault_corrects_nothing(client, tmp_path, rows, cause):
    before = (client / "memory.safetensors").read_bytes()
    assert cause in call("correct", client, "--from", write(tmp_path / "t.csv", rows))[0]
    assert (client / "memory.safetensors").read_bytes() == before


def test_a_text_that_a_spreadsheet_would_run_comes_back_as_it_was(client, tmp_path):
    (table := tmp_path / "t.txt").write_text("=broken arm\n")
    printed = call("review", client, table)[1]
    assert "\n'=broken arm," in printed
    (filled := tmp_path / "t.csv").write_text(printed.rstrip() + "eye\n")
    call("correct", client, "--from", filled)
    assert [
        one.text
        for one in fktke_flwr.load(client).traces("broken arm")
        if one.origin == "correction"
    ] == ["=broken arm"]


@given(st.text("'=-+@ \ta1", max_size=5))
def test_guarding_can_be_undone(text):
    assert unguarded(guarded(text)) == text


def test_texts_that_differ_in_a_number_keep_their_own_corrections(client):
    east, texts = fktke_flwr.load(client), ["Lesion of 1.5 cm", "Lesion of 15 cm"]
    east.correct(texts[0], "eye")
    east.correct(texts[1], "birth")
    assert east.predict(texts) == ["eye", "birth"]
