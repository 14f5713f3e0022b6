"""A program that follows docs/api.md or docs/research.md of a release keeps working.

The names are written out, so that they do not follow the code. Add to them, and change none.
"""

import inspect
import json
import pickle
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import uvicorn
from fastapi.testclient import TestClient

import fktke_flwr

# East has examples of cards and parcels. North teaches it passwords, and west refunds too.
EAST = "run/clients/east"
LABELS = ["card", "parcel", "password", "refund"]
OWN, BORROWED, STRANGE = "my visa went wrong", "help with my refund", "zebra zebra zebra"
EXPLAINED = [
    *("own_label", "recalled_label", "source_text", "peers"),
    *("similarity", "strength", "resonance"),
]
# The parameters that may be given by position, in order, and those that are given by name.
SIGNATURES = {
    "fktke_flwr:run": ("federation out", "public test settings continue_from progress"),
    "fktke_flwr:compare": (
        "federation out strategies",
        "seeds settings vary split public test progress",
    ),
    "fktke_flwr:load": ("folder", "prompts shared_labels device precision"),
    "fktke_flwr.flower:FktkeClient.from_examples": (
        "examples labels folder",
        "public test settings",
    ),
    "fktke_flwr.flower:Relay": ("", "min_available_clients"),
    "fktke_flwr.flower:probes_for": ("labels", ""),
    "fktke_flwr.methods:Method": (
        "",
        "summary client strategy sends exchanges options defaults strategy_arguments",
    ),
    "fktke_flwr.methods:Option": ("key default description", "choices gt ge le"),
}
PARTS_OF_A_METHOD = [
    *("TRAINING_OPTIONS", "Network", "AllToAll", "by_position", "CentralStrategy.combine"),
    *("BaselineClient.local_update", "BaselineClient.finalize", "BaselineClient.peer_models"),
    *("BaselineClient.task_model", "FedAvgClient.sends_its_size", "BaseStrategy.select_clients"),
    *("BaseStrategy.instruction", "BaseStrategy.aggregate", "BaseStrategy.delivery"),
]

pytestmark = pytest.mark.usefixtures("stored")


@pytest.fixture
def east(stored):
    return fktke_flwr.load(EAST)


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_takes_its_documented_parameters(name):
    by_position, by_name = map(str.split, SIGNATURES[name])
    signature = inspect.signature(resolve_name(name))
    assert list(signature.parameters)[: len(by_position)] == by_position
    signature.bind(*by_position, **dict.fromkeys(by_name))


def test_the_parts_of_a_method_keep_their_names():
    for name in PARTS_OF_A_METHOD:
        resolve_name(f"fktke_flwr.methods:{name}")


def test_a_predictor_is_scored_pickled_and_corrected_in_bulk(east):
    assert east.classes_.tolist() == LABELS
    assert pickle.loads(pickle.dumps(east)).score(texts=[OWN], labels=["card"]) == 1
    ids = east.correct_all(texts=[OWN, STRANGE], labels=["refund", "parcel"])
    assert {*ids} == {one.id for one in east.traces() if one.origin == "correction"}


def test_a_predictor_says_what_it_is(east):
    assert isinstance(east, fktke_flwr.Predictor)
    assert (east.name, east.labels, east.peers) == ("east", LABELS, ["north", "west"])
    assert (east.has_memory, east.takes_images) == (True, False)


def test_a_predictor_answers_with_its_memory_and_without(east):
    assert east.predict(texts=[OWN, BORROWED]) == ["card", "refund"]
    assert east.predict([BORROWED], memory=False) != ["refund"]
    for memory in (True, False):
        probabilities = east.predict_proba(texts=[OWN, BORROWED], memory=memory)
        assert probabilities.shape == (2, 4)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
        best = [LABELS[at] for at in probabilities.argmax(axis=1)]
        assert best == east.predict([OWN, BORROWED], memory=memory)


