"""From all that a client knows to its classifier, in the order of docs/method.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.method import calibration
from fktke_flwr.method.calibration import HarmLimit, OwnExamples
from fktke_flwr.method.claims import familiarity
from fktke_flwr.method.classifier import Classifier, Labelled, NearestCentres
from fktke_flwr.method.kernel_ridge import Exact, regression_on
from fktke_flwr.method.posterior import Posterior, Sums, residuals
from fktke_flwr.method.summaries import parts_of_classes, rare_classes, sums_by

_TEMPERATURE = 0.04  # In cosine or confidence, the lead that makes a label e times as likely.
_GUESSWORK = 0.2  # The confidence that a client gives texts of classes that it does not know.
_REGRESSION_WEIGHT = 0.3  # More lets noisy claims drown the centres.
_TRUST_IN_NAMES = 0.1  # Of closeness, where no peer sent a centre and names stand in for them all.
_BALANCING_STEPS = 8  # More change nothing.
_PLENTY = 0.45  # Of a peer's largest class: more than one guarded centre of three.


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


class Learnt(NamedTuple):
    """A classifier, and what was found on the way."""

    classifier: Classifier
    harm_limit: HarmLimit
    means: Tensor
    counts: Tensor
    """The estimated count of each sum. One of 0 has had no weight."""
    held_out_answers: Sequence[int] = ()
    """The answer to each own example, had its fold been left out. These are not stored."""


def learn(evidence: Evidence, is_taken: Tensor, harm_tolerance: float) -> Learnt:
    """Fit the classifier. `is_taken` tells which labels may overrule the task model."""
    own, model, count = evidence.own, _Model(evidence), len(evidence.names)
    folds = [_Fit(model, own.folds != fold) for fold in own.folds.unique()]

    def in_order(by_fold: list[Tensor]) -> Tensor:
        return torch.cat([torch.empty(0, count), *by_fold])[
            own.folds.argsort(stable=True).argsort()
        ]

    floors = torch.full((count,), -1.0)
    if (label := calibration.catch_all(own)) is not None:
        closeness = in_order([one.nearest.closeness(one.held_out) for one in folds])
        floors[label] = calibration.catch_all_floor(closeness, own, label)
    held_out = in_order([one.evidence_on_held_out(floors) for one in folds])
    offsets = calibration.rare_class_offsets(held_out, own, model.is_rare & (floors < 0))
    held_out += offsets
    limit = calibration.harm_limit(held_out, own, is_taken, harm_tolerance)

    whole = _Fit(model, torch.ones_like(own.labels, dtype=torch.bool))
    nearest, beliefs = whole.with_public_texts(floors)
    support, coefficients, usual = evidence.public[:0], beliefs[:0], _TEMPERATURE
    if regression := model.regression:
        support, coefficients = regression.support, model.weight * regression.coefficients(beliefs)
        usual *= 1 + 1 / model.trust
    classifier = Classifier(
        **vars(nearest),
        support=support,
        coefficients=coefficients,
        offsets=offsets,
        temperature=calibration.temperature(held_out, own, usual),
        margin=torch.tensor(limit.margin),
    )
    answers = calibration.answers(held_out, own, is_taken, limit.margin).tolist()
    return Learnt(classifier, limit, whole.posterior.means, model.counts, answers)


class _Model:
    """What all folds share: the posterior given the peers, the parts, and the regression's rows."""

    def __init__(self, evidence: Evidence):
        self.evidence, (names, probes, own, corrections, sums, public, claimed) = evidence, evidence
        prior = Posterior.prior(names, own.embeddings, own.labels, public, probes)
        self.heard, self.counts = prior.given_sums(sums, own.embeddings, own.labels)

        sizes = own.labels.bincount(own.weights).round().int().tolist()
        self._rare_here = rare_classes({label: size for label, size in enumerate(sizes) if size})
        self.peers_parts = normalize(sums.vectors[~sums.is_noisy]), sums.labels[~sums.is_noisy]
        self.own_parts = torch.full_like(own.labels, -1)
        if len(self.peers_parts[1]):  # Beside noisy centres, exact parts would draw too many texts.
            self.own_parts = parts_of_classes(own.embeddings, own.labels, self._rare_here)

        self.trust = 1 if len(sums.labels) else _TRUST_IN_NAMES
        self.weight = _REGRESSION_WEIGHT / self.trust
        labelled = zip(self.peers_parts, corrections, (own.embeddings, own.labels), strict=True)
        rows, self.labels_of_rows = map(torch.cat, labelled)
        self.regression: Exact | None = (
            regression_on(torch.cat([public, rows])) if claimed.any() else None
        )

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


