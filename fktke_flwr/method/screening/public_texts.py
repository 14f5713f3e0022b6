"""Judge peers by their claims on public texts, with no labelled text. See docs/trust.md.

A client is judged by its *exemplars*, its surest claims for each label. Only those who know a label
are asked about it, so nobody can outvote a lone expert.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fktke_flwr.errors import name_some
from fktke_flwr.method.screening.standings import FEWEST_WITNESSES, Standing

_EXEMPLAR_SHARE, _FEWEST_EXEMPLARS = 0.25, 3  # Of a class's texts: honest peers agree on those.
_LEAST_AUTHORITY = 0.5  # Of a usual best confidence. Below that, a client only guesses a label.
_LEAST_CREDIT = 0.4  # Honest peers stay above it, even where the classes overlap.
_MOST_SHORTFALL = 0.25  # From the better peers' credit, or from full agreement.
_MOST_OVERRULING = 0.5  # An honest client cannot be the surest about most of the others' texts.
_FEWEST_TO_BE_FLAT = 20  # A few equal confidences are chance.

_Mask = NDArray[np.bool_]


def screen(
    clients: Sequence[str],
    label_names: Sequence[str],
    labels: NDArray[np.integer],
    confidences: NDArray[np.floating],
    trusted: Collection[str] = (),
) -> dict[str, Standing]:
    """Return each client's standing. The arrays are [texts, clients]; a negative label is silence.

    The worst client goes first and the rest are judged again, since a liar is a false witness too.
    """
    counts = _AgreementCounts(labels, confidences, len(label_names))
    heard = np.ones(len(clients), dtype=bool)
    standings: dict[str, Standing] = {}
    while True:
        found = counts.standings(heard)
        standings |= {clients[at]: standing for at, standing in found.items()}
        accused = {
            at: _credit(standing["agreement"], standing["overruling"])
            for at, standing in found.items()
            if standing["reason"] and clients[at] not in trusted
        }
        if not accused:
            break
        worst = min(accused, key=accused.__getitem__)
        heard[worst], standings[clients[worst]]["standing"] = False, "excluded"

    for at in np.flatnonzero(heard).tolist():
        if clients[at] not in trusted and (refuted := counts.refuted_labels(at, heard)):
            muted = [label_names[label] for label in refuted]
            reason = f"others who know {name_some(muted)} contradict it"
            standings[clients[at]].update(
                {"standing": "partly heard", "muted_labels": muted, "reason": reason}
            )
    return standings


def _credit(agreement: float | None, overruling: float | None) -> float:
    return (1 if agreement is None else agreement) - (overruling or 0)


class _AgreementCounts:
    """What each client's claims say about each other's exemplars."""

    def __init__(
        self,
        labels: NDArray[np.integer],
        confidences: NDArray[np.floating],
        label_count: int,
    ):
        clients = labels.shape[1]
        most = max(_FEWEST_EXEMPLARS, int(_EXEMPLAR_SHARE * len(labels) / label_count))
        spoken = np.where(labels >= 0, confidences, 0)
        self._is_flat = [_is_flat(spoken[labels[:, at] >= 0, at]) for at in range(clients)]
        usual_best = np.median(spoken.max(axis=0, initial=0)) if clients else 0

        exemplars = [_exemplars(labels[:, at], spoken[:, at], most) for at in range(clients)]
        self._confidence = np.zeros((clients, label_count))
        for at, rows in enumerate(exemplars):
            np.add.at(self._confidence[at], labels[rows, at], spoken[rows, at] / most)
        self._knows = self._confidence > _LEAST_AUTHORITY * usual_best

        # [owner of the exemplars, their label, witness]
        self._seen, self._repeated, self._overruled = np.zeros((3, clients, label_count, clients))
        # Silence overrules nothing, or an expert on one label would be judged by a text or two.
        self._offered = (labels >= 0).any(axis=0) * (1 - np.eye(clients))
        for at, rows in enumerate(exemplars):
            rows = rows[self._knows[at, labels[rows, at]]]
            self._offered[at] *= len(rows)
            label, confidence = labels[rows, at], spoken[rows, at, None]
            present = (labels[rows] >= 0) & (np.arange(clients) != at)
            same = labels[rows] == label[:, None]
            np.add.at(self._seen[at], label, present)
            np.add.at(self._repeated[at], label, present & same)
            np.add.at(self._overruled[at], label, present & ~same & (spoken[rows] > confidence))

    def standings(self, heard: _Mask) -> dict[int, Standing]:
        """Judge the clients that are still heard, with each other as witnesses."""
        rates = {at: self._rates(at, heard) for at in np.flatnonzero(heard).tolist()}
        credits = [_credit(*pair) for pair in rates.values() if pair[0] is not None]
        # Under a small epsilon nobody agrees much, and that is no sign of lying.
        usual = float(np.quantile(credits, 1 - _MOST_SHORTFALL)) if credits else 1
        least_credit = min(_LEAST_CREDIT, usual - _MOST_SHORTFALL)
        return {at: self._standing(at, *pair, least_credit) for at, pair in rates.items()}

    def _rates(self, at: int, heard: _Mask) -> tuple[float | None, float | None]:
        competent = self._knows.T & heard
        agreement = _rate(*((one[at] * competent).sum(0) for one in (self._repeated, self._seen)))
        overruling = _rate(self._overruled[heard, :, at].sum(1), self._offered[heard, at])
        return agreement, overruling

    def _standing(
        self, at: int, agreement: float | None, overruling: float | None, least_credit: float
    ) -> Standing:
        reason = ""
        if self._is_flat[at]:
            reason = "it gives most texts its highest confidence"
        elif (overruling or 0) > _MOST_OVERRULING:
            reason = f"it overrules {overruling:.0%} of the others' surest claims"
        elif _credit(agreement, overruling) < least_credit:
            reason = f"others who know its labels repeat only {agreement:.0%} of its surest claims"
            if (agreement or 0) >= least_credit:
                reason += f", and it overrules {overruling:.0%} of theirs"
        return Standing(
            standing="heard",
            reason=reason,
            agreement=agreement,
            overruling=overruling,
            muted_labels=[],
        )

    def refuted_labels(self, at: int, heard: _Mask) -> list[int]:
        """Return the labels whose other knowers agree with each other, and not with this client."""
        refuted = []
        for label in np.flatnonzero(self._knows[at]):
            others = self._knows[:, label] & heard & (np.arange(len(heard)) != at)
            repeated, seen = self._repeated[:, label, others], self._seen[:, label, others]
            backing = _rate(repeated[at], seen[at])
            is_refuted = backing is not None and backing < _MOST_SHORTFALL
            if is_refuted and repeated[others].sum() > (1 - _MOST_SHORTFALL) * seen[others].sum():
                refuted.append(int(label))
        return refuted


def _rate(hits: NDArray[np.float64], trials: NDArray[np.float64]) -> float | None:
    """Sum the witnesses' counts. One word against another proves nothing."""
    enough = np.count_nonzero(trials) >= FEWEST_WITNESSES
    return round(float(hits.sum() / trials.sum()), 2) if enough else None


def _is_flat(confidences: NDArray[np.floating]) -> bool:
    """Tell whether most of a client's claims have its highest confidence."""
    if len(confidences) < _FEWEST_TO_BE_FLAT:
        return False
    return bool(np.median(confidences) == confidences.max())


def _exemplars(
    labels: NDArray[np.integer], confidences: NDArray[np.floating], most: int
) -> NDArray[np.intp]:
    """Return the rows of one client's surest claims for each label."""
    order = np.lexsort((-confidences, labels))
    rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    rows: NDArray[np.intp] = order[(rank < most) & (confidences[order] > 0)]
    return rows
