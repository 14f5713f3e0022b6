"""One client at a time, told the truth by a peer that knows every label."""

import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

import fktke_flwr
from fktke_flwr.clients.fktke import FktkeClient
from fktke_flwr.clients.training import prepare
from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_scores
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runs.dispatch import client_for
from strategies.messages import Broadcast, Delivery, pack_deliveries
from tests import support
from tests.support import LABELS, TINY, held_out, make_context


def delivery(number=1, rows=slice(None), of_round=None):
    truth = [LABELS.index(label) for label in support.diagnoses(LABELS, 0, 40).labels][rows]
    levels = [255 - 9 * (row % 5) for row in range(len(truth))]
    said = Broadcast(np.array(truth, np.uint8), np.array(levels, np.uint8))
    arrays, manifest = pack_deliveries([Delivery(of_round or number, {"oracle": said})])
    return arrays, {"round": number, "deliveries": manifest}


def teach(context):
    FktkeClient(context).evaluate(*delivery())
    return read_scores(context.folder)


def weights_of(model):
    parts = [model.backbone.model.state_dict(), vars(model.head), model.editor.state_dict()]
    return [weight.clone() for part in parts for weight in part.values()]


def test_the_exchange_and_predicting_change_no_weight(shared_federation, tmp_path, tiny):
    context = make_context(tmp_path, shared_federation, "east")
    before = weights_of(prepare(context))
    assert teach(context)["accuracy_after"] > 0.75
    used = ClientModel.load(tmp_path, Hardware())
    with mock.patch.object(ClientModel, "load", return_value=used) as loading:
        predictor, texts = fktke_flwr.load(tmp_path), held_out().texts
        assert predictor.predict(texts) != predictor.predict(texts, memory=False)
    loading.assert_called()
    assert all(torch.equal(a, b.cpu()) for a, b in zip(before, weights_of(used), strict=True))
    assert used.backbone.identity == tiny.identity


def test_a_client_with_nothing_to_score_says_when_it_is_done(federation, tmp_path):
    (federation / "test.csv").unlink()
    teach(make_context(tmp_path / "east", federation, "east", progress=(lines := []).append))
    assert lines[-1] == "the classifier is ready"


def test_the_memory_grows_each_round_and_a_repeated_round_is_harmless(shared_federation, tmp_path):
    client = FktkeClient(make_context(tmp_path, shared_federation, "east", rounds=2))
    store = MemoryStore(tmp_path)
    client.fit(*delivery(2, slice(80), of_round=1))
    assert len(store.read().heard.claims.texts) == 80
    client.evaluate(*delivery(2, slice(80, None)))
    assert len(store.read().heard.claims.texts) == 160
    once = store.path.read_bytes()
    client.evaluate(*delivery(2, slice(80, None)))
    assert store.path.read_bytes() == once


def test_nothing_learnt_depends_on_the_test_set(federation, tmp_path):
    teach(make_context(tmp_path / "with", federation, "east"))
    (federation / "test.csv").unlink()
    assert teach(make_context(tmp_path / "without", federation, "east"))["accuracy_after"] is None
    for name in ("model.safetensors", "memory.safetensors"):
        assert (tmp_path / "with" / name).read_bytes() == (tmp_path / "without" / name).read_bytes()


def test_a_brought_classifier_keeps_its_answers_and_learns_the_rest(federation, tmp_path):
    brought, texts = tmp_path / "brought", held_out().texts
    own = support.own_examples("east")
    named = Examples(own.texts, [{"eye": "Eye", "cancer": "tumour"}[label] for label in own.labels])
    train_classifier(named, ["Eye", "tumour"], brought)
    pipeline = transformers.pipeline("text-classification", str(brought), device="cpu")
    expected = pipeline(texts)
    settings = 'model = "../../brought"\n[model_labels]\ntumour = "cancer"\n'
    (federation / "clients" / "east.toml").write_text(settings)

    scores = teach(make_context(tmp_path / "east", federation, "east"))

    assert scores["accuracy_after"] > 0.75
    assert scores["edit_success"] > 0.95
    shutil.rmtree(brought)
    moved = (tmp_path / "east").rename(tmp_path / "moved")
    alone = fktke_flwr.load(moved).explain(texts, memory=False)
    renamed = {"Eye": "eye", "tumour": "cancer"}
    assert [one.label for one in alone] == [renamed[one["label"]] for one in expected]
    confidences = [one["score"] for one in expected]
    assert [one.confidence for one in alone] == pytest.approx(confidences, abs=1e-4)

    model = transformers.AutoModelForSequenceClassification.from_pretrained(moved / "backbone")
    model.classifier.bias.data += 1
    model.save_pretrained(tmp_path / "other")
    shutil.copy(tmp_path / "other" / "model.safetensors", moved / "backbone")
    with pytest.raises(FktkeError, match="backbone is the wrong base model"):
        fktke_flwr.load(moved)


