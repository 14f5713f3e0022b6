"""A script that follows the README, docs/cli.md and the reference of a release keeps working.

The flags are written out, so that they do not follow the code. Add to them, and change none.
test_stored_folders.py runs `fktke run`, and test_python_and_http.py `fktke serve`.
"""

import csv
import io
import json
import re
from pathlib import Path

import pytest
import typer

import fktke_flwr
from fktke_flwr.cli import app
from tests.promises.write_fixtures import MICRO_OPTIONS, write_table

EAST = "run/clients/east"
OWN, BORROWED, STRANGE = "my visa went wrong", "help with my refund", "zebra zebra zebra"
FORMULA = "=my parcel"

# For each command: what it requires, and each other flag's default and another value.
# A switch has False and True, and a flag with no default has None.
SET = {"--set": (None, "seed=1")}
FORMAT = {"--format": ("csv", "jsonl")}
COLUMN = {"--text-column": ("text", "Body"), "--image-column": ("text", "Scan")}
ENCODING = {"--encoding": ("utf-8", "cp1252")}
SEPARATOR = {"--label-separator": (None, ";")}
SHARED_LABELS = {"--shared-labels": (False, True)}
HARDWARE = {"--device": ("auto", "cpu"), "--precision": ("auto", "float32")}
COMMANDS = {
    "trial TABLE --out DIR": {
        "--public": (None, "FILE"),
        "--clients": (5, 3),
        "--seed": (None, 1),
        "--label-column": ("label", "Queue"),
        **COLUMN,
        **SET,
    },
    "demo": {"--out": ("runs/demo", "RUN"), **SET},
    "split TRAIN --out FED --partition iid": {
        "--test": (None, "TEST"),
        "--clients": (10, 3),
        "--seed": (0, 1),
        "--public-share": (0.3, 0.5),
        "--test-share": (0.0, 0.2),
        "--classes-per-client": (None, 3),
        "--alpha": (0.1, 0.5),
        "--label-column": ("label", "Queue"),
        **COLUMN,
        **SEPARATOR,
        **ENCODING,
    },
    "check FED": {"--strategy": (None, "qkt"), **SET},
    "audit FED": {"--client": (None, "north"), "--strategy": (None, "fktke-paper"), **SET},
    "run FED --out RUN": {
        "--strategy": (None, "qkt"),
        "--seed": (None, 1),
        "--continue-from": (None, "OLD"),
        "--ray": (None, "127.0.0.1:6379"),
        **SET,
    },
    "compare FED --out DIR --strategies local,qkt": {
        "--vary": (None, "alpha=0.1,1"),
        "--partition": (None, "dirichlet"),
        "--test": (None, "TEST"),
        "--test-share": (None, 0.5),
        "--clients": (None, 3),
        "--public-share": (None, 0.5),
        "--classes-per-client": (None, 3),
        "--alpha": (None, 0.5),
        "--seeds": (None, "0,1,2"),
        "--seed": (None, 1),
        **SET,
    },
    "report RUN": {},
    "align RUN": {"--write": (None, "FOLDER"), **FORMAT},
    "strategies": {},
    "predict CLIENT TEXTS": {
        "--no-memory": (False, True),
        "--no-prompts": (False, True),
        "--explain": (False, True),
        "--abstain": (0.0, 0.05),
        "--ray": (None, "127.0.0.1:6379"),
        "--keep": (None, "id,date"),
        "--top": (1, 2),
        **COLUMN,
        **FORMAT,
        **SHARED_LABELS,
        **ENCODING,
        **HARDWARE,
    },
    "evaluate CLIENT TABLE": {
        "--format": ("text", "json"),
        "--label-column": (None, "Queue"),
        **COLUMN,
        **SEPARATOR,
        **SHARED_LABELS,
        **ENCODING,
    },
    "serve CLIENT": {
        "--port": (8000, 0),
        "--host": ("127.0.0.1", "::1"),
        "--token": (None, "s3"),
        "--behind-proxy": (False, True),
        **SHARED_LABELS,
        **HARDWARE,
    },
    "export CLIENT --out DIR": {
        "--int8": (False, True),
        "--check-on": (None, "TEXTS"),
        **SHARED_LABELS,
        **COLUMN,
        **ENCODING,
    },
    "review CLIENT TEXTS": {"--top": (100, 5), **COLUMN, **ENCODING, **FORMAT},
    "traces CLIENT": {
        "--search": (None, "WORDS"),
        "--label": (None, "card"),
        "--peer": (None, "north"),
        **FORMAT,
    },
    "peers CLIENT": FORMAT,
    "vouch CLIENT --peer NAME": {"--withdraw": (False, True)},
    "forget CLIENT --peer NAME": {"--no-block": (False, True)},
    "delete CLIENT --trace ID": {},
    "correct CLIENT --text TEXT --label LABEL": {},
    "correct CLIENT --from TABLE": {"--label-column": (None, "Queue"), **COLUMN, **ENCODING},
    "withdraw FOLDER --text TEXT": {},
    "withdraw FOLDER --from TABLE": COLUMN,
    "withdraw FOLDER --all-but TABLE": COLUMN,
    "coordinator init COORD --labels FILE": {"--no-epsilon": (False, True)},
    "coordinator init COORD --address HOST:8443 --public TABLE --labels FILE": {
        "--control-port": (9092, 9093),
        "--no-authentication": (False, True),
        "--no-tls": (False, True),
        **COLUMN,
        **SET,
    },
    "coordinator invite COORD": {},
    "coordinator start COORD": {},
    "coordinator register COORD NAME": {},
    "coordinator register COORD NAME KEY": {},
    "coordinator revoke COORD NAME": {},
    "coordinator status COORD": {},
    "coordinator run COORD --out RUN": {"--send-public-set": (False, True), **SET},
    "site init SITE --invitation FILE --name NAME --data TABLE": {"--test": (None, "TEST"), **SET},
    "site init SITE --invitation FILE --name NAME": {"--settings": (None, "OWN")},
    "site prepare SITE": {},
    "site start SITE": {},
    "site broadcast SITE --out FILE": {},
    "site show SITE FILE": FORMAT,
    "site trust SITE NAME KEY": {},
    "site receive SITE FILE": {},
}


