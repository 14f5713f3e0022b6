"""The commands, called in this process. Those that start Flower are in tests/simulation."""

import json
import tracemalloc

import pytest

import fktke_flwr
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.data.inputs import TextTable
from tests import support
from tests.support import TINY_OPTIONS, call, csv_rows

TRACE_COLUMNS = [
    "recalled_label",
    "source_text",
    "peers",
    "similarity",
    "strength",
    "resonance",
    "evidence_text",
    "evidence_peers",
]


def test_predict_explains_each_row_in_order(client, shared_federation):
    _, out, _ = call("predict", client, shared_federation / "test.csv", "--explain")
    rows = csv_rows(out)
    assert list(rows[0]) == ["text", "label", "confidence", "own_label", *TRACE_COLUMNS]
    assert [row["text"] for row in rows] == support.held_out().texts
    edited = [row for row in rows if row["recalled_label"]]
    assert 30 < len(edited) < 70
    for row in rows:
        assert row in edited or not any(row[column] for column in TRACE_COLUMNS)
    borrowed = [row for row in edited if row["recalled_label"] not in support.HOLDINGS["east"]]
    assert all(row[column] for row in borrowed for column in TRACE_COLUMNS)
    assert {peer for row in borrowed for peer in row["peers"].split(";")} == {"north", "west"}
    centres = {f"(centre {n} of {peer})" for n in (1, 2, 3) for peer in ("north", "west")}
    public = set(support.public_texts())
    assert sum(row["source_text"] in public for row in borrowed) > 0.9 * len(borrowed)
    assert centres & {row["evidence_text"] for row in borrowed}
    assert {row["evidence_text"] for row in borrowed} <= centres | public

    _, out, _ = call("predict", client, shared_federation / "test.csv", "--no-memory")
    assert out.startswith("text,label,confidence\n")
    assert [row["label"] for row in csv_rows(out)] == [row["own_label"] for row in rows]


def test_csv_is_safe_in_a_spreadsheet_and_jsonl_is_verbatim(client, tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "\t=A1", "-5", "007", "NA", "a\rb", 'é "x",\ny']
    write_examples(tmp_path / "t.csv", Examples(texts))
    printed = [row["text"] for row in csv_rows(call("predict", client, tmp_path / "t.csv")[1])]
    assert printed == [f"'{text}" for text in texts[:5]] + texts[5:]
    lines = call("predict", client, tmp_path / "t.csv", "--format", "jsonl")[1].splitlines()
    assert [json.loads(line)["text"] for line in lines] == texts


def test_a_row_with_no_text_keeps_its_place(client, tmp_path):
    (tmp_path / "t.csv").write_text("id,note\n1,\n2,Malignant neoplasm of liver\n")
    _, out, err = call("predict", client, tmp_path / "t.csv", "--text-column", "note")
    assert [row["label"] for row in csv_rows(out)] == ["", "cancer"]
    assert "row 2" in err


def test_a_fault_late_in_the_file_stops_predict_before_any_output(client, tmp_path):
    (tmp_path / "t.txt").write_text("fine\n" * 3000 + "x" * 2_000_001)
    code, out, _ = call("predict", client, tmp_path / "t.txt")
    assert "row 3001 is over 2,000,000 characters" in code
    assert out == ""


@pytest.mark.soak
def test_texts_are_read_in_constant_memory(tmp_path):
    (tmp_path / "t.csv").write_text("text\n" + ("x" * 100 + "\n") * 50_000)
    tracemalloc.start()
    TextTable(str(tmp_path / "t.csv"), "text").check()
    count = sum(map(len, TextTable(str(tmp_path / "t.csv"), "text").batches()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 50_000
    assert peak < 1_000_000


def test_an_operator_can_search_delete_correct_and_forget(client):
    first, *rest = csv_rows(call("traces", client, "--search", "fracture", "--peer", "west")[1])
    assert call("delete", client, "--trace", first["id"])[0] == 0
    assert csv_rows(call("traces", client, "--search", "fracture", "--peer", "west")[1]) == rest
    assert call("correct", client, "--text", "Stiff upper lip", "--label", "birth")[0] == 0
    assert call("forget", client, "--peer", "west")[0] == 0
    assert csv_rows(call("traces", client, "--peer", "west")[1]) == []
    assert fktke_flwr.load(client).predict(["Stiff upper lip"]) == ["birth"]


def test_split_makes_a_federation_that_check_accepts(tmp_path):
    write_examples(tmp_path / "all.csv", support.diagnoses(support.LABELS, 0, 50))
    options = ["--partition", "iid", "--clients", 2, "--test-share", 0.2]
    assert call("split", tmp_path / "all.csv", "--out", tmp_path / "fed", *options)[0] == 0
    code, out, _ = call("check", tmp_path / "fed", *TINY_OPTIONS)
    assert (code, out) == (
        0,
        "Ready to run: 2 clients, 4 labels, 48 public texts and 40 test rows.\n",
    )


def test_check_finds_a_brought_model_whose_outputs_have_no_label(federation, tmp_path):
    support.save_untrained("bert", federation / "model", ["eye", "LABEL_1"])
    (federation / "clients" / "east.toml").write_text("model = '../model'")
    (federation / "public.csv").write_text("")
    code, out, _ = call("check", federation, *TINY_OPTIONS)
    assert code == 1
    assert "public.csv" in out
    assert "error: client east: the outputs 'LABEL_1'" in out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "round=2"], "unknown setting 'round'"),
        (["--set", "rounds=0"], "setting rounds='0'"),
        (["--set", "rounds=161", "--set=probe_centres=0"], "more than the 160 public texts"),
        (["--set", "rounds"], "KEY=VALUE"),
        (["--seed", "1", "--set", "seed=2"], "given twice"),
        (["--strategy", "magic"], "unknown strategy 'magic'"),
        (["--set", "participation=10"], "setting participation='10'"),
        (["--strategy=qkt", "--set=finetune_epochs=1"], "qkt trains a network of its own"),
        (["--strategy=qkt", "--continue-from=old"], "qkt keeps no memory"),
    ],
)
def test_a_bad_setting_stops_the_run_before_it_writes(federation, tmp_path, options, cause):
    code, _, _ = call("run", federation, "--out", tmp_path / "run", *TINY_OPTIONS, *options)
    assert cause in code
    assert not (tmp_path / "run").exists()


def test_help_explains_the_arguments_and_keeps_its_brackets():
    _, out, _ = call("split", "--help")
    assert "Labelled texts" in out
    assert "NAME[:CONFIG][@SPLIT]" in out
    assert "\\" not in out


def test_compare_refuses_the_folder_of_a_single_run(run, shared_federation):
    code, _, _ = call("compare", shared_federation, "--out", run, "--strategies", "local")
    assert "holds a single run" in code


def test_report_prints_the_path_or_names_what_is_missing(run, tmp_path):
    assert "holds no finished run" in call("report", tmp_path)[0]
    assert "is no folder" in call("report", run / "results.json")[0]
    (tmp_path / "results.json").write_bytes((run / "results.json").read_bytes())
    assert call("report", tmp_path)[:2] == (0, f"{tmp_path / 'report.html'}\n")


def test_a_missing_file_is_named_in_plain_words(client, tmp_path):
    missing = tmp_path / "invitation.json"
    code, _, _ = call("withdraw", client, "--all-but", missing)
    assert code == f"error: {missing}: No such file or directory"
