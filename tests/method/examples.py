"""Evidence made of clusters, and what a classifier learnt from it says."""

import torch
from torch.nn.functional import normalize

from fktke_flwr.method.calibration import FOLDS, OwnExamples
from fktke_flwr.method.learning import learn
from fktke_flwr.method.model import Evidence
from fktke_flwr.method.posterior import Sums
from fktke_flwr.method.probes import lengthened
from fktke_flwr.method.summaries import FEWEST_IN_A_CENTRE, Summary, guarded_summary
from fktke_flwr.models.encoded import Encoded, EncodedClient
from tests.clusters import CLASSES, MEANINGLESS_NAMES, PROBES, WIDTH, points, release


def table(classes, each, seed, spread=0.12):
    encoded, labels = points(classes, each, seed, spread)
    return encoded.embeddings, labels


def joined(*tables):
    return tuple(map(torch.cat, zip(*tables, strict=True)))


NOTHING = torch.empty(0, WIDTH), torch.empty(0, dtype=torch.long)


def own_examples(embeddings, labels, alone=None):
    folds = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)) % FOLDS
    alone = labels if alone is None else alone
    return OwnExamples(embeddings, labels, folds, alone, torch.ones(len(labels)))


def noisy(examples, noise, seeds, label_count=CLASSES):
    """Return the summary of one peer, who has made a release for each seed."""
    releases = [release(*examples, noise, seed, label_count) for seed in seeds]
    return Summary.of_releases(releases, examples[0].shape[1])


def guarded(examples):
    embeddings, labels = examples
    encoded = Encoded(embeddings, embeddings, [f"{one:.6f}" for one in embeddings[:, 0]])
    return guarded_summary(EncodedClient(None, encoded[labels[:0]], encoded, labels), 3)


def sums_of(summaries, is_noisy):
    """Read the summaries of some peers as a receiver does."""
    speakers = [torch.full_like(one.labels, at) for at, one in enumerate(summaries)]
    labels, centres = joined(*summaries) if summaries else NOTHING[::-1]
    vectors = lengthened(centres) if is_noisy else FEWEST_IN_A_CENTRE * normalize(centres)
    speakers = torch.cat([labels[:0], *speakers])
    return Sums(speakers, labels, vectors, torch.full((len(labels),), is_noisy))


def taught(own, summaries, *, is_noisy, names=MEANINGLESS_NAMES, public=NOTHING[0], claimed=None):
    claimed = torch.zeros(len(public), len(names)) if claimed is None else claimed
    sums = sums_of(summaries, is_noisy)
    evidence = Evidence(
        names, PROBES, own_examples(*own), NOTHING, sums, public, claimed, NOTHING, NOTHING[0], None
    )
    return learn(evidence, torch.ones(len(names), dtype=torch.bool), harm_tolerance=1)


def answers(learnt, embeddings):
    is_open = torch.ones(len(learnt.means), dtype=torch.bool)
    alone = torch.zeros(len(embeddings), dtype=torch.long)
    return learnt.classifier.estimates(embeddings, alone, is_open).probabilities.argmax(dim=1)


def accuracy(learnt, examples):
    return float((answers(learnt, examples[0]) == examples[1]).float().mean())