@pytest.fixture(scope="module")
def parse():
    """Parse a command line, run nothing, and return the value behind each flag and argument."""
    program = typer.main.get_command(app)

    def values(*words):
        command, words = program, list(words)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        parsed = command.make_context("fktke", words).params
        return {flag: parsed[one.name] for one in command.params for flag in one.opts}

    return values


def plain(value):
    """Return a value as it is typed. Not giving a flag has several spellings in Python."""
    value = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    return "" if value is None else str(value)


def rows(printed):
    return list(csv.DictReader(io.StringIO(printed)))


def json_rows(printed):
    return list(map(json.loads, printed.splitlines()))


@pytest.mark.parametrize("usage", COMMANDS)
def test_a_command_takes_its_arguments_and_flags_with_their_defaults(parse, usage, monkeypatch):
    monkeypatch.delenv("FKTKE_TOKEN", raising=False)
    words = usage.split()
    defaults = parse(*words)
    assert set(filter(str.isupper, words)) <= set(map(plain, defaults.values()))
    for flag, (default, other) in COMMANDS[usage].items():
        assert plain(defaults[flag]) == plain(default), flag
        given = [flag] if other is True else [flag, str(other)]
        assert plain(parse(*words, *given)[flag]) == plain(other), flag


@pytest.mark.parametrize("line", ["predict CLIENT TEXTS --ray", "predict --ray CLIENT TEXTS"])
def test_predict_takes_ray_without_an_address(parse, line):
    values = parse(*line.split())
    assert values["--ray"]
    assert {"CLIENT", "TEXTS"} <= set(map(plain, values.values()))


@pytest.mark.parametrize(
    ("options", "test_rows", "classes"),
    [
        ("--partition pathological --test-share 0.2", 24, {2}),
        ("--partition pathological --classes-per-client 3", 0, {3}),
        ("--partition dirichlet --alpha 1000 --seed 1", 0, {4}),
        ("--partition iid --public-share 0.2 --test held-out.csv", 1, {4}),
    ],
)
def test_split_makes_a_federation_that_passes_the_check(fktke, stored, options, test_rows, classes):
    labels = ["card", "parcel", "password", "refund"]
    tickets = [(f"{label} ticket {at}", label) for at in range(30) for label in labels]
    write_table("tickets.csv", ["Body", "Queue"], tickets)
    write_table("held-out.csv", ["Body", "Queue"], [(OWN, "card")])
    columns = ["--text-column", "Body", "--label-column", "Queue"]
    fktke("split", "tickets.csv", "--out", "fed", "--clients", 3, *columns, *options.split())

    tables = {path.stem: rows(path.read_text()) for path in Path("fed").rglob("*.csv")}
    assert len(tables.pop("test", [])) == test_rows
    public, share = tables.pop("public"), 0.2 if "--public-share" in options else 0.3
    assert list(public[0]) == ["text"]
    assert len(public) == pytest.approx(share * (96 if test_rows > 1 else 120), abs=2)
    assert sorted(tables) == ["client-00", "client-01", "client-02"]
    assert {len({row["label"] for row in table}) for table in tables.values()} == classes
    fktke("check", "fed", *MICRO_OPTIONS)


