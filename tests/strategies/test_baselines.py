"""The baselines' servers, on arrays whose answers can be worked out by hand."""

from unittest.mock import Mock

import numpy as np
import pytest
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import SimpleClientManager
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from strategies.clue import Clue
from strategies.fedavg import FedAvg
from strategies.fedboost import FedBoost, draw
from strategies.fedct import vote
from strategies.fedmd import FedMd
from strategies.fedprox import FedProx
from strategies.messages import Exchange
from strategies.perada import PerAda
from strategies.pfnm import fuse
from strategies.qkt_probe_first import QktProbeFirst
from strategies.roster import SimulatedRoster
from strategies.selective_fd import select


class Server:
    """A strategy over the clients a, b and c, one step at a time."""

    def __init__(self, kind, rounds=1, participation=1.0, **options):
        self.nodes, self.number = SimpleClientManager(), 0
        self.nodes.register(Mock(cid="only"))
        roster = SimulatedRoster(["a", "b", "c"], participation)
        self.strategy = kind(roster, Exchange(rounds, 1, 3, ""), Mock(), **options)

    def step(self, sizes=(1, 1, 1), **sent):
        """Let the clients that are asked reply with these arrays, and return what they got."""
        self.number += 1
        got = self._opened(self.strategy.configure_fit(self.number, None, self.nodes))
        results = []
        for name in reversed(got):
            arrays = ndarrays_to_parameters([np.array(array) for array in sent[name]])
            size = sizes["abc".index(name)]
            results.append((None, FitRes(Status(Code.OK, ""), arrays, size, {"client": name})))
        self.strategy.aggregate_fit(self.number, results, [])
        return got

    def delivered(self):
        got = self._opened(self.strategy.configure_evaluate(self.number, None, self.nodes))
        return {name: [array.tolist() for array in arrays] for name, (arrays, _) in got.items()}

    def _opened(self, sent):
        return {
            i.config["client"]: (parameters_to_ndarrays(i.parameters), i.config) for _, i in sent
        }


def test_fedavg_weighs_each_client_by_its_size():
    server = Server(FedAvg)
    server.step(sizes=(1, 1, 2), a=[[4.0]], b=[[8.0]], c=[[2.0]])
    assert server.delivered() == {name: [[4.0]] for name in "abc"}


def test_fedprox_tells_the_clients_its_mu():
    got = Server(FedProx, mu=0.3).step(a=[[1.0]], b=[[1.0]], c=[[1.0]])
    assert [config["proximal_mu"] for _, config in got.values()] == [0.3] * 3


def test_only_a_client_that_has_answered_before_may_use_its_state():
    server, seen = Server(FedAvg, rounds=6, participation=0.5), set()
    for _ in range(6):
        got = server.step(a=[[1.0]], b=[[1.0]], c=[[1.0]])
        assert {name for name, (_, config) in got.items() if "resume" in config} == seen & set(got)
        seen |= set(got)
    assert seen == set("abc")


@given(st.integers(0, 99), st.sampled_from([0.1, 0.2, 1.0]))
def test_the_seed_draws_each_rounds_share_of_the_clients(seed, share):
    names = [f"c{number:02}" for number in range(50)]
    first, second = (SimulatedRoster(names, share, seed).participants(at) for at in (1, 2))
    assert len(set(first)) == len(set(second)) == 50 * share
    assert first == SimulatedRoster(names, share, seed).participants(1)
    assert first != second or share == 1


def test_perada_without_distillation_is_the_plain_mean():
    server = Server(PerAda, distil=lambda student, teachers: student)
    server.step(sizes=(1, 1, 9), a=[[1.0]], b=[[2.0]], c=[[6.0]])
    assert server.delivered()["a"] == [[3.0]]


def test_fedmd_agrees_on_the_mean_logits():
    server = Server(FedMd)
    server.step(a=[[[3.0, 0.0]]], b=[[[0.0, 6.0]]], c=[[[0.0, 0.0]]])
    assert server.delivered()["c"] == [[[1.0, 2.0]]]


def test_probe_first_moves_the_weights_of_chosen_teachers_only():
    server = Server(QktProbeFirst)
    server.step(a=[[0.1]], b=[[0.2]], c=[[0.3]])
    got = server.step(a=[[False, True]], b=[[False, False]], c=[[False, False]])
    assert [array.tolist() for array in got["a"][0]] == [[0.2], [0.3]]
    assert list(server.step(c=[[7.0]])) == ["c"]
    assert server.delivered() == {"a": [[7.0]], "b": [], "c": []}


