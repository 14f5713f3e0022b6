"""QKT's parts, and the methods that are made of them."""

import json
from unittest import mock

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot

from fktke_flwr.baselines.kd import soft_targets
from fktke_flwr.baselines.qkt import QktClient, class_mask, noise_like
from fktke_flwr.evaluation.results import read_scores
from fktke_flwr.models.baselines.classifier import Classifier
from fktke_flwr.models.hardware import Hardware
from strategies.all_to_all import pack
from tests import support
from tests.baselines.support import FIRST, learnt, same, sent_by
from tests.support import IMAGE_SETTINGS


@pytest.fixture
def student(make, tmp_path):
    """Let `east` learn from its peers' images, and return its folder."""
    federation = support.write_image_federation(tmp_path / "images")

    def taught(strategy="qkt", query="birth", **settings):
        (federation / "clients" / "east.toml").write_text(f'query = "{query}"')
        settings = {"federation": federation, **IMAGE_SETTINGS, "epochs": 3, **settings}
        peers = {name: sent_by(make(strategy, name, **settings)) for name in ("north", "west")}
        east = make(strategy, **settings)
        arrays, config = pack(peers)
        east.evaluate(arrays, FIRST | config)
        return east.context.folder

    return taught


def training(folder):
    return json.loads((folder / "training.json").read_text())


def test_qkts_loss_has_the_gradient_of_the_masked_divergence():
    logits, teacher = torch.randn(1, 4, requires_grad=True), torch.randn(1, 4).softmax(dim=1)
    mask, label = torch.tensor([1.7, 1, 1, 0]), torch.tensor([1])
    cross_entropy(logits, soft_targets(label, [teacher], mask)).backward()
    own = logits.detach().softmax(dim=1)
    divergence = own * (mask * teacher).sum() - mask * teacher
    torch.testing.assert_close(logits.grad, own - one_hot(label, 4) + divergence)


def test_qkts_noise_finds_the_peers_that_know_the_query(student):
    assert training(student(query="birth"))["teachers"] == ["west"]
    assert training(student(query="injury"))["teachers"] == ["north", "west"]
    assert training(student(qkt_filter=False))["teachers"] == ["north", "west"]


def test_white_noise_has_none_of_the_public_sets_structure():
    torch.manual_seed(0)
    public = torch.randn(200, 3) @ torch.randn(3, 20)

    def mean_gap(kind):
        return (noise_like(public, 1000, kind, seed=0).T.cov() - public.T.cov()).abs().mean()

    assert mean_gap("white") > 3 * mean_gap("public")


def test_qkt_teaches_a_class_of_which_the_student_has_no_example(student):
    scores = read_scores(student(epochs=25, learning_rate=3e-3, distillation_weight=1))
    assert scores["query_gain"] > 0.3
    assert scores["average_accuracy_after"] > scores["average_accuracy_before"] + 0.1


def test_qkts_second_phase_changes_the_head_and_nothing_else(student):
    first, both = learnt(student(qkt_second_phase=False)), learnt(student())
    assert same(first.extractor, both.extractor)
    assert not same(first.head, both.head)


def test_qkts_second_phase_starts_from_the_local_head(student, monkeypatch):
    monkeypatch.setattr(QktClient, "train_head", lambda *_: [])
    classifier = Classifier.load(student(), Hardware())
    [network] = classifier.learnt.members
    assert same(network.head, classifier.local.head)
    assert not same(network.extractor, classifier.local.extractor)


def test_qkt_records_each_epoch_of_both_phases(student):
    folder = student()
    epochs = training(folder)["epochs"]
    assert [(one["phase"], one["epoch"]) for one in epochs] == [
        (phase, epoch) for phase in (1, 2) for epoch in (1, 2, 3)
    ]
    _, last = (one for one in epochs if one["kept"])
    scores = read_scores(folder)
    assert last["average_accuracy"] == pytest.approx(scores["average_accuracy_after"])


def test_qkts_mask_weighs_the_query_keeps_the_own_classes_and_drops_the_rest(student):
    with mock.patch("fktke_flwr.baselines.qkt.class_mask", wraps=class_mask) as masking:
        student(query="birth", qkt_lambda=2)
    assert class_mask(*masking.call_args.args).tolist() == [2, 1, 1, 0]


def test_qkt_without_a_teacher_keeps_the_local_model(student):
    classifier = Classifier.load(student(qkt_threshold=4), Hardware())
    assert same(classifier.local, classifier.learnt.members[0])


def test_qkt_light_has_one_extractor_for_every_query(student):
    for strategy, is_shared in [("qkt-light", True), ("qkt", False)]:
        one, other = (learnt(student(strategy, query)) for query in ("birth", "injury"))
        assert same(one.extractor, other.extractor) == is_shared
        assert not same(one.head, other.head)


def test_naive_distillation_is_qkt_with_every_part_switched_off(student):
    alike = {"learning_rate": 1e-3, "distillation_weight": 1}
    bare = student(qkt_filter=False, qkt_mask=False, qkt_second_phase=False, **alike)
    assert same(learnt(student("kd", **alike)), learnt(bare))


def test_nothing_that_qkt_learns_depends_on_the_test_set(student, tmp_path):
    with_test = learnt(student())
    (tmp_path / "images" / "test.parquet").unlink()
    assert same(with_test, learnt(student()))
