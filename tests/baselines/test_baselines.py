"""Each baseline's defining property, one client at a time."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from torch.nn.functional import cross_entropy

import fktke_flwr
from fktke_flwr.baselines.cotraining import public_rows
from fktke_flwr.baselines.fedprox import proximal
from fktke_flwr.baselines.learner import fitted_head, supervised
from fktke_flwr.baselines.moon import contrast
from fktke_flwr.baselines.perada import distil_on_public_set
from fktke_flwr.baselines.selective_fd import DensityRatio
from fktke_flwr.data.examples import write_examples
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_scores
from fktke_flwr.models.baselines.classifier import Ensemble
from fktke_flwr.models.baselines.networks import Network
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runs.dispatch import client_for
from strategies.all_to_all import pack
from strategies.fedavg import FedAvg
from strategies.prototypes import Prototypes
from strategies.ridge import Ridge, cross_validated_penalty
from tests import support
from tests.baselines.support import FIRST, learnt, same, sent_by
from tests.support import HOLDINGS, IMAGE_SETTINGS, LABELS


def combined(strategy, clients):
    replies = {}
    for client in clients:
        arrays, size, _ = client.fit([], FIRST)
        replies[client] = FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), size, {})
    return strategy.combine(replies)


def pooled(clients):
    learners = [client.learner for client in clients]
    return torch.cat([one.inputs for one in learners]), torch.cat([one.labels for one in learners])


def test_an_ensemble_answers_with_the_mean_of_its_models_probabilities(make):
    client, west = make("ensemble"), make("ensemble", "west")
    arrays, config = pack({"copy": sent_by(client), "west": sent_by(west)})
    client.evaluate(arrays, FIRST | config)
    predictor, test = fktke_flwr.load(client.context.folder), support.held_out()
    alone = predictor.predict_proba(test.texts, memory=False)
    other = west.learner.local_model().logits(west.setup.featurizer.transform(test)).softmax(dim=1)
    expected = (2 * alone + other.numpy()) / 3
    np.testing.assert_allclose(predictor.predict_proba(test.texts), expected, atol=1e-5)


def test_a_round_of_fedavg_is_one_step_on_the_pooled_data(make, federation):
    write_examples(federation / "clients" / "west.csv", support.diagnoses(["birth"], 200, 211))
    settings = {"federation": federation, "epochs": 1, "batch_size": 999, "learning_rate": 0.5}
    clients = [make("fedavg", name, **settings) for name in HOLDINGS]
    [average] = combined(FedAvg(*[Mock()] * 3), clients)

    inputs, labels = pooled(clients)
    network = Network.linear(torch.zeros(4, 128), torch.zeros(4))
    cross_entropy(network(inputs), labels).backward()
    step = torch.cat([-0.5 * weight.grad.flatten() for weight in network.parameters()])
    np.testing.assert_allclose(average, step, atol=1e-6)


def test_one_round_fedavg_sends_the_local_model(make):
    client = make("fedavg-once")
    np.testing.assert_array_equal(sent_by(client)[0], client.learner.local_model().vector())


def test_fine_tuning_after_fedavg_is_what_moves_the_final_model(make):
    for strategy, is_kept in [("fedavg", True), ("fedavg-finetune", False)]:
        client, [weights] = make(strategy), sent_by(make(strategy, "west"))
        client.evaluate([weights], FIRST)
        assert np.array_equal(learnt(client.context.folder).vector(), weights) == is_kept


def test_fedprox_pulls_by_mu_times_the_distance_and_at_zero_is_fedavg(make):
    network, anchor = (Network.linear(torch.full((1, 2), at), torch.zeros(1)) for at in (3.0, 1.0))
    proximal(lambda rows: 0, network, anchor, mu=0.25)(None).backward()
    assert network.head.weight.grad.tolist() == [[0.5, 0.5]]

    [plain] = sent_by(make("fedavg", learning_rate=0.01))
    free, held = (sent_by(make("fedprox", learning_rate=0.01), proximal_mu=mu)[0] for mu in (0, 9))
    np.testing.assert_array_equal(free, plain)
    assert np.linalg.norm(held) < np.linalg.norm(plain)


def test_moons_contrast_is_idle_until_the_previous_model_differs():
    features, received = torch.randn(5, 8, requires_grad=True), torch.randn(5, 8)
    loss = contrast(features, received, received)
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2))
    assert features.grad.abs().max() < 1e-7
    assert contrast(received, received, -received) == pytest.approx(math.log(1 + math.exp(-4)))


def test_moon_contrasts_with_its_last_model_but_not_with_a_broken_runs(make):
    client = make("moon")
    received = sent_by(make("moon", "west"))
    [fresh] = sent_by(client_for(client.context), received)
    [again] = sent_by(client_for(client.context), received)
    [resumed] = sent_by(client_for(client.context), received, resume=True)
    assert np.array_equal(fresh, again)
    assert not np.array_equal(fresh, resumed)


def test_clue_with_no_weights_is_local_and_with_some_learns_the_class(make):
    for share, least_gain, most_gain in [(0, 0, 0), (0.2, 0.2, 1)]:
        expert, east = (make("clue-style", name, clue_share=share) for name in ("west", "east"))
        birth = np.array([LABELS.index("birth")])
        [indices], [values] = sent_by(expert, [birth], round=2)
        assert len(indices) == round(share * 4 * 129)
        east.evaluate([birth, indices, values], FIRST)
        scores = read_scores(east.context.folder)
        assert least_gain <= scores["query_gain"] <= most_gain


def test_a_specialist_wins_only_on_its_class_and_only_if_it_is_surer():
    own = Network.linear(torch.tensor([[2.0, 2, 2], [0, 0, 0], [0, 0, 0]]), torch.zeros(3))
    expert = Network.linear(torch.tensor([[0.0, 0, 0], [5, 1, 0], [0, 0, 9]]), torch.zeros(3))
    answers = Ensemble([own], specialists={1: expert}).probabilities(torch.eye(3)).argmax(dim=1)
    assert answers.tolist() == [1, 0, 0]


def test_peradas_personal_adapter_stays_at_home(make):
    client = make("perada", learning_rate=0.01)
    [sent] = sent_by(client)
    np.testing.assert_array_equal(sent, sent_by(make("perada-global", learning_rate=0.01))[0])
    assert len(sent) == 2 * 128 * 64 + 64 + 128 + 4 * 129
    assert not np.array_equal(sent, client.state["network"])


def test_peradas_mu_holds_the_personal_adapter_near_the_shared_one(make):
    def distance(mu):
        sent_by(client := make("perada", mu=mu, optimiser="sgd", learning_rate=0.01, epochs=20))
        shared = client.setup.first_network(client.setup.head_architecture.with_extractor())
        return np.linalg.norm(client.state["network"].numpy() - shared.vector())

    assert distance(mu=10) < distance(mu=0) / 2


def test_peradas_server_moves_the_student_towards_its_teachers(make):
    client = make("perada")
    setup, [teacher] = client.setup, sent_by(client)
    blank = setup.first_network(client.setup.head_architecture.with_extractor())
    distilled = blank.with_vector(distil_on_public_set(setup, blank.vector(), [teacher]))
    public = setup.frozen_features(setup.public)
    wanted = blank.with_vector(teacher).logits(public).softmax(dim=1)
    before, after = (supervised(one, public, wanted)(slice(None)) for one in (blank, distilled))
    assert after < before


def test_fedboosts_client_sends_the_gradient_of_its_loss_in_the_shares(make):
    client, models = make("fedboost"), [sent_by(make("fedboost", name))[0] for name in HOLDINGS]
    shares = torch.tensor([0.5, 0.3, 0.2], requires_grad=True)
    opinions = [client.task_model(one).logits(client.learner.inputs).softmax(1) for one in models]
    mixture = torch.einsum("k,knc->nc", shares, torch.stack(opinions))
    cross_entropy(mixture.log(), client.learner.labels).backward()
    [gradient] = sent_by(client, [shares.detach().numpy(), *models], round=2)
    # The softmax in cross_entropy divides by the shares' sum, which adds 1 to each gradient.
    np.testing.assert_allclose(gradient, shares.grad - 1, atol=1e-5)


def test_fedmds_digest_changes_nothing_among_identical_clients_and_its_revisit_does(make):
    client = make("fedmd", optimiser="sgd", learning_rate=1e-4, batch_size=999)
    consensus, local = sent_by(client), client.learner.local_model()
    client.evaluate(consensus, FIRST)  # The last message is only digested.
    np.testing.assert_allclose(learnt(client.context.folder).vector(), local.vector(), atol=2e-5)
    sent_by(client, consensus, round=2)
    assert not np.allclose(client.state["network"], local.vector(), atol=1e-7, rtol=0)


@pytest.mark.parametrize("strategy", ["fedmd", "fedct", "selective-fd"])
def test_a_true_consensus_teaches_the_classes_that_a_client_lacks(make, strategy):
    client = make(strategy, rounds=1, optimiser="adam", learning_rate=0.03, epochs=5, batch_size=2)
    truth = np.array([LABELS.index(one) for one in support.diagnoses(LABELS, 0, 40).labels])
    truth, all_kept = truth[public_rows(160, 0, 1)], np.packbits([True] * 160)
    rows = np.eye(4, dtype=np.float32)[truth]
    consensus = {"fedmd": [8 * rows], "fedct": [all_kept, truth], "selective-fd": [all_kept, rows]}
    client.evaluate(consensus[strategy], FIRST)
    assert read_scores(client.context.folder)["query_gain"] > 0.2


def test_selective_fds_coefficients_solve_their_equation():
    own, uniform = torch.randn(20, 3).double(), 8 * torch.rand(50, 3).double() - 4
    ratio = DensityRatio.fitted(own, uniform)
    torch.testing.assert_close(ratio.coefficients, -ratio(uniform) / (50 * 50**-0.5))


def test_selective_fd_speaks_mostly_of_its_own_classes(make):
    client = make("selective-fd")
    bits, probabilities = sent_by(client)
    truth = np.array(support.diagnoses(LABELS, 0, 40).labels)[public_rows(160, 0, 1)]
    accepted, is_own = np.unpackbits(bits).astype(bool), np.isin(truth, HOLDINGS["east"])
    assert len(probabilities) == accepted.sum()
    assert accepted[is_own].mean() > accepted[~is_own].mean() + 0.2


def test_prototypes_are_the_pooled_class_means(make):
    clients = [make("prototypes", name) for name in HOLDINGS]
    held, means = combined(Prototypes(*[Mock()] * 3), clients)
    inputs, labels = pooled(clients)
    np.testing.assert_allclose(means, [inputs[labels == at].mean(0) for at in held], atol=1e-5)


def test_ridge_is_the_penalised_discriminant_of_the_pooled_data_in_any_order(make):
    clients = [make("ridge", name) for name in HOLDINGS]
    inputs, labels = pooled(clients)
    means = torch.stack([inputs[labels == at].double().mean(0) for at in range(4)])
    gaps = inputs - means[labels]
    weights = len(labels) * torch.linalg.solve(gaps.T @ gaps + 5 * torch.eye(128), means.T)
    biases = labels.bincount().log() - (means.T * weights).sum(0) / 2
    for order in (clients, clients[::-1]):
        [solution] = combined(Ridge(*[Mock()] * 3, penalty=5), order)
        np.testing.assert_allclose(solution, torch.vstack([weights, biases]), rtol=1e-3, atol=1e-2)


def test_ridge_chooses_a_larger_penalty_for_noisier_labels():
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=(200, 50)), np.ones(200)])
    clean, noisy = (
        np.eye(2)[(one > 0).astype(int)] for one in (features[:, 0], rng.normal(size=200))
    )
    low, high = (
        cross_validated_penalty(features.T @ features, features.T @ one) for one in (clean, noisy)
    )
    assert 0.1 < low < high / 3


def test_fedpft_sends_mixtures_that_keep_each_classs_size_and_mean(make):
    client = make("fedpft")
    labels, sizes, means, deviations = sent_by(client)
    assert means.shape == deviations.shape == (20, 128)
    for label in (1, 2):
        own, chosen = client.learner.inputs[client.learner.labels == label], labels == label
        assert sizes[chosen].sum() == pytest.approx(len(own))
        np.testing.assert_allclose(
            np.average(means[chosen], 0, sizes[chosen]), own.mean(0), atol=0.01
        )


def test_pooling_gives_every_client_one_model_of_all_the_data(make):
    clients = {name: make("pooled", name) for name in HOLDINGS}
    for name, client in clients.items():
        arrays, config = pack({peer: sent_by(clients[peer]) for peer in HOLDINGS if peer != name})
        client.evaluate(arrays, FIRST | config)
    whole = clients["east"].learner.trained_alone(*pooled(clients.values()))
    assert all(same(learnt(client.context.folder), whole) for client in clients.values())


def test_label_names_need_no_example_and_prefer_a_description(make, federation):
    (federation / "labels.txt").write_text("birth\tTwin pregnancy\ncancer\neye\ninjury\nbroken_leg")
    client = make("label-names", federation=federation)
    client.evaluate([], FIRST)
    answers = fktke_flwr.load(client.context.folder).predict(["Twin pregnancy", "broken leg"])
    assert answers == ["birth", "broken_leg"]


def test_a_rate_that_diverges_is_named(make):
    with pytest.raises(FktkeError, match="diverged; try a rate below 1e"):
        sent_by(make("fedavg", learning_rate=1e30))


def test_a_baselines_folder_carries_a_backbone_that_the_hub_lacks(make, tmp_path):
    client = make("local", backbone=support.save_untrained("bert", tmp_path / "own"))
    client.evaluate([], FIRST)
    (tmp_path / "own").rename(tmp_path / "gone")
    predictor = fktke_flwr.load(client.context.folder.rename(tmp_path / "moved"))
    assert set(predictor.predict(support.held_out().texts)) == set(HOLDINGS["east"])
    with pytest.raises(FktkeError, match="has no memory"):
        predictor.correct("Stiff upper lip", "eye")


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.soak), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_resnet18_trains_and_predicts(make, image_federation, device):
    settings = IMAGE_SETTINGS | {"backbone": "resnet18", "local_epochs": 4, "batch_size": 16}
    client = make("local", federation=image_federation, hardware=Hardware(device), **settings)
    client.evaluate([], FIRST)
    images, labels = support.pictures(HOLDINGS["east"], 10, seed=99)
    answers = fktke_flwr.load(client.context.folder).predict(images)
    assert np.mean(np.array(answers) == labels) > 0.8


def test_a_head_finds_a_rare_class_beside_a_large_one():
    generator = torch.Generator().manual_seed(0)
    labels = (torch.arange(4000) % 40 == 0).long()
    inputs = torch.randn(4000, 64, generator=generator) + 0.5 * labels[:, None]
    named = fitted_head(inputs[:2000], labels[:2000], 2).logits(inputs[2000:]).argmax(dim=1)
    assert 2 * (named * labels[2000:]).sum() / (named + labels[2000:]).sum() > 0.75