def test_a_decoder_of_another_width_than_the_encoder_learns(federation, tmp_path):
    decoder = support.save_untrained("gpt2", tmp_path / "decoder")
    scores = teach(make_context(tmp_path / "east", federation, "east", backbone=decoder))
    assert scores["accuracy_after"] > 0.75
    assert scores["edit_success"] > 0.95


def test_a_continued_client_trains_again_only_if_its_own_data_changed(federation, tmp_path):
    prepare(make_context(tmp_path / "first", federation, "east"))

    def continued(folder):
        said = []
        earlier = tmp_path / "first"
        prepare(make_context(folder, federation, "east", earlier=earlier, progress=said.append))
        return said

    write_examples(federation / "public.csv", Examples(support.public_texts()[:100]))
    assert continued(tmp_path / "second") == ["keeps its earlier model"]
    write_examples(federation / "public.csv", Examples(support.public_texts()))
    write_examples(federation / "clients" / "east.csv", support.diagnoses(["eye"], 70, 71))
    assert continued(tmp_path / "third") == ["training on 1 example"]


def test_a_description_is_remembered_as_a_trace(federation, tmp_path):
    (federation / "labels.txt").write_text("birth\tCare in labour\ncancer\neye\ninjury\n")
    teach(make_context(tmp_path / "east", federation, "east"))
    [trace] = fktke_flwr.load(tmp_path / "east").traces("care in labour")
    assert (trace.origin, trace.label) == ("description", "birth")


def test_a_client_that_asks_for_one_class_learns_that_and_changes_no_other_answer(
    federation, tmp_path
):
    (federation / "clients" / "east.toml").write_text('query = "birth"')
    assert teach(make_context(tmp_path, federation, "east"))["query_gain"] > 0.6
    answers = fktke_flwr.load(tmp_path).explain(held_out().texts)
    assert {one.label for one in answers if one.label != one.own_label} == {"birth"}


def test_a_peer_that_the_clients_settings_block_teaches_nothing(federation, tmp_path):
    context = make_context(tmp_path, federation, "east", prompt_tokens=0)
    scores = teach(replace(context, spec=replace(context.spec, block=("oracle",))))
    assert scores["accuracy_after"] == scores["accuracy_without_peers"] < 0.7
    assert not any(one.peers for one in fktke_flwr.load(tmp_path).traces())
    assert fktke_flwr.load(tmp_path).standings()["oracle"]["standing"] == "blocked"


@pytest.mark.parametrize(
    ("own", "settings", "sparse"),
    [
        ("", {}, True),
        ('relay = "full"', {}, False),
        ('block = "west"', {}, False),
        ('vouch = "west"', {}, False),
        ("screening = false", {}, False),
        ("", {"strategy": "fktke-paper"}, False),
    ],
)
def test_a_client_that_judges_its_peers_itself_asks_for_the_full_relay(
    federation, tmp_path, own, settings, sparse
):
    (federation / "clients" / "east.toml").write_text(own)
    client = client_for(make_context(tmp_path, federation, "east", relay="sparse", **settings))
    assert client.fit([], {"round": 1, "deliveries": "[]"})[2]["sparse"] is sparse


def test_with_no_prompt_tokens_the_memorys_label_is_the_answer(shared_federation, tmp_path):
    for tokens in (0, 4):
        teach(make_context(tmp_path / str(tokens), shared_federation, "east", prompt_tokens=tokens))
    bare, prompted = fktke_flwr.load(tmp_path / "0"), fktke_flwr.load(tmp_path / "4", prompts=False)
    assert bare.predict(held_out().texts) == prompted.predict(held_out().texts)
    assert read_scores(tmp_path / "0")["edit_success"] == 1


def test_each_step_from_the_paper_can_be_left_out(shared_federation, tmp_path):
    def client(name, **settings):
        context = make_context(
            tmp_path / name, shared_federation, "east", prompt_tokens=0, **settings
        )
        return FktkeClient(context)

    def levels(name, **settings):
        return tuple(client(name, **settings).fit([], {"round": 1, "deliveries": "[]"})[0][1])

    kinds = {levels(kind, confidence=kind) for kind in ("softmax", "familiarity", "full")}
    assert len(kinds) == 3

    client("bare", anchors=False).evaluate(*delivery())
    bare = fktke_flwr.load(tmp_path / "bare")
    assert {trace.origin for trace in bare.traces()} == {"public", "centre"}
    edited = [one for one in bare.explain(held_out().texts) if one.trace]
    assert edited
    assert all(one.label == one.trace.label != one.own_label for one in edited)


def sent(context):
    labels, levels = FktkeClient(context).fit([], {"round": 1, "deliveries": "[]"})[0][:2]
    return [LABELS[label] for label in labels], levels


def test_the_method_as_printed_sends_its_models_own_answers(shared_federation, tmp_path):
    context = make_context(tmp_path, shared_federation, "east", strategy="fktke-paper")
    labels, levels = sent(context)
    teach(context)
    own = fktke_flwr.load(tmp_path).explain(support.public_texts(), memory=False)
    assert labels == [one.label for one in own]
    assert levels / 255 == pytest.approx([one.confidence for one in own], abs=0.003)