def test_check_fails_on_an_error_and_not_on_a_warning(fktke, stored):
    with Path("federation/labels.txt").open("a") as labels:
        labels.write("unheard-of\n")
    assert "unheard-of" in fktke("check", "federation", *MICRO_OPTIONS).out
    Path("federation/labels.txt").write_text("card\nparcel\npassword\n")
    assert "refund" in fktke("check", "federation", *MICRO_OPTIONS, fails=True).out


@pytest.mark.parametrize(
    "options", [["site"], ["federation", "--client", "north", "--set", "epsilon=4", *MICRO_OPTIONS]]
)
def test_audit_shows_one_clients_leak_and_spends_nothing(fktke, stored, options):
    ledgers = {path: path.read_bytes() for path in stored.rglob("privacy.json")}
    printed = fktke("audit", *options, "--strategy", "fktke").out
    assert re.search(r"north.*\d\.\d", printed)
    assert "east" not in printed
    assert {path: path.read_bytes() for path in stored.rglob("privacy.json")} == ledgers


def test_compare_gives_each_entry_and_seed_its_folder(fktke, stored):
    entries = ["--strategies", "local,ridge:ridge_penalty=0.5", "--seeds", "3,4"]
    printed = fktke("compare", "federation", "--out", "all", *entries, *MICRO_OPTIONS).out
    for name, penalty in {"local": 0, "ridge:ridge_penalty=0.5": 0.5}.items():
        assert name in printed
        for folder, seed in {name: 3, f"{name}/seed-4": 4}.items():
            results = json.loads(Path("all", folder, "results.json").read_text())
            assert results["strategy"] == name.partition(":")[0]
            assert results["settings"].items() >= {"seed": seed, "ridge_penalty": penalty}.items()
    assert Path("all/report.html").is_file()
    columns = {"strategy", "seed", "client", "round", "metric", "value"}
    assert set(rows(Path("all/results.csv").read_text())[0]) >= columns


@pytest.mark.parametrize("folder", ["run", "comparison"])
def test_report_prints_the_path_of_its_page(fktke, stored, folder):
    assert Path(fktke("report", folder).out.strip()).samefile(f"{folder}/report.html")


def test_predict_prints_a_row_for_each_row(fktke, stored):
    write_table("new.csv", ["id", "Body"], enumerate([OWN, BORROWED, "", FORMULA, STRANGE]))

    def predict(*options):
        return fktke("predict", EAST, "new.csv", "--text-column", "Body", *options).out

    answers = rows(predict())
    assert list(answers[0]) == ["text", "label", "confidence"]
    assert [row["text"] for row in answers] == [OWN, BORROWED, "", f"'{FORMULA}", STRANGE]
    assert [row["label"] for row in answers[:4]] == ["card", "refund", "", "parcel"]
    assert 0 < float(answers[0]["confidence"]) <= 1
    assert json_rows(predict("--format", "jsonl"))[3]["text"] == FORMULA
    assert rows(predict("--no-prompts"))[1]["label"] == "refund"
    careful = rows(predict("--abstain", 0.05))
    assert (careful[0], careful[4]["label"], careful[4]["confidence"]) == (answers[0], "", "")

    explained = rows(predict("--explain"))[1]
    assert list(explained)[:12] == [
        *("text", "label", "confidence", "own_label", "recalled_label", "source_text", "peers"),
        *("similarity", "strength", "resonance", "evidence_text", "evidence_peers"),
    ]
    ranked = rows(predict("--keep", "id", "--top", 2))[0]
    assert list(ranked) == ["id", "text", "label", "confidence", "label_2", "confidence_2"]
    assert explained["own_label"] == rows(predict("--no-memory"))[1]["label"] != "refund"
    assert (explained["recalled_label"], explained["peers"]) == ("refund", "west")
    Path("new.txt").write_text(f"{OWN}\n{BORROWED}\n")
    assert [row["label"] for row in rows(fktke("predict", EAST, "new.txt").out)] == [
        row["label"] for row in answers[:2]
    ]


