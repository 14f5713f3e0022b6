import gzip
import json
import tempfile
from pathlib import Path

import datasets
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.data.examples import Examples, read_examples, write_examples
from fktke_flwr.errors import FktkeError

ROWS = [("NA", "007"), ("null", "NA"), ('Café, "naïve"; two\nlines', "1.50")]


def read(path, *columns):
    examples = read_examples(path, *columns)
    return list(zip(examples.texts, examples.labels, strict=True))


def save_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def quoted(separator):
    cells = [['"' + cell.replace('"', '""') + '"' for cell in row] for row in ROWS]
    return "".join(separator.join(row) + "\n" for row in cells)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", "text,label\n" + quoted(",")),
        ("semicolons.csv", "text;label\n" + quoted(";")),
        ("tabs.tsv", "text\tlabel\n" + quoted("\t")),
        ("spaced.csv", "text, label\n" + quoted(", ")),
        ("UPPER.CSV", "\ufeff Text ,LABEL\r\n" + quoted(",")),
        ("title.csv", "Tickets, by text\n\ntext;label\n" + quoted(";")),
        ("gaps.csv", "\ntext,label,\n,,\n" + quoted(",") + "\n,\n"),
        ("lines.jsonl", "\n\n".join(json.dumps({"Label": b, "text": a}) for a, b in ROWS)),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read(tmp_path / name) == ROWS


def test_a_workbook_is_searched_for_its_header(tmp_path):
    sheet = [("Export",), (), ("Note", "Topic"), *ROWS, (), (12, 7.0)]
    path = save_workbook(tmp_path / "book.xlsx", [("cover page",)], sheet)
    assert read(path, "note", "topic") == [*ROWS, ("12", "7")]


def test_two_sheets_that_both_fit_are_ambiguous(tmp_path):
    sheet = [("text", "label"), *ROWS]
    with pytest.raises(FktkeError, match="all have these columns"):
        read(save_workbook(tmp_path / "book.xlsx", sheet, sheet))


def test_parquet_keeps_text_and_spells_numbers(tmp_path):
    table = pyarrow.table({"text": ["NA", "007"], "label": [1, 20]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == [("NA", "1"), ("007", "20")]


def test_class_labels_are_read_by_name_from_a_data_set_and_its_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    data = datasets.Dataset.from_dict({"text": ["Good", "Bad"], "label": [1, 0]})
    data = data.cast_column("label", datasets.ClassLabel(names=["sad", "glad"]))
    data.to_parquet(tmp_path / "set" / "test.parquet")
    for source in (tmp_path / "set" / "test.parquet", f"{tmp_path / 'set'}@test"):
        assert read(source) == [("Good", "glad"), ("Bad", "sad")]


def test_a_lone_column_keeps_its_unquoted_commas(tmp_path):
    (tmp_path / "t.csv").write_text("text\nHello, world; again\n")
    assert read_examples(tmp_path / "t.csv", "text", None).texts == ["Hello, world; again"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"body,label\na,b\n", "no column named 'text'; found 'body', 'label'"),
        ("t.csv", b"text,label,Text\na,b,c\n", "two columns are named 'text'"),
        ("t.csv", b"text,label\na,b\nc, d,e\n", "row 3 has 3 cells"),
        ("t.csv", b'text,label\n"a,b\nc,d\n', "row 2: .*close every quoted cell"),
        ("t.csv", b"text,label\na,\n,b\nc,\n", "'label' is empty in rows 2, 4\n.*'text' .* row 3"),
        ("t.csv", b"text,label\ncaf\xe9,b\n", "save it as UTF-8"),
        ("t.csv", b"text,label\n", "no rows"),
        ("t.csv", b"text,label\n" + b"x," + b"b" * 201, "over 200 characters in row 2"),
        ("t.jsonl", b'{"text": "a", "label": "b"}\n{"text": \n', "row 2"),
        ("t.jsonl", b'{"text": "a", "label": ["b", "c"]}\n', "a cell holds a list"),
        ("t.jsonl", b'{"text": ' + b"[" * 100_000, "row 1 .* nested too deeply"),
        ("t.json", b'{\n "text": ["a"]\n}', "write one object for each row"),
        ("t.csv.gz", gzip.compress(b"text,label\n" * 99)[:-9], "ended before"),
        (
            "t.csv",
            b'text,label\n"No 5,x\nsecond,y\nit is 9",x\nlast,y\n',
            "row 2: .* 3 lines that read as whole rows",
        ),
        ("t.tsv", b'text\tlabel\n"Hello\tx\nbye"\ty\n', "row 2: .* whole rows"),
        ("t.csv", b"text,label,by\nOh, it broke again,x\nfine,x\n", "comma lacks quotes in row 2"),
        ("t.csv", b"text,label\nfine,#N/A\n", "error, #N/A, in row 2"),
        ("t.txt", "text\tlabel\na\tb".encode("utf-16"), "name its encoding"),
        ("t.xlsx", b"text,label\n", "not a zip file"),
        ("t.parquet", b"text,label\n", "[Pp]arquet"),
        ("t.pdf", b"", "cannot read texts from this file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FktkeError, match=f"{name}: .*{cause}"):
        read(tmp_path / name)


def test_too_many_rows_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text("text\n" + "a\n" * 4)
    with pytest.raises(FktkeError, match="more than 3 rows"):
        read_examples(tmp_path / "t.csv", "text", None, most_rows=3)


cells = st.text(st.sampled_from("ab ,;\t|\"'\r\n=é\\"), min_size=1).map(str.strip).filter(bool)


@given(st.lists(cells, min_size=1), st.booleans())
def test_what_is_written_reads_back(texts, labelled):
    labels = ["x"] * len(texts) if labelled else []
    with tempfile.TemporaryDirectory() as folder:
        write_examples(Path(folder, "t.csv"), Examples(texts, labels))
        back = read_examples(Path(folder, "t.csv"), "text", "label" if labelled else None)
    assert (back.texts, back.labels) == (texts, labels)


def test_a_table_pasted_with_its_markdown_fence_ends_at_the_fence(tmp_path):
    (tmp_path / "t.csv").write_text("```csv\ntext\nfirst\n```\n")
    assert read_examples(tmp_path / "t.csv", label_column=None).texts == ["first"]
