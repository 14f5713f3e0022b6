"""Clients whose texts are points around one centre for each class, so that no model is needed."""

import torch
from torch.nn.functional import normalize

from fktke_flwr.method.release import Release, ReleaseSpace
from fktke_flwr.models.encoded import Encoded, EncodedClient
from fktke_flwr.models.head import Head, label_codes

CLASSES, WIDTH = 20, 48
NAMES = [f"class-{label}" for label in range(CLASSES)]
CENTRES = normalize(torch.randn(CLASSES, WIDTH, generator=torch.Generator().manual_seed(0)))


def points(classes, each, seed, spread=0.12):
    labels = torch.tensor(list(classes)).repeat(each)
    noise = torch.randn(len(labels), WIDTH, generator=torch.Generator().manual_seed(seed))
    vectors = normalize(CENTRES[labels] + spread * noise)
    return Encoded(vectors, vectors, [f"{seed}-{row}" for row in range(len(labels))]), labels


PUBLIC, TRUTH = points(range(CLASSES), 20, seed=1)


def client(classes, each=20, seed=2):
    untrained = Head.untrained(PUBLIC.features, label_codes(NAMES, WIDTH, seed=0))
    return EncodedClient(untrained, PUBLIC, *points(classes, each, seed))


def directions(count, seed, width=WIDTH):
    return normalize(torch.randn(count, width, generator=torch.Generator().manual_seed(seed)))


PROBES, MEANINGLESS_NAMES = directions(4 * WIDTH, seed=105), directions(CLASSES, seed=106)
GOOD_NAMES = normalize(CENTRES + 0.7 * directions(CLASSES, seed=107))


def release(examples, labels, noise, seed=0, label_count=CLASSES):
    """Return a seeded noisy release, made with no public set."""
    space = ReleaseSpace(examples[:0], label_count)
    return Release.of(
        space.sums(examples, labels, range(len(labels))), noise, f"seed {seed}".encode()
    )


def through_one_byte(confidences):
    return (confidences * 255).round() / 255
