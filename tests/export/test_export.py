"""An export answers as its client does, with ONNX Runtime and `tokenizers` alone."""

import errno
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from tokenizers import Tokenizer

import fktke_flwr
from fktke_flwr.errors import FktkeError
from fktke_flwr.simulation.in_process import run_in_process
from tests import support
from tests.support import ROOT, TINY, TINY_SETTINGS, call, copy_client, csv_rows, held_out

TEXTS = held_out().texts
DISCLAIMER = " ".join(f"Our office number {at} is closed on public holidays." for at in range(60))
LONG = [" ".join(TEXTS[at::4]) * 2 for at in range(4)] + [f"{DISCLAIMER} {TEXTS[2]}."]
CORRECTIONS = {"Mrs Secret has glaucoma": "birth", TEXTS[0]: "eye", LONG[1]: "injury"}


def exported(client, out, *options):
    code, said, _ = call("export", client, "--out", out, *options)
    assert not code, code
    assert "agrees with the client on" in said
    for graph in (onnx.load(out / name).graph for name in ("model.onnx", "memory.onnx")):
        # Other runtimes would hide an input that is also an initialiser.
        assert not {one.name for one in graph.input} & {one.name for one in graph.initializer}
    return out


@pytest.fixture(scope="module")
def corrected(run, tmp_path_factory):
    folder = copy_client(run, "east", tmp_path_factory.mktemp("corrected"))
    fktke_flwr.load(folder).correct_all(list(CORRECTIONS), CORRECTIONS.values())
    return folder


@pytest.fixture(scope="module")
def float32(corrected):
    return exported(corrected, corrected.with_name("float32"))


def by_the_runtime_alone(folder, texts):
    encoded = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert [one.name for one in session.get_inputs()] == ["input_ids", "attention_mask"]
    first, *others = (one.name for one in session.get_outputs())
    assert first == "probabilities"
    assert {*others} >= {"features", "nearness", "typicality", "without_memory"}
    ids, mask = [one.ids for one in encoded], [one.attention_mask for one in encoded]
    return session.run(["probabilities"], {"input_ids": ids, "attention_mask": mask})[0]


def test_the_graph_gives_the_clients_probabilities(corrected, float32):
    client = fktke_flwr.load(corrected, prompts=False)
    assert json.loads((float32 / "labels.json").read_text()) == client.labels
    found = by_the_runtime_alone(float32, TEXTS)
    np.testing.assert_allclose(found, client.predict_proba(TEXTS), atol=2e-3)


@pytest.mark.parametrize("memory", [True, False])
def test_long_texts_get_the_clients_answers(corrected, float32, memory):
    client, export = fktke_flwr.load(corrected, prompts=False), fktke_flwr.load(float32)
    expected, found = (
        one.predict_proba(LONG + TEXTS[:3], memory=memory) for one in (client, export)
    )
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.soak
def test_int8_is_smaller_keeps_every_correction_and_ignores_a_texts_neighbours(corrected, float32):
    int8 = exported(corrected, corrected.with_name("int8"), "--int8")
    assert (int8 / "model.onnx").stat().st_size < (float32 / "model.onnx").stat().st_size / 2
    export = pickle.loads(pickle.dumps(fktke_flwr.load(int8)))
    answers = export.explain([text.upper() for text in CORRECTIONS])
    assert [(one.label, one.confidence) for one in answers] == [
        (label, 1) for label in CORRECTIONS.values()
    ]
    together = by_the_runtime_alone(int8, TEXTS)
    np.testing.assert_allclose(
        [export.predict_proba([one])[0] for one in TEXTS], together, atol=1e-3
    )
    assert (together.argmax(1) == by_the_runtime_alone(float32, TEXTS).argmax(1)).mean() > 0.93


def test_an_export_is_private_and_holds_no_text_and_no_path(float32):
    assert not float32.stat().st_mode & 0o077
    content = b"".join(path.read_bytes() for path in float32.iterdir())
    for secret in [
        "Mrs Secret",
        str(ROOT),
        *support.public_texts()[:5],
        *support.own_examples("east").texts[:5],
    ]:
        assert secret.encode() not in content