@dataclass(frozen=True)
class _Fit:
    """The model with only some of the client's examples. It answers for the others."""

    model: _Model
    is_kept: Tensor

    @cached_property
    def posterior(self) -> Posterior:
        pairs = zip(self._examples, self.model.evidence.corrections, strict=True)
        return self.model.heard.given_examples(*map(torch.cat, pairs))

    @cached_property
    def nearest(self) -> NearestCentres:
        return self._around(self.posterior, residuals(*self._examples))

    @property
    def held_out(self) -> Tensor:
        return self.model.evidence.own.embeddings[~self.is_kept]

    def evidence_on_held_out(self, floors: Tensor) -> Tensor:
        model, (nearest, beliefs) = self.model, self.with_public_texts(floors)
        closeness = nearest.closeness(self.held_out)
        if not model.regression:
            return closeness
        rows = len(beliefs) - len(self.is_kept) + (~self.is_kept).nonzero()[:, 0]
        return closeness + model.weight * model.regression.held_out(beliefs, rows)

    def with_public_texts(self, floors: Tensor) -> tuple[NearestCentres, Tensor]:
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
        claimed = evidence.claimed.maximum(self._own_claims).clamp(min=_GUESSWORK)
        logits = (claimed + trust * nearest.closeness(evidence.public)) / _TEMPERATURE
        # Noise makes some centres draw too many texts, so the less is known, the more we even out.
        balance = trust * self.posterior.doubts.mean() / self.posterior.variances.sum()
        shifts = torch.zeros(len(evidence.names))
        for _ in range(_BALANCING_STEPS):
            sizes = (logits + shifts).softmax(dim=1).sum(dim=0) + 1
            shifts = balance * (shifts - (sizes / sizes.mean()).log())
        return (logits + shifts).softmax(dim=1)

    def _around(self, posterior: Posterior, misfits: Tensor) -> NearestCentres:
        own, (places, labels) = self.model.evidence.own, self.model.peers_parts
        rows = self.is_kept & (self.model.own_parts >= 0)
        numbers, parts = self.model.own_parts[rows].unique(return_inverse=True)
        own_places = normalize(sums_by(parts, own.embeddings[rows], len(numbers)))
        own_labels = torch.zeros_like(numbers).scatter_(0, parts, own.labels[rows])
        every_part = torch.cat([places, own_places]), torch.cat([labels, own_labels])
        return NearestCentres.around(
            posterior, every_part, self.model.evidence.corrections, misfits
        )

    @cached_property
    def _own_claims(self) -> Tensor:
        """What defends a class that no peer has. It may draw level with a peer, and not win."""
        public, claimed = self.model.evidence.public, self.model.evidence.claimed
        predicted = self.nearest.closeness(public).argmax(dim=1)
        confidences = familiarity(public, *self._examples, predicted).minimum(claimed.amax(dim=1))
        return torch.zeros_like(claimed).scatter_(1, predicted[:, None], confidences[:, None])

    @cached_property
    def _examples(self) -> Labelled:
        own = self.model.evidence.own
        return own.embeddings[self.is_kept], own.labels[self.is_kept]
