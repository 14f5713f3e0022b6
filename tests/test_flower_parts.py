"""The public client and strategy under Flower's own server, beside a client written by hand."""

import re

import pytest
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy

import fktke_flwr
from fktke_flwr.data.examples import Examples
from fktke_flwr.errors import FktkeError
from fktke_flwr.flower import FktkeClient, Relay, probes_for
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.privacy.ledger import Ledger
from strategies.roster import ExchangeError
from tests.support import (
    LABELS,
    ROOT,
    TINY,
    TINY_SETTINGS,
    diagnoses,
    held_out,
    own_examples,
    public_texts,
)

QUICK = TINY_SETTINGS | {"prompt_tokens": 0}
PUBLIC = public_texts()


class Node(ClientProxy):
    def __init__(self, cid, client):
        super().__init__(cid)
        self.client = client.to_client()

    def get_properties(self, ins, *_, **__):
        return self.client.get_properties(ins)

    def fit(self, ins, *_, **__):
        return self.client.fit(ins)

    def evaluate(self, ins, *_, **__):
        return self.client.evaluate(ins)

    get_parameters = reconnect = None


def table(examples):
    return {"text": examples.texts, "label": examples.labels}


def client(folder, name, labels=LABELS, public=PUBLIC, **settings):
    settings = QUICK | {"epsilon": "off", "share_scores": True} | settings
    given = {"public": public, "test": table(held_out()), "settings": settings}
    return FktkeClient.from_examples(table(own_examples(name)), labels, folder / name, **given)


def serve(*clients, rounds=1):
    server = Server(client_manager=SimpleClientManager(), strategy=Relay())
    for at, one in enumerate(clients):
        server.client_manager().register(Node(str(at), one))
    server.set_max_workers(1)
    return server.fit(rounds, timeout=None)[0]


@pytest.fixture
def documented():
    _, section = (ROOT / "docs/research.md").read_text().split("### A client written by hand")
    exec("".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)[:2]), names := {})
    return names


def test_the_documented_client_teaches_a_class_that_nobody_else_has(documented, tmp_path):
    births = set(public_texts()[::4])

    def classify(text):
        return "birth", (text in births) * (0.7 + len(text) % 10 / 100)

    by_hand = documented["Teacher"](public_texts(), LABELS, classify)
    history = serve(client(tmp_path, "east"), client(tmp_path, "north"), by_hand, rounds=3)
    east, test = fktke_flwr.load(tmp_path / "east"), held_out()
    assert east.peers == ["north", "teacher"]
    assert east.score(test.texts[::4], test.labels[::4]) > 0.6
    [(number, accuracy)] = history.metrics_distributed["accuracy_after"]
    both = [
        fktke_flwr.load(tmp_path / name).score(test.texts, test.labels)
        for name in ("east", "north")
    ]
    assert (number, accuracy) == (1, pytest.approx(sum(both) / 2))


def test_the_documented_client_on_probes_teaches_with_no_public_set(documented, tiny, tmp_path):
    encoder = Encoder.of(tiny, probes := probes_for(encoder=TINY))

    def embed(texts):
        return encoder.embeddings(texts).numpy()

    births = {"birth": diagnoses(["birth"], 125, 155).texts}
    by_hand = documented["ProbeTeacher"](LABELS, births, probes, embed)
    serve(*(client(tmp_path, name, public=None) for name in ("east", "north")), by_hand)
    east, test = fktke_flwr.load(tmp_path / "east"), held_out()
    assert east.standings()["teacher"]["standing"] == "heard"
    assert [(one.origin, one.label) for one in east.traces(peer="teacher")] == [("centre", "birth")]
    assert east.score(test.texts[::4], test.labels[::4]) > 0.6
    assert east.score(test.texts, test.labels) > 0.65


def test_a_client_with_other_labels_is_left_out_and_no_score_leaves_under_epsilon(tmp_path):
    clients = [client(tmp_path, name, epsilon=4) for name in ("east", "north")]
    history = serve(*clients, client(tmp_path, "west", LABELS[::-1], epsilon=4))
    assert fktke_flwr.load(tmp_path / "east").peers == ["north"]
    assert not history.metrics_distributed
    assert not (tmp_path / "west/memory.safetensors").exists()
    with pytest.raises(ExchangeError, match="two clients are named 'east'"):
        serve(clients[0], clients[0])


def test_a_client_has_a_sites_defaults(tmp_path):
    def east(examples):
        return FktkeClient.from_examples(
            table(examples), LABELS, tmp_path / "east", test=table(held_out()), settings=QUICK
        )

    history = serve(east(own_examples("east")), client(tmp_path, "north", public=None, epsilon=4))
    assert not history.metrics_distributed
    grown = east(own_examples("east") + diagnoses(["birth"], 200, 220))
    message = {"round": 1, "deliveries": "[]"}
    assert len(grown.fit([], message)[0][2]) == len(LABELS)
    grown.release()
    assert len(grown.fit([], message)[0][2]) == 2 * len(LABELS)
    assert Ledger(tmp_path / "east").spent() == 4


def test_a_server_with_too_few_rounds_is_refused_before_the_first(tmp_path):
    with pytest.raises(ExchangeError, match=r"ServerConfig\(num_rounds=2\)"):
        serve(*(client(tmp_path, name, rounds=2) for name in ("east", "north")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("labels", "settings", "cause"),
    [
        (["birth", "eye"], {}, "the labels lack 'cancer'"),
        (set(LABELS), {}, "in the same order"),
        (LABELS, {"epsilom": 4}, "no setting 'epsilom'"),
        (LABELS, {"strategy": "fedavg"}, "not fedavg"),
    ],
)
def test_bad_input_is_named_before_any_training(tmp_path, labels, settings, cause):
    with pytest.raises(FktkeError, match=cause):
        client(tmp_path, "east", labels, **settings)
    assert not list(tmp_path.iterdir())


def test_under_epsilon_no_row_makes_a_client_fail(tmp_path, caplog):
    rows = own_examples("east") + Examples(["", "A rare case"], ["eye", "a secret"])
    east = FktkeClient.from_examples(table(rows), LABELS, tmp_path / "east", settings=QUICK)
    assert east.context.examples.texts == own_examples("east").texts
    assert caplog.text.count("left out") == 2
