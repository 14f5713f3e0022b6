"""The one model: a posterior given the peers, and its fit to any part of the own examples."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fktke_flwr.method import unlabelled
from fktke_flwr.method.calibration import OwnExamples
from fktke_flwr.method.claims import familiarity
from fktke_flwr.method.classifier import NearestCentres
from fktke_flwr.method.kernel_ridge import Exact, regression_on
from fktke_flwr.method.posterior import Labelled, Posterior, Sums, residuals
from fktke_flwr.method.summaries import FEWEST_IN_A_CLASS, parts_of_classes, rare_classes, sums_by

_TEMPERATURE = 0.04  # In cosine or confidence, the lead that makes a label e times as likely.
_GUESSWORK = 0.2  # The confidence that a client gives texts of classes that it does not know.
_REGRESSION_WEIGHT = 0.3  # More lets noisy claims drown the centres.
_TRUST_IN_NAMES = 0.1  # Of closeness, where no peer sent a centre and names stand in for them all.
_BALANCING_STEPS = 8  # More change nothing.
_PLENTY = 0.45  # Of a peer's largest class: more than one guarded centre of three.
_DESCRIBED_SPREAD = 1.5  # The labels' texts are few, and all that shows how other classes vary.


class Evidence(NamedTuple):
    """All that a client knows. Its peers have been screened, and its own claims are left out."""

    names: Tensor
    probes: Tensor
    own: OwnExamples
    corrections: Labelled
    sums: Sums
    public: Tensor
    """The embeddings of the public texts."""
    claimed: Tensor
    """The highest confidence with which a peer gave each of them each label, [texts, labels]."""
    described: Labelled
    """The labels' descriptions and public examples."""
    unlabelled: Tensor
    catch_all: int | None
    """The label that the federation has named for texts that fit no other."""


class Model:
    """What all folds share: the posterior given the peers, the parts, and the regression's rows."""

    def __init__(self, evidence: Evidence):
        self.evidence, own, sums = evidence, evidence.own, evidence.sums
        examples = own.embeddings, own.labels
        prior = Posterior.prior(
            evidence.names, *examples, evidence.public, evidence.probes, evidence.described
        )
        self.heard, self.counts = prior.given_sums(sums, *examples)
        self.is_own = own.labels.bincount(minlength=len(evidence.names)) >= FEWEST_IN_A_CLASS

        sizes = own.labels.bincount(own.weights).round().int().tolist()
        self._rare_here = rare_classes({label: size for label, size in enumerate(sizes) if size})
        self.peers_parts = normalize(sums.vectors[~sums.is_noisy]), sums.labels[~sums.is_noisy]
        self.own_parts = torch.full_like(own.labels, -1)
        if len(self.peers_parts[1]):  # Beside noisy centres, exact parts would draw too many texts.
            self.own_parts = parts_of_classes(*examples, self._rare_here)

        self.trust = 1 if len(sums.labels) else _TRUST_IN_NAMES
        self.weight = _REGRESSION_WEIGHT / self.trust
        labelled = zip(self.peers_parts, examples, strict=True)
        rows, self.labels_of_rows = map(torch.cat, labelled)
        self.regression: Exact | None = None
        self.temperature = _TEMPERATURE
        if evidence.claimed.any():
            self.regression = regression_on(torch.cat([evidence.public, rows]))
            self.temperature *= 1 + 1 / self.trust

    @property
    def is_rare(self) -> Tensor:
        """Whether a label is one of the large classes neither here nor at any peer."""
        own, sums, count = self.evidence.own, self.evidence.sums, len(self.evidence.names)
        sizes = torch.zeros(max(sums.speakers.tolist(), default=0) + 1, count)
        sizes.index_put_((sums.speakers, sums.labels), self.counts, accumulate=True)
        is_large = (sizes > _PLENTY * sizes.amax(dim=1, keepdim=True)).any(dim=0)
        is_large |= self.evidence.claimed.any(dim=0) & ~sizes.any(dim=0)  # Its size is unknown.
        is_large[sorted({*own.labels.tolist()} - self._rare_here)] = True
        return ~is_large

    @cached_property
    def by_hearsay(self) -> list[tuple[Tensor, NearestCentres]]:
        """Each half of the labels, with centres and a space that owe nothing to its examples."""
        own = self.evidence.own
        is_odd = (
            own.labels.bincount(minlength=len(self.is_own)).argsort(stable=True).argsort() % 2 > 0
        )
        misfits = residuals(own.embeddings, own.labels)
        return [
            (half, self.around(self.heard, self.peers_parts, misfits[~half[own.labels]]))
            for half in (is_odd, ~is_odd)
        ]

    @cached_property
    def unlabelled(self) -> tuple[Tensor, float]:
        """The unlabelled texts that seem to be of known classes, and how far to believe them."""
        texts, own = self.evidence.unlabelled, self.evidence.own
        if len(texts) < 2 or not len(own.labels):
            return texts[:0], 0
        by_hearsay = self.around(
            self.heard, self.peers_parts, residuals(own.embeddings, own.labels)
        )
        best = (by_hearsay.closeness(one).amax(dim=1) for one in (texts, own.embeddings))
        spread = self.heard.within / float(texts.var(dim=0).mean().clamp(min=1e-9))
        is_kept, belief = unlabelled.worth_keeping(next(best), next(best), spread)
        return texts[is_kept], belief

    def around(self, posterior: Posterior, parts: Labelled, misfits: Tensor) -> NearestCentres:
        """Return the nearest centres of a posterior, given how labelled texts lie about theirs."""
        described = residuals(*self.evidence.described)
        misfits = torch.cat([misfits, _DESCRIBED_SPREAD * described[described.any(dim=1)]])
        return NearestCentres.around(posterior, parts, misfits)