def test_clue_asks_the_peer_with_the_most_examples():
    server = Server(Clue)
    server.step(a=[[9, 0, 0], [0, 1, 2]], b=[[1, 5, 0], []], c=[[2, 3, 0], []])
    got = server.step(b=[[[11]], [[0.5]]], c=[[[22]], [[0.25]]])
    assert {name: arrays[0].tolist() for name, (arrays, _) in got.items()} == {"b": [1], "c": [0]}
    assert server.delivered()["a"] == [[0, 1], [22], [0.25], [11], [0.5]]


@pytest.mark.parametrize("weighted", [False, True])
def test_fedboosts_sampled_shares_average_to_the_true_ones(weighted):
    shares, rng = np.array([0.6, 0.2, 0.15, 0.05]), np.random.default_rng(0)
    total, sent = np.zeros(4), 0
    for _ in range(5000):
        drawn, chances = draw(shares, 2, weighted, rng)
        total[drawn] += shares[drawn] / chances
        sent += len(drawn)
    np.testing.assert_allclose(total / 5000, shares, atol=0.02)
    assert sent / 5000 == pytest.approx(1.8 if weighted else 2, abs=0.05)


def test_fedboost_with_a_full_budget_sends_every_model_and_follows_the_gradient():
    server = Server(FedBoost, budget=3, weighted=False, learning_rate=np.log(2), seed=0)
    server.step(a=[[1.0]], b=[[2.0]], c=[[3.0]])
    got = server.step(**{name: [[-1.0, 0.0, 0.0]] for name in "abc"})
    assert [array.tolist() for array in got["a"][0][1:]] == [[1.0], [2.0], [3.0]]
    assert server.delivered()["a"][0] == pytest.approx([5 / 12, 7 / 24, 7 / 24])


def test_fedcts_vote_takes_the_majority_and_a_qualified_one_drops_disputes():
    votes = np.array([[2, 1, 4], [2, 1, 3], [5, 1, 0]], np.uint8)
    assert vote(votes, 0.0)[1].tolist() == [2, 1, 0]
    is_kept, winners = vote(votes, 0.9)
    assert (np.unpackbits(is_kept, count=3).tolist(), winners.tolist()) == ([0, 1, 0], [1])


def test_selective_fd_averages_those_who_accept_and_drops_the_rest():
    accepted = [np.packbits([1, 1, 0, 0]), np.packbits([1, 0, 1, 0])]
    said = [np.array([[1, 0, 0], [0.4, 0.3, 0.3]]), np.array([[0.5, 0.5, 0], [0, 0, 1]])]
    is_kept, means = select(accepted, said, most_ambiguity=1)
    assert np.unpackbits(is_kept, count=4).tolist() == [1, 0, 1, 0]
    assert means.tolist() == [[0.75, 0.25, 0], [0, 0, 1]]
    assert len(select(accepted, said, most_ambiguity=2)[1]) == 3


def fused_logits(units, inputs):
    biases, counts = [np.zeros(2)] * len(units), [np.array([5, 5])] * len(units)
    fused, bias = fuse(units, biases, counts, linear_sum_assignment, variance=0.1, seed=0)
    return np.maximum(0, inputs @ fused[:, :4].T + fused[:, 4]) @ fused[:, 5:] + bias, len(fused)


@given(st.integers(0, 99))
def test_pfnm_is_blind_to_the_order_of_a_clients_units(seed):
    rng = np.random.default_rng(seed)
    units, inputs = list(rng.normal(size=(3, 6, 7))), rng.normal(size=(10, 4))
    shuffled = [units[0], rng.permutation(units[1]), units[2]]
    np.testing.assert_allclose(
        fused_logits(units, inputs)[0], fused_logits(shuffled, inputs)[0], atol=1e-4
    )


def test_pfnm_merges_units_that_are_alike_and_keeps_the_others():
    units, inputs = 3 * np.eye(4, 7), np.zeros((1, 4))
    assert fused_logits([units, units[::-1]], inputs)[1] == 4
    assert fused_logits([units[:2], units[1:]], inputs)[1] == 4