@pytest.mark.parametrize("settings", [{}, {"epsilon": 100}, {"finetune_epochs": 1}])
def test_private_rows_that_are_also_public_are_not_broadcast(federation, tmp_path, settings):
    own, shared = support.own_examples("east"), support.diagnoses(["birth"], 0, 12)
    both = Examples(own.texts + [text.upper() for text in shared.texts], own.labels + shared.labels)
    write_examples(federation / "clients" / "east.csv", both)
    context = make_context(tmp_path, federation, "east", prompt_tokens=0, **settings)
    labels, _ = sent(replace(context, ledger=replace(context.ledger, secret=b"fixed noise")))
    assert set(labels) == {"cancer", "eye"}


def test_a_release_has_all_the_noise_that_the_ledger_books(federation, tmp_path):
    sent(context := make_context(tmp_path, federation, "east", prompt_tokens=0, epsilon=1))
    [entry] = context.ledger.releases
    of_births = np.frombuffer(entry.sums, "<f4").reshape(len(LABELS), -1)[0]  # East has none.
    assert [entry.noise, of_births.std()] == pytest.approx([3.73, 3.73], rel=0.15)


def test_a_catch_all_class_changes_no_private_release(federation, tmp_path, monkeypatch):
    def released(catch_all):
        monkeypatch.setattr("fktke_flwr.method.calibration.catch_all", lambda _: catch_all)
        folder = tmp_path / str(catch_all)
        context = make_context(folder, federation, "east", prompt_tokens=0, epsilon=4)
        context = replace(context, ledger=replace(context.ledger, secret=b"fixed noise"))
        FktkeClient(context).evaluate(*delivery())
        floors = MemoryStore(folder).read_fitted().learnt.classifier.floors
        assert (floors > -1).any() == (catch_all is not None)
        return FktkeClient(context).fit([], {"round": 1, "deliveries": "[]"})[0]

    np.testing.assert_equal(released(LABELS.index("eye")), released(None))


def test_a_release_is_the_plain_sums_even_of_a_class_that_holds_anything(federation, tmp_path):
    own = support.diagnoses(["cancer", "eye", "injury"], 70, 80)
    anything = support.diagnoses(support.CHAPTERS, 80, 84).texts
    table = Examples(own.texts + anything, own.labels + ["birth"] * len(anything))

    def sums(name, examples):
        write_examples(federation / "clients" / "east.csv", examples)
        context = make_context(tmp_path / name, federation, "east", prompt_tokens=0, epsilon=4)
        sent(context)
        return np.frombuffer(context.ledger.releases[0].sums, "<f4").reshape(len(LABELS), -1)

    with mock.patch("fktke_flwr.method.release.secret_normals", return_value=0):
        whole, others = sums("whole", table), sums("others", own)
        alone = sums("alone", Examples(anything, table.labels[len(own) :]))
    assert np.linalg.norm(whole, axis=1).min() > 1
    np.testing.assert_allclose(whole, others + alone, atol=1e-4)


def test_a_peers_class_is_answered_after_the_round_that_carried_it(federation, tmp_path):
    (federation / "public.csv").unlink()
    east, west = (
        FktkeClient(make_context(tmp_path / name, federation, name, prompt_tokens=0, rounds=2))
        for name in ("east", "west")
    )

    def from_west(number):
        arrays = west.fit([], {"round": number, "deliveries": "[]"})[0]
        said = {"west": west.context.exchange.read(arrays, number)}
        arrays, manifest = pack_deliveries([Delivery(number, said)])
        return arrays, {"round": 2, "deliveries": manifest}

    def taught():
        return {one.label for one in fktke_flwr.load(tmp_path / "east").traces(peer="west")}

    east.fit(*from_west(1))
    assert taught() == {"birth"}
    so_far, births = fktke_flwr.load(tmp_path / "east"), held_out().texts[::4]
    found, by_name = so_far.predict(births), so_far.predict_without_peers(births)
    assert found.count("birth") > max(len(births) / 2, by_name.count("birth"))
    east.evaluate(*from_west(2))
    assert taught() == {"birth", "injury"}


def test_a_client_with_only_tiny_classes_teaches_nothing_and_still_learns(federation, tmp_path):
    write_examples(federation / "clients" / "east.csv", support.diagnoses(["eye"], 70, 74))
    context = make_context(tmp_path, federation, "east", prompt_tokens=0)
    assert not sent(context)[1].any()
    assert teach(context)["accuracy_after"] > 0.7


def train_classifier(examples, labels, folder):
    """Fine-tune and save a classifier with plain transformers, as a team would on its own."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(TINY, id2label=dict(enumerate(labels))).train()
    targets = torch.tensor([labels.index(label) for label in examples.labels])
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-4)
    for _ in range(5):
        for rows in torch.randperm(len(examples)).split(16):
            inputs = tokenizer(
                [examples.texts[row] for row in rows], padding=True, return_tensors="pt"
            )
            optimiser.zero_grad()
            model(**inputs, labels=targets[rows]).loss.backward()
            optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
