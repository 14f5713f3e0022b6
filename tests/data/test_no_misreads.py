"""What a user sees in a cell is what is read, and no row merges, vanishes or shifts."""

import csv
import json
import re
import tempfile
import zipfile
from datetime import datetime
from pathlib import Path

import datasets
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.data.columns import Request
from fktke_flwr.data.examples import Layout, read_examples
from fktke_flwr.data.inputs import check_texts
from fktke_flwr.data.labels import look_alike_errors, read_label_file
from fktke_flwr.data.tables import read_rows
from fktke_flwr.errors import FktkeError

COLUMNS = ["id", "text", "label"]
TYPED = ["007", "250.10", "1e5", "null", "NA", "nan", "TRUE", "2024-01-05", "text", "", " x ", "-"]
PIECES = ["a", "Zo\xeb", "\u9aa8", " ", ", ", ";", "|", "\t", '"', "'", "\\", "\n\n", "#", "9"]
awkward = st.sampled_from(TYPED) | st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


def cells(source, columns=("text", "label"), **how):
    return [row.cells for row in read_rows(source, Request(columns, **how))]


def with_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([COLUMNS, *rows])


def with_openpyxl(path, rows, change=lambda workbook: None):
    workbook = openpyxl.Workbook()
    for row in [COLUMNS, *rows]:
        workbook.active.append(row)
    change(workbook)
    workbook.save(path)
    return path


def frame(rows):
    return pandas.DataFrame(rows, columns=COLUMNS)


WRITERS = {
    "module.csv": with_csv,
    "semicolons.csv": lambda path, rows: with_csv(path, rows, delimiter=";", quoting=csv.QUOTE_ALL),
    "module.tsv": lambda path, rows: with_csv(path, rows, dialect="excel-tab"),
    "pandas.csv.gz": lambda path, rows: frame(rows).to_csv(path),
    "pandas.json": lambda path, rows: frame(rows).to_json(path, orient="records"),
    "pandas.jsonl.xz": lambda path, rows: frame(rows).to_json(path, orient="records", lines=True),
    "pandas.xlsx": lambda path, rows: frame(rows).to_excel(path),
    "openpyxl.xlsx": with_openpyxl,
    "pyarrow.parquet": lambda path, rows: pyarrow.parquet.write_table(
        pyarrow.table(frame(rows)), path
    ),
}


@pytest.mark.parametrize("name", WRITERS)
@given(st.lists(st.tuples(awkward, awkward), min_size=1, max_size=6))
def test_awkward_cells_read_back_as_any_library_wrote_them(name, pairs):
    rows = [(f"{at:03}", *pair) for at, pair in enumerate(pairs)]
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[name](Path(folder, name), rows)
        assert cells(Path(folder, name), COLUMNS) == rows


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("t.csv", 'text\none\n\n""\nfour\n\n', ["one", "", "", "four"]),
        ("t.csv", "id,text\n1,one\n,\n3,\n4,four\n", ["one", "", "", "four"]),
        ("t.txt", "one\n\n \nfour\n\n", ["one", "", "", "four"]),
        ("t.tsv", 'text\tid\n"Alien" is good\t1\n6" nail\t2\n', ['"Alien" is good', '6" nail']),
        ("t.tsv", 'text\tid\n"Never"\t1\nsaid\t2\n', ['"Never"', "said"]),
        ("t.tsv", 'text\tid\n"Well, no"\t1\nsaid\t2\n', ["Well, no", "said"]),
        ("t.csv", 'text,by\n"Hi Ann,\nit broke",bob\nno,eve\n', ["Hi Ann,\nit broke", "no"]),
        ("t.csv", f"text,log\none,{'x' * 140_000}\n", ["one"]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 9 else "",
)
def test_each_row_to_classify_stays_in_its_place(tmp_path, name, content, texts):
    (tmp_path / name).write_text(content)
    assert cells(tmp_path / name, ["text"], keep_blank=True) == [(text,) for text in texts]


def test_a_row_of_data_is_not_taken_for_the_header(tmp_path):
    (tmp_path / "t.csv").write_text("note,sent by\nCall me,text\nIt broke,post\n")
    with pytest.raises(FktkeError, match="no column named 'text'; found 'note', 'sent by'"):
        cells(tmp_path / "t.csv", ["text"])


def test_joined_exports_and_unseen_signs_make_no_further_class(tmp_path):
    (tmp_path / "t.csv").write_text("text,label\na,x\n\ufeffText,Label\nb,x\u200b\nc,\u200ey\n")
    assert read_examples(tmp_path / "t.csv").labels == ["x", "x", "y"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(["3", "3.0"], "are one number"), (["a", "b", "b; a"], "label_separator=';'")],
)
def test_a_label_that_seems_to_be_others_is_named_unless_it_is_listed(labels, cause):
    [error] = look_alike_errors([*labels, "250.1", "250.10", "c/d"])
    assert cause in error
    assert not look_alike_errors(labels, listed=labels)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_once_it_is_named(tmp_path, encoding):
    (tmp_path / "t.txt").write_text("text\tlabel\r\nna\xefve\tx\r\n", encoding)
    assert Layout(encoding=encoding).read(tmp_path / "t.txt").texts == ["na\xefve"]