def test_an_explanation_names_the_trace_and_the_peer_behind_a_borrowed_answer(east):
    [answer] = east.explain(texts=[BORROWED])
    assert isinstance(answer, fktke_flwr.Explanation)
    assert answer.label == "refund"
    assert answer.confidence == pytest.approx(east.predict_proba([BORROWED]).max())
    assert [answer.own_label] == east.predict([BORROWED], memory=False)
    assert 0 < answer.similarity <= 1.001
    assert 0 <= answer.typicality <= 1
    assert len(answer.probabilities) == len(LABELS)
    assert isinstance(answer.evidence, fktke_flwr.Trace)

    trace = answer.trace
    assert isinstance(trace, fktke_flwr.Trace)
    assert trace.id in [one.id for one in east.traces()]
    assert (trace.origin, trace.label, list(trace.peers)) == ("public", "refund", ["west"])
    assert trace.text in Path("federation/public.csv").read_text().splitlines()
    assert trace.resonance == 2
    assert 0 < trace.strength <= 1
    assert 0 < trace.belief <= 1

    [alone] = east.explain([BORROWED], memory=False)
    assert (alone.label, alone.trace, alone.similarity) == (answer.own_label, None, None)


def test_without_prompts_the_memorys_label_is_the_answer():
    [answer] = fktke_flwr.load(folder=Path(EAST), prompts=False).explain([BORROWED])
    assert answer.label == answer.trace.label == "refund"


def test_traces_are_found_by_words_label_and_peer(east):
    east.correct(STRANGE, "card")
    every = east.traces()
    assert {one.origin for one in every} == {"public", "example", "description", "correction"}
    for found, fits in [
        (east.traces(words="check please"), lambda one: "please check" in one.text),
        (east.traces(label="refund"), lambda one: one.label == "refund"),
        (east.traces(peer="north"), lambda one: "north" in one.peers),
    ]:
        assert 0 < len(found) < len(every)
        assert found == list(filter(fits, every))


def test_each_peer_has_a_standing(east):
    keys = {"standing", "reason", "agreement", "overruling", "muted_labels"}
    assert keys <= set(fktke_flwr.Standing.__annotations__)
    assert list(east.standings()) == ["north", "west"]
    for standing in east.standings().values():
        assert keys <= set(standing)
        assert standing["standing"] == "heard"


def test_a_change_reaches_the_disk_and_other_predictors(east):
    other = fktke_flwr.load(EAST)
    east.correct(text=OWN, label="refund")
    assert other.predict([OWN]) == ["refund"]
    east.delete_trace(other.explain([OWN])[0].trace.id)
    assert other.predict([OWN]) == ["card"]

    east.vouch(peer="north")
    assert other.standings()["north"]["standing"] == "vouched for"
    east.vouch("north", trusted=False)
    assert other.standings()["north"]["standing"] == "heard"

    east.forget(peer="west")
    assert other.standings()["west"]["standing"] == "blocked"
    east.forget("north", block=False)
    assert (other.peers, list(other.standings())) == ([], ["west"])


def test_a_trace_is_deleted_by_the_documented_keyword(east):
    first, *others = [trace.id for trace in east.traces()]
    east.delete_trace(id=first)
    assert [trace.id for trace in east.traces()] == others


def test_another_methods_client_answers_and_has_no_memory():
    east = fktke_flwr.load("comparison/ridge/clients/east")
    assert (east.has_memory, east.peers) == (False, [])
    assert east.predict([BORROWED]) == ["refund"]
    assert east.predict([BORROWED], memory=False) != ["refund"]
    for use in (
        east.traces,
        east.standings,
        lambda: east.forget("west"),
        lambda: east.vouch("west"),
        lambda: east.delete_trace("0"),
        lambda: east.correct(OWN, "card"),
    ):
        with pytest.raises(fktke_flwr.FktkeError):
            use()