def test_traces_lists_what_fits_its_filters(fktke, stored):
    filters = ["--search", "my", "--label", "password", "--peer", "north"]
    expected = fktke_flwr.load(EAST).traces("my", label="password", peer="north")
    listed = rows(fktke("traces", EAST, *filters).out)
    columns = ["id", "origin", "text", "label", "peers", "strength", "resonance", "belief"]
    assert list(listed[0])[:8] == columns
    assert [row["id"] for row in listed] == [trace.id for trace in expected]
    assert "north;west" in [row["peers"] for row in listed]
    verbatim = json_rows(fktke("traces", EAST, *filters, "--format", "jsonl").out)
    assert [row["peers"] for row in verbatim] == [list(trace.peers) for trace in expected]


def test_the_commands_that_change_a_memory_do(fktke, stored):
    def standings_after(command, *options):
        fktke(command, EAST, *options)
        listed = json_rows(fktke("peers", EAST, "--format", "jsonl").out)
        return {row["peer"]: row["standing"] for row in listed}

    assert {"peer", "standing", "reason"} <= set(rows(fktke("peers", EAST).out)[0])
    assert standings_after("vouch", "--peer", "west") == {"north": "heard", "west": "vouched for"}
    assert standings_after("vouch", "--peer", "west", "--withdraw")["west"] == "heard"
    assert standings_after("forget", "--peer", "west")["west"] == "blocked"
    assert "west" not in standings_after("forget", "--peer", "west", "--no-block")

    fktke("correct", EAST, "--text", STRANGE, "--label", "parcel")
    [trace] = rows(fktke("traces", EAST, "--search", "zebra").out)
    assert (trace["origin"], trace["label"]) == ("correction", "parcel")
    fktke("delete", EAST, "--trace", trace["id"])
    assert rows(fktke("traces", EAST, "--search", "zebra").out) == []
    assert not fktke("forget", EAST, "--peer", "nobody", fails=True).out


def test_evaluate_prints_the_documented_keys(fktke, stored):
    scores = json.loads(fktke("evaluate", EAST, "federation/test.csv", "--format", "json").out)
    assert set(scores) >= {
        *("rows", "accuracy", "macro_f1", "without_memory"),
        *("calibration_error", "calibration", "classes", "confusions"),
    }


def test_a_filled_review_becomes_corrections(fktke, stored):
    Path("new.txt").write_text(f"{STRANGE}\n")
    [row] = rows(fktke("review", EAST, "new.txt").out)
    assert list(row) == ["text", "label", "confidence", "correct_label"]
    write_table("review.csv", row, [(row | {"correct_label": "parcel"}).values()])
    fktke("correct", EAST, "--from", "review.csv")
    assert fktke_flwr.load(EAST).predict([STRANGE]) == ["parcel"]


@pytest.mark.parametrize("release", ["d3fb1c0"])
def test_align_prints_the_documented_columns(fktke, stored):
    header = fktke("align", "centres").out.splitlines()[0]
    assert header == "client,label,peer,peer_label,similarity"


@pytest.mark.soak
@pytest.mark.parametrize("release", ["d3fb1c0"])
def test_an_export_has_the_documented_files_and_graph(fktke, stored):
    fktke("export", "centres/clients/north", "--out", "new")
    import onnxruntime  # Only once fktke has switched its telemetry off.

    assert json.loads(Path("new/labels.json").read_text()) == fktke_flwr.load("new").labels
    manifest = json.loads(Path("new/export.json").read_text())
    assert "version" in manifest
    assert "boilerplate" in manifest["reading"]
    assert Path("new/tokenizer.json").is_file()
    graph = onnxruntime.InferenceSession("new/model.onnx")
    assert {one.name for one in graph.get_inputs()} == {"input_ids", "attention_mask"}
    first, *others = [one.name for one in graph.get_outputs()]
    assert first == "probabilities"
    assert set(others) >= {"features", "nearness", "typicality", "without_memory"}
