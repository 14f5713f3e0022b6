from dataclasses import replace

import torch
from torch.nn.functional import normalize

from fktke_flwr.clients.remembering import remarks_on
from fktke_flwr.memory.fitting import fit
from fktke_flwr.models.encoded import Encoded
from tests.clusters import TRUTH, client, directions, points
from tests.memory.examples import answers, forgetting, memory_of, same_classifier, with_claims

OWN = client([0, 1], each=20)


def misled(tolerance, own=OWN):
    """A memory whose one peer calls class 0 class 5, and is right about all else."""
    said = TRUTH.masked_fill(TRUTH == 0, 5), torch.ones(len(TRUTH))
    return with_claims(memory_of(own, harm_tolerance=tolerance), {"ann": said})


def accuracy(fitted, classes):
    texts, truths = points(classes, 100, seed=7)
    named = answers(fitted, texts.embeddings, alone=OWN.scores(texts).argmax(dim=1))
    return (named == truths).float().mean()


def test_a_harmful_memory_fires_less_says_so_and_still_teaches():
    free, restrained = fit(misled(1)), fit(misled(0.1))
    assert accuracy(free, [0, 1]) < 0.85
    assert accuracy(restrained, [0, 1]) > 0.9
    assert accuracy(restrained, [8, 9]) > 0.4
    assert not list(remarks_on(free))
    [remark] = remarks_on(restrained)
    assert "fires less" in remark
    assert restrained.learnt.harm_limit.loss <= 0.1 < free.learnt.harm_limit.loss


def test_the_restraint_goes_with_the_peer_that_caused_it():
    restrained, freed = fit(misled(0.1)), fit(forgetting(misled(0.1), "ann"))
    assert restrained.learnt.harm_limit.margin > 0 == freed.learnt.harm_limit.margin


def test_near_copies_share_a_fold_and_do_not_hide_the_harm():
    few = client([0, 1], each=8)
    copies = normalize(few.examples.embeddings.repeat(5, 1) + 0.1 * directions(80, seed=3))
    keys = [f"copy {row}" for row in range(80)]
    own = replace(few, examples=Encoded(copies, copies, keys), labels=few.labels.repeat(5))
    memory = misled(1, own)
    folds = torch.tensor([one.fold for one in memory.anchors.items]).view(5, 16)
    assert (folds == folds[0]).all()
    assert len(folds.unique()) > 2
    fitted = fit(memory)
    assert fitted.learnt.harm_limit.loss > 1 - accuracy(fitted, [0, 1]) - 0.1 > 0


def test_the_clients_own_claims_have_no_part_in_its_estimate():
    echoed = with_claims(misled(0.1), {"me": (TRUTH, torch.ones(len(TRUTH)))})
    assert same_classifier(fit(echoed), fit(misled(0.1)))
