"""Every command that takes a table takes every format, and misreads none."""

import json

import openpyxl
import pandas
import pyarrow.parquet
import pytest

from fktke_flwr.data.examples import read_examples
from fktke_flwr.data.labels import look_alike_errors
from tests.support import TINY_OPTIONS, call, csv_rows, held_out

WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";"),
    "t.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.json": lambda frame, path: frame.to_json(path, orient="records"),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
}
TEST = held_out().take(range(8))


def written(folder, name, **columns):
    WRITERS[name](pandas.DataFrame(columns), path := folder / name)
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_every_command_takes_every_format(client, federation, tmp_path, name):
    def output(*arguments):
        code, out, _ = call(*arguments)
        assert not code, code
        return out

    table = written(tmp_path, name, Text=TEST.texts, Label=TEST.labels)
    assert [row["text"] for row in csv_rows(output("predict", client, table))] == TEST.texts
    assert json.loads(output("evaluate", client, table, "--format", "json"))["rows"] == 8
    assert len(csv_rows(output("review", client, table, "--top", 3))) == 3
    assert len(csv_rows(output("review", client, table, "--wrong-labels"))) == 8
    assert "8 corrections" in output("correct", client, "--from", table)
    assert "Erased 8 texts" in output("withdraw", client, "--from", table)
    output(
        "split",
        table,
        "--out",
        tmp_path / "cut",
        "--partition",
        "iid",
        "--clients",
        2,
        "--public-share",
        0,
    )
    (federation / "clients/east.toml").write_text(f'unlabelled = "{table}"\ntest = "../test.csv"')
    (federation / "labels.txt").unlink()
    written(
        federation,
        name,
        label=["birth", "cancer", "eye", "injury"],
        description=["Twins", "", "", ""],
    ).rename(federation / name.replace("t", "labels", 1))
    assert "4 labels" in output("check", federation, *TINY_OPTIONS)
    review = {"text": TEST.texts[:2], "label": ["eye"] * 2, "Correct Label": ["", "cancer"]}
    assert "1 correction from" in output(
        "correct", client, "--from", written(tmp_path, name, **review)
    )


@pytest.mark.parametrize("header", ["correct_labels", "right_label", "confidence,mine"])
def test_a_reviews_own_guesses_are_never_taken_for_corrections(client, tmp_path, header):
    (table := tmp_path / "review.csv").write_text(f"text,label,{header}\nTwins,eye,birth\n")
    assert "model's own guess" in call("correct", client, "--from", table)[0]


def test_the_limit_on_rows_counts_only_a_reviews_filled_ones(client, tmp_path):
    (table := tmp_path / "review.csv").write_text(
        "text,correct_label\n" + "Sore,\n" * 200_005 + "Twins,birth\n"
    )
    assert "Stored 1 correction" in call("correct", client, "--from", table)[1]


def test_a_text_with_a_spreadsheets_error_in_one_line_is_reviewed_and_corrected(client, tmp_path):
    (table := tmp_path / "t.csv").write_text('text,label\n"It shows\n#N/A",eye\n')
    assert "#N/A" in call("review", client, table)[1]
    assert "Stored 1 correction" in call("correct", client, "--from", table)[1]


def test_kept_columns_each_keep_their_own(client, tmp_path):
    table = written(tmp_path, "t.csv", text=["Twins"], label=["first"], input_label=["second"])
    [row] = csv_rows(call("predict", client, table, "--keep", "label,input_label")[1])
    assert list(row.items())[:2] == [("input_input_label", "first"), ("input_label", "second")]


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("east.toml", b'[labels]\neye = ""', "is no label"),
        ("east.toml", b'[labels]\neye = "a\\tb"', "is no label"),
        ("east.toml", "# Z\xfcrich".encode("cp1252"), "save it as UTF-8"),
        (
            "east.csv",
            b"text,label\nSore,eye\nLump,cancer\nsore!,cancer\n",
            "different labels in rows 2, 4",
        ),
        ("east.csv", "text,label\nSore,eye\n👍,eye\n".encode(), "cannot read row 3"),
    ],
)
def test_check_names_what_would_be_misread(federation, file, content, said):
    (federation / "clients" / file).write_bytes(content)
    assert said in call("check", federation, *TINY_OPTIONS)[1]


@pytest.mark.parametrize(
    "twins", [["01", "1"], ["+2", "2.00"], ["1e3", "1000"], ["login", "Log-in"]]
)
def test_labels_that_are_spelt_nearly_alike_are_named_and_not_merged(twins):
    assert len(look_alike_errors(twins)) == 1
    assert not look_alike_errors(twins, listed=twins)


@pytest.mark.parametrize("name", ["t.parquet", "t"])
def test_a_parquet_folder_is_read_as_pyarrow_reads_it(tmp_path, name):
    table = pyarrow.table({"text": ["a", "b"], "label": ["007", "x/y"]})
    pyarrow.parquet.write_to_dataset(table, tmp_path / name, partition_cols=["label"])
    pyarrow.parquet.write_to_dataset(
        table, tmp_path / name / "_temporary/0", partition_cols=["label"]
    )
    assert read_examples(tmp_path / name).labels == ["007", "x/y"]


def test_a_number_is_rounded_as_excel_shows_it(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["text", "label"])
    for value, form in [(2.5, "0"), (0.125, "0.00"), (1.005, "0.00"), (0.125, "0%"), (7, "000")]:
        sheet.append(["a", value])
        sheet.cell(sheet.max_row, 2).number_format = form
    book.save(tmp_path / "t.xlsx")
    assert read_examples(tmp_path / "t.xlsx").labels == ["3", "0.13", "1.01", "13%", "007"]