def test_a_damaged_file_is_refused_by_name():
    Path(EAST, "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(fktke_flwr.FktkeError, match=r"model\.safetensors"):
        fktke_flwr.load(EAST)


@pytest.mark.parametrize("folder", ["run", "comparison"])
def test_a_report_is_written_into_its_folder(folder):
    path = fktke_flwr.report(run_or_comparison=folder)
    assert path.samefile(f"{folder}/report.html")
    assert "<html" in path.read_text()


@pytest.fixture
def serve(fktke, monkeypatch):
    """Run `fktke serve`, and return a client of the application that it hands to uvicorn."""
    handed = []
    monkeypatch.delenv("FKTKE_TOKEN", raising=False)
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, *_: handed.append(server.config.app))
    with ExitStack() as clients:

        def start(*options):
            fktke("serve", EAST, "--host", "127.0.0.1", "--port", 0, *options)
            return clients.enter_context(TestClient(handed.pop(), "http://127.0.0.1"))

        yield start


def test_the_routes_answer_as_the_predictor_does(serve, east):
    http = serve()

    def ask(*texts, **options):
        response = http.post("/predict", json={"texts": texts, **options})
        return response.raise_for_status().json()["predictions"]

    assert http.get("/health").json().items() >= {"status": "ok", "client": "east"}.items()
    own, borrowed = east.explain([OWN, BORROWED])
    assert [(one["label"], one["confidence"]) for one in ask(OWN, BORROWED)] == [
        (one.label, pytest.approx(one.confidence, abs=1e-4)) for one in (own, borrowed)
    ]
    [explained], trace = ask(BORROWED, explain=True), borrowed.trace
    assert [explained[name] for name in EXPLAINED] == [
        *(borrowed.own_label, "refund", trace.text, ["west"]),
        *(pytest.approx(one, abs=1e-4) for one in (borrowed.similarity, trace.strength, 2)),
    ]
    ordinary, strange = ask(OWN, STRANGE, abstain=0.05)
    assert (ordinary["label"], strange["label"], strange["confidence"]) == ("card", None, None)
    east.correct(OWN, "refund")
    assert ask(OWN)[0]["label"] == "refund"


def test_the_server_lists_its_labels_and_its_metrics(serve):
    http = serve()
    http.post("/predict", json={"texts": [OWN]})
    assert http.get("/labels").json()["labels"] == LABELS
    metrics = http.get("/metrics").text
    for name in ("requests_total", "answers_total", "request_seconds", "waiting_requests"):
        assert f"fktke_{name}" in metrics


@pytest.mark.parametrize(("options", "status"), [([], 400), (["--behind-proxy"], 200)])
def test_another_host_header_needs_a_proxy(serve, options, status):
    assert serve(*options).get("/labels", headers={"Host": "fed.example"}).status_code == status


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_token_guards_predictions_and_not_the_health(serve, monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("FKTKE_TOKEN", "s3cret")
    http = serve() if by_variable else serve("--token", "s3cret")
    headers = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer s3cret"}]
    responses = [http.post("/predict", json={"texts": [OWN]}, headers=one) for one in headers]
    assert [one.status_code for one in responses] == [401, 401, 200]
    assert responses[0].json()["detail"]
    assert http.get("/health").status_code == 200


def test_each_failure_has_its_status_and_a_detail(serve):
    http = serve()

    def status(body):
        content = body if isinstance(body, str) else json.dumps({"texts": body})
        response = http.post("/predict", content=content)
        assert response.is_success or response.json()["detail"]
        return response.status_code

    assert [status([OWN] * 1000), status([OWN] * 1001)] == [200, 413]
    assert [status(["a" * 20_000]), status(["a" * 20_001])] == [200, 200]
    assert status(["a" * 20_000] * 101) == 413
    assert [status('{"texts": ['), status([""])] == [422, 422]
    Path(EAST, "memory.safetensors").write_bytes(b"damaged")
    assert status([OWN]) == 503
