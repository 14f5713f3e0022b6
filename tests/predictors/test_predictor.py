import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fktke_flwr
from fktke_flwr import FktkeError
from fktke_flwr.clients.fktke import FktkeClient
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.editing.editor import Editor
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runs.broadcast_log import BroadcastLog
from strategies.messages import Delivery, pack_deliveries
from tests.support import LABELS, held_out, make_context

TEXTS = held_out().texts


@pytest.fixture
def predictor(client):
    return fktke_flwr.load(client)


def test_the_verbs_agree(predictor):
    answers, probabilities = predictor.explain(TEXTS), predictor.predict_proba(TEXTS)
    assert predictor.labels == LABELS
    assert predictor.predict(TEXTS) == [LABELS[at] for at in probabilities.argmax(axis=1)]
    assert [one.own_label for one in answers] == predictor.predict(TEXTS, memory=False)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(probabilities.max(axis=1), [one.confidence for one in answers])
    assert all(one.label == one.own_label for one in answers if one.trace is None)
    assert predictor.predict([]) == []
    assert predictor.predict_proba([]).shape == (0, 4)


def test_the_answer_comes_from_the_prompt_and_not_from_the_traces_label(
    predictor, run, monkeypatch
):
    edited = [text for text, one in zip(TEXTS, predictor.explain(TEXTS), strict=True) if one.trace]
    editor = ClientModel.load(run / "clients/east", Hardware()).editor
    embedding = torch.nn.functional.normalize(torch.ones(1, 128))
    [prompt] = editor.prompts(editor.keys(embedding, torch.tensor([LABELS.index("eye")])))
    monkeypatch.setattr(Editor, "prompts", lambda _, keys: prompt.expand(len(keys), -1, -1))
    answers = predictor.explain(edited)
    assert sum(one.trace.label != "eye" for one in answers) > 30
    assert np.mean([one.label == "eye" for one in answers]) > 0.95


def test_without_prompts_the_recalled_label_is_the_answer(predictor, client, monkeypatch):
    prompted = predictor.explain(TEXTS)
    monkeypatch.delattr(Editor, "prompts")
    direct = fktke_flwr.load(client, prompts=False).explain(TEXTS)
    assert [one.trace for one in direct] == [one.trace for one in prompted]
    assert sum(one.trace is not None for one in direct) > 30
    assert all(one.label == (one.trace.label if one.trace else one.own_label) for one in direct)


def test_forgetting_equals_a_client_that_never_heard_the_peer(
    predictor, run, shared_federation, tmp_path
):
    context = make_context(
        tmp_path / "never", shared_federation, "east", hardware=Hardware.detect("auto")
    )
    log = BroadcastLog(run, context.exchange, LABELS, context.probes)
    log.resume()
    arrays, manifest = pack_deliveries([Delivery(1, {"north": log.broadcasts(1)["north"]})])
    FktkeClient(context).evaluate(arrays, {"round": 1, "deliveries": manifest})
    never = fktke_flwr.load(context.folder)
    before = predictor.predict(TEXTS)

    predictor.forget("west")

    assert predictor.peers == ["north"]
    assert not [trace for trace in predictor.traces(label="birth") if trace.peers]
    assert predictor.predict(TEXTS).count("birth") < before.count("birth")
    assert predictor.predict(TEXTS) == never.predict(TEXTS)
    np.testing.assert_allclose(
        predictor.predict_proba(TEXTS), never.predict_proba(TEXTS), atol=1e-3
    )


def test_a_correction_and_its_deletion_reach_every_reader_at_once(predictor, client):
    text, other = "Malignant neoplasm of the spleen", fktke_flwr.load(client)
    assert other.predict([text]) == ["cancer"]
    trace = predictor.correct(text, "birth")
    [answer] = other.explain([text])
    assert (answer.label, answer.trace) == ("birth", trace)
    predictor.delete_trace(trace.id)
    assert other.predict([text]) == ["cancer"]
    predictor.correct(text, "birth")
    assert other.predict([text]) == ["birth"]
    with pytest.raises(FktkeError, match="no label 'brith'; the nearest are 'birth'"):
        predictor.correct(text, "brith")


def test_traces_are_searched_by_words_label_and_peer(predictor):
    found = predictor.traces("OF fracture", label="injury", peer="north")
    assert found
    assert found == [
        trace
        for trace in predictor.traces()
        if "fracture" in trace.text.lower() and "of" in trace.text
        if trace.label == "injury" and "north" in trace.peers
    ]


def test_sixteen_threads_get_the_answers_of_one(predictor):
    with ThreadPoolExecutor(16) as pool:
        singly = list(pool.map(lambda text: predictor.explain([text])[0], TEXTS))
    together = predictor.explain(TEXTS)
    assert [(one.label, one.trace) for one in singly] == [(o.label, o.trace) for o in together]
    confidences = [one.confidence for one in together]
    assert [one.confidence for one in singly] == pytest.approx(confidences, abs=1e-4)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ("one string", "a list of texts"),
        (["fine", " "], "text 1 is empty"),
        ([None], "text 0 is empty or is no string"),
        (["x" * 2_000_001], "over 2,000,000 characters"),
    ],
)
def test_what_is_no_text_is_refused(predictor, texts, cause):
    with pytest.raises(FktkeError, match=cause):
        predictor.predict(texts)


def test_a_wrong_folder_is_refused_by_name(client, run):
    with pytest.raises(FktkeError, match="name RUN/clients/NAME"):
        fktke_flwr.load(run)
    shutil.copy(run / "clients" / "west" / "memory.safetensors", client)
    with pytest.raises(FktkeError, match="belongs to another model"):
        fktke_flwr.load(client)
    (client / "model.safetensors").write_bytes(b"\0" * 100)
    with pytest.raises(FktkeError, match=r"model\.safetensors is damaged"):
        fktke_flwr.load(client)


def test_the_quick_pass_behind_prompts_changes_no_answer(client, monkeypatch):
    texts, found = held_out().texts, []
    for native in (True, False):
        monkeypatch.setattr("fktke_flwr.models.hardware._has_bfloat16", lambda _, n=native: n)
        found.append(fktke_flwr.load(client).predict_proba(texts))
    np.testing.assert_array_equal(*found)


def test_a_pickle_names_the_public_load_and_an_earlier_one_still_opens(predictor):
    pickled = pickle.dumps(predictor, protocol=0)
    assert b"cfktke_flwr\nload\n" in pickled
    earlier = pickled.replace(b"cfktke_flwr\nload\n", b"cfktke_flwr.predictor\nload\n")
    assert pickle.loads(earlier).name == predictor.name