@dataclass(frozen=True)
class Fit:
    """The model with only some of the client's examples. It answers for the others."""

    model: Model
    is_kept: Tensor

    @cached_property
    def posterior(self) -> Posterior:
        """The centres, given all but the public texts."""
        model, labelled = self.model, self.model.heard.given_examples(*self._examples)
        if not model.unlabelled[1]:
            return labelled
        metric = self._around(labelled, residuals(*self._examples))
        return unlabelled.sharpened(
            labelled, lambda one: metric.moved(one, self._parts), *model.unlabelled, model.is_own
        )

    @cached_property
    def nearest(self) -> NearestCentres:
        """The nearest centres of that posterior."""
        return self._around(self.posterior, residuals(*self._examples))

    @property
    def held_out(self) -> Tensor:
        """The examples that this fit has not seen."""
        return self.model.evidence.own.embeddings[~self.is_kept]

    def on_held_out(self, floors: Tensor) -> tuple[Tensor, Tensor]:
        """Return their closeness to each label, and that with the regression added."""
        model, (nearest, beliefs) = self.model, self._with_public_texts(floors)
        closeness = nearest.closeness(self.held_out)
        if not model.regression:
            return closeness, closeness
        rows = len(beliefs) - len(self.is_kept) + (~self.is_kept).nonzero()[:, 0]
        return closeness, closeness + model.weight * model.regression.held_out(beliefs, rows)

    def classifier_parts(self, floors: Tensor) -> tuple[NearestCentres, Tensor, Tensor]:
        """Return the nearest centres, and the regression's support and coefficients."""
        model, (nearest, beliefs) = self.model, self._with_public_texts(floors)
        if not model.regression:
            return nearest, model.evidence.public[:0], beliefs[:0]
        return (
            nearest,
            model.regression.support,
            model.weight * model.regression.coefficients(beliefs),
        )

    def as_if_taught(self, floors: Tensor) -> Tensor:
        """Return the held-out examples' closeness, were their classes known as the others are.

        The space is then evened out without the class. Its centre lies between this fit's and the
        one by hearsay, as far as gives it the doubt of some label that is not the client's.
        """
        model, own, doubts = self.model, self.model.evidence.own, self.posterior.doubts
        texts, labels, others = self.held_out, own.labels[~self.is_kept], doubts[~model.is_own]
        wanted = others[torch.arange(len(labels)) % len(others)] if len(others) else doubts[labels]
        shares = (wanted - doubts[labels]) / (model.heard.doubts - doubts)[labels]
        shares = shares.nan_to_num(0).clamp(0, 1)[:, None] * one_hot(labels, len(floors))
        closeness = torch.empty(len(labels), len(floors))
        for is_left_out, by_hearsay in model.by_hearsay:
            known, rows = by_hearsay.moved(self.posterior, self._parts), is_left_out[labels]
            closeness[rows] = known.closeness(texts[rows]).lerp(
                by_hearsay.closeness(texts[rows]), shares[rows]
            )
        return closeness.maximum(floors)

    def _with_public_texts(self, floors: Tensor) -> tuple[NearestCentres, Tensor]:
        """Let the public texts sharpen the centres. Return those, and the regression's targets."""
        nearest, public = replace(self.nearest, floors=floors), self.model.evidence.public
        if not self.model.regression:
            return nearest, self.model.evidence.claimed
        beliefs = self._beliefs(nearest)
        posterior = self.posterior.given_texts(beliefs.T @ public, beliefs.sum(dim=0))
        misfits = torch.cat([residuals(*self._examples), public - beliefs @ posterior.means])
        nearest = replace(self._around(posterior, misfits), floors=floors)
        known = torch.eye(len(floors))[self.model.labels_of_rows]
        return nearest, torch.cat([self._beliefs(nearest), known])

    def _beliefs(self, nearest: NearestCentres) -> Tensor:
        """Return how likely each public text has each label, by the claims and by its closeness."""
        evidence, trust = self.model.evidence, self.model.trust
        logits = (self._claimed + trust * nearest.closeness(evidence.public)) / _TEMPERATURE
        # Noise makes some centres draw too many texts, so the less is known, the more we even out.
        balance = trust * self.posterior.doubts.mean() / self.posterior.variances.sum()
        shifts = torch.zeros(len(evidence.names))
        for _ in range(_BALANCING_STEPS):
            sizes = (logits + shifts).softmax(dim=1).sum(dim=0) + 1
            shifts = balance * (shifts - (sizes / sizes.mean()).log())
        return (logits + shifts).softmax(dim=1)

    @cached_property
    def _claimed(self) -> Tensor:
        """The peers' claims, and the client's, which defend a class that no peer has.

        Its own may draw level with a peer's, and not win.
        """
        public, claimed = self.model.evidence.public, self.model.evidence.claimed
        predicted = self.nearest.closeness(public).argmax(dim=1)
        own = familiarity(public, *self._examples, predicted).minimum(claimed.amax(dim=1))
        return claimed.scatter_reduce(1, predicted[:, None], own[:, None], "amax").clamp(
            min=_GUESSWORK
        )

    def _around(self, posterior: Posterior, misfits: Tensor) -> NearestCentres:
        return self.model.around(posterior, self._parts, misfits)

    @cached_property
    def _parts(self) -> Labelled:
        own, (places, labels) = self.model.evidence.own, self.model.peers_parts
        rows = self.is_kept & (self.model.own_parts >= 0)
        numbers, parts = self.model.own_parts[rows].unique(return_inverse=True)
        own_places = normalize(sums_by(parts, own.embeddings[rows], len(numbers)))
        own_labels = torch.zeros_like(numbers).scatter_(0, parts, own.labels[rows])
        return torch.cat([places, own_places]), torch.cat([labels, own_labels])

    @cached_property
    def _examples(self) -> Labelled:
        own = self.model.evidence.own
        return own.embeddings[self.is_kept], own.labels[self.is_kept]
