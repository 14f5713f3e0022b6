"""The GPU path, on a stand-in that needs no GPU."""

from unittest import mock

import pytest

from fktke_flwr.clients.participant import Participant
from fktke_flwr.method.classifier import Classifier
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.head import Head
from fktke_flwr.predictors.loading import open_predictor
from strategies.messages import Delivery
from tests.clients.second_device import SecondDevice
from tests.support import held_out, make_context


@pytest.fixture(scope="module")
def elsewhere(shared_federation, tmp_path_factory):
    """A client that has trained, and exchanged with a peer, on a device that is not the CPU."""
    folder, hardware = tmp_path_factory.mktemp("elsewhere"), Hardware("cuda")
    with (
        SecondDevice(),
        mock.patch("fktke_flwr.editing.training._SHARED_STEPS", 4),
        mock.patch("fktke_flwr.editing.training.TARGET_SUCCESS", 0),
        mock.patch("fktke_flwr.clients.training.TARGET_SUCCESS", 0),
    ):
        east, west = (
            Participant(
                make_context(
                    folder / name,
                    shared_federation,
                    name,
                    hardware=hardware,
                    epsilon=8,
                    prompt_tokens=tokens,
                )
            )
            for name, tokens in (("east", 4), ("west", 0))
        )
        east.broadcast()
        east.receive([Delivery(1, {"west": west.broadcast()})])
        east.finish(None)
    return folder / "east", hardware


@pytest.mark.filterwarnings("ignore:.*CUDA")
def test_no_tensors_mix_in_training_the_exchange_corrections_and_predicting(elsewhere):
    texts = [*held_out().texts, "A sore eye. " + "The sun shone all day long. " * 60, "Twins"]
    with SecondDevice():
        client = open_predictor(*elsewhere)
        client.correct("Twins", "birth")
        there = client.predict(texts)
        assert client.features(texts[:2]).shape == (2, 128)
    assert there == open_predictor(elsewhere[0], Hardware()).predict(texts)


@pytest.mark.filterwarnings("ignore:.*CUDA")
@pytest.mark.parametrize("part", [Classifier, Head])
def test_that_device_shows_it_when_a_move_is_left_out(elsewhere, monkeypatch, part):
    monkeypatch.setattr(part, "to", lambda self, device: self)
    with SecondDevice(), pytest.raises(RuntimeError, match="on two devices"):
        open_predictor(*elsewhere).predict(["Sore eye"])