def test_predict_takes_an_export_and_refuses_what_needs_the_traces(
    corrected, float32, shared_federation
):
    table = shared_federation / "test.csv"
    ours, theirs = (
        csv_rows(call("predict", one, table, "--no-prompts")[1]) for one in (float32, corrected)
    )
    assert [row["label"] for row in ours] == [row["label"] for row in theirs] != []
    assert "needs the client's folder" in call("predict", float32, table, "--explain")[0]
    assert "runs on the CPU" in call("predict", float32, table, "--device=cuda")[0]
    assert "is an export" in call("forget", float32, "--peer", "west")[0]
    assert "is not empty" in call("export", corrected, "--out", float32)[0]


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json", "labels.json"])
def test_a_damaged_export_is_named(float32, tmp_path, name):
    folder = shutil.copytree(float32, tmp_path / "copy")
    (folder / name).write_text('["only"]')
    with pytest.raises(FktkeError, match=str(folder)):
        fktke_flwr.load(folder)


@pytest.mark.soak
def test_a_brought_model_with_own_names_and_a_query_is_exported_whole(federation, tmp_path):
    support.save_untrained("distilbert", federation / "brought", ["cancer", "eye"])
    table = federation / "clients/east.csv"
    table.write_text(table.read_text().replace(",eye\n", ",Sight\n"))
    (federation / "clients/east.toml").write_text(
        'model = "../brought"\nquery = ["birth"]\n[labels]\nSight = "eye"\nLid = "eye"\n'
    )
    run_in_process(federation, tmp_path / "run", TINY_SETTINGS | {"prompt_tokens": 0}, threads=1)
    client = fktke_flwr.load(folder := tmp_path / "run/clients/east")
    client.correct(TEXTS[0], "Lid")
    export = fktke_flwr.load(exported(folder, tmp_path / "export"))
    assert export.predict(TEXTS[:1]) == ["Lid"]
    np.testing.assert_allclose(
        export.predict_proba(TEXTS + LONG), client.predict_proba(TEXTS + LONG), atol=2e-3
    )


def test_a_baseline_is_refused_by_name(shared_federation, tmp_path):
    run_in_process(shared_federation, tmp_path, {"backbone": TINY, "strategy": "local"}, threads=1)
    assert (
        "holds a baseline"
        in call("export", tmp_path / "clients/east", "--out", tmp_path / "out")[0]
    )
    assert not (tmp_path / "out").exists()


MAILS = [
    f"<html><body><p>{TEXTS[0]}</p></body></html>",
    f"{TEXTS[1]}\n\nOn Monday, Ann <ann@example.org> wrote:\n> {TEXTS[2]}\n> {TEXTS[6]}",
    f"Hello, I hope that you are well. {DISCLAIMER[:400]}. {TEXTS[3]}. Many thanks.",
]
WITHOUT = """
import json, sys
sys.modules.update(dict.fromkeys({barred}))  # Importing any of these now fails.
{program}
"""


def output_without(barred, program, folder, given=None):
    command = [sys.executable, "-c", WITHOUT.format(barred=barred, program=program)]
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


@pytest.mark.parametrize("line", [{}, {"abstain": 0.3}, {"min_confidence": 0.9}])
def test_the_reader_that_ships_answers_as_the_client_without_this_package(corrected, float32, line):
    texts = TEXTS + LONG + MAILS + list(CORRECTIONS)
    program = (
        "from classifier import Classifier\n"
        f"print(json.dumps(Classifier('.').predict(json.load(sys.stdin), **{line})))"
    )
    barred = ["torch", "transformers", "fktke_flwr"]
    found = json.loads(output_without(barred, program, float32, json.dumps(texts)))
    assert found == fktke_flwr.load(corrected, prompts=False).predict(texts, **line)
    assert (None in found) == bool(line)
    assert found[-3:] == list(CORRECTIONS.values())


def test_predict_and_serve_need_no_torch_for_an_export(float32, shared_federation):
    program = (
        "import fktke_flwr.serving.http, fktke_flwr.cli\n"
        f"sys.argv[1:] = ['predict', '.', {str(shared_federation / 'test.csv')!r}]\n"
        "fktke_flwr.cli.main()"
    )
    assert len(csv_rows(output_without(["torch", "transformers"], program, float32))) == len(TEXTS)


def test_a_graph_that_may_not_be_read_is_a_matter_of_permissions(float32, monkeypatch):
    def read_bytes(path, real=Path.read_bytes):  # Root may read every file.
        if path.name == "model.onnx":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    with pytest.raises(FktkeError, match=r"model\.onnx: Permission denied"):
        fktke_flwr.load(float32)
