"""Ask a baseline's client what it sends, and compare what clients learnt."""

import torch

from fktke_flwr.models.baselines.classifier import Classifier
from fktke_flwr.models.hardware import Hardware

FIRST = {"round": 1}


def sent_by(client, arrays=(), **config):
    return client.fit(list(arrays), FIRST | config)[0]


def learnt(folder):
    return Classifier.load(folder, Hardware()).learnt.members[0]


def same(left, right):
    pairs = zip(left.state_dict().values(), right.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)