def test_a_workbooks_cells_are_read_as_they_are_shown(tmp_path):
    def formats(workbook):
        workbook.active["B2"].number_format, workbook.active["C2"].number_format = "000", "0.00"

    rows = [(1, 7, 250.1), (), (3, datetime(2024, 1, 5), 0.1 + 0.2), (4, "a_x000D_\nb", True)]
    assert cells(with_openpyxl(tmp_path / "t.xlsx", rows, formats), keep_blank=True) == [
        ("007", "250.10"),
        ("", ""),
        ("2024-01-05", "0.3"),
        ("a\nb", "TRUE"),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((1, "fine", "#N/A"), "row 2 shows the error #N/A"),
        ((None, "=A1", "=A1"), "row 2 has a formula that was never calculated"),
    ],
)
def test_a_cell_with_no_value_is_named(tmp_path, row, cause):
    with pytest.raises(FktkeError, match=cause):
        cells(with_openpyxl(tmp_path / "t.xlsx", [row]))


def test_a_hidden_sheet_is_never_chosen(tmp_path):
    def hide(workbook):
        workbook.create_sheet().append(["Note", "Kind"])
        workbook.active, workbook.worksheets[0].sheet_state = 1, "hidden"

    with pytest.raises(FktkeError, match="found 'Note', 'Kind'"):
        cells(with_openpyxl(tmp_path / "t.xlsx", [(1, "old", "x")], hide))


@pytest.mark.parametrize(
    ("part", "spoil"),
    [
        ("xl/worksheets/sheet1.xml", lambda xml: xml[:-90]),
        ("xl/styles.xml", lambda xml: re.sub(rb"<fill>.*?</fill>", b"<fill/>", xml)),
    ],
)
def test_a_damaged_workbook_is_named(tmp_path, part, spoil):
    whole = with_openpyxl(tmp_path / "whole.xlsx", [(1, "a", "x")] * 30)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, spoil(source.read(name)) if name == part else source.read(name))
    with pytest.raises(FktkeError, match="no whole Excel workbook"):
        cells(tmp_path / "t.xlsx")


def test_single_precision_is_read_as_it_was_typed(tmp_path):
    table = pyarrow.table({"text": ["a", "b"], "label": pyarrow.array([250.1, 3], "float32")})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert cells(tmp_path / "t.parquet") == [("a", "250.1"), ("b", "3")]


@pytest.mark.parametrize("name", ["parts", "parts.parquet", "saved", "csv", "json"])
def test_a_folder_is_read_as_typed_and_leaves_no_copy(tmp_path, monkeypatch, name):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    rows, folder = [("1", "007", "250.10"), ("2", "null", "NA")], tmp_path / name
    folder.mkdir()
    for at, row in enumerate(rows):
        if name == "csv":
            with_csv(folder / f"part-{at}.csv", [row])
        elif name == "json":
            (folder / f"part-{at}.json").write_text(
                json.dumps([dict(zip(COLUMNS, row, strict=True))])
            )
        elif name != "saved":
            frame([row]).to_parquet(folder / f"part-{at}.parquet")
    if name == "saved":
        datasets.DatasetDict(train=datasets.Dataset.from_pandas(frame(rows))).save_to_disk(folder)
    examples = read_examples(folder)
    assert (examples.texts, examples.labels) == (["007", "null"], ["250.10", "NA"])
    assert not list(tmp_path.glob("cache/**/*.arrow"))


def test_a_table_of_labels_gives_the_labels_alone(tmp_path):
    (tmp_path / "labels.csv").write_text("Label;Description\ncard;Lost cards\nloan;\n")
    assert read_label_file(tmp_path / "labels.csv") == {"card": "Lost cards", "loan": ""}


@pytest.mark.parametrize("table", [pandas.DataFrame({"text": ["a"]}), {"text": ["a"]}])
def test_a_whole_table_is_not_taken_for_its_column_names(table):
    with pytest.raises(FktkeError, match="one column of texts"):
        check_texts(table)
    assert check_texts(table["text"]) == ["a"]


@pytest.mark.parametrize(
    "content",
    [
        '"text","label"\n"a","x"\n\ufeff"text","label"\n"b","y"\n',
        "| text | label |\n| --- | :---: |\n| a | x |\n| b | y |\n",
    ],
)
def test_a_second_header_and_a_rule_are_no_examples(tmp_path, content):
    (path := tmp_path / "table.csv").write_text(content)
    examples = read_examples(path)
    assert (examples.texts, examples.labels) == (["a", "b"], ["x", "y"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("```\na,b,label\n1,2,x\n```\nAnd more:\n```\n3,4,y\n```\n", "several fenced tables"),
        ("a,b,label\nLost card,#N/A,x\n", "spreadsheet's error"),
    ],
)
def test_no_part_of_a_table_is_dropped_or_read_as_text_in_silence(tmp_path, content, cause):
    (path := tmp_path / "table.csv").write_text(content)
    with pytest.raises(FktkeError, match=cause):
        Layout("a,b").read(path)
