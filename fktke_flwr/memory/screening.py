"""Judge peers by each other's claims, with no labelled text. docs/trust.md has the reasoning.

A client is judged by its *exemplars*, its surest claims for each label. Only those who know a label
are asked about it, so nobody can outvote a lone expert. No torch here: the server imports this.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from fktke_flwr.errors import name_some

_EXEMPLAR_SHARE = 0.25
_FEWEST_EXEMPLARS = 3
_LEAST_AUTHORITY = 0.5
_FEWEST_WITNESSES = 2
_LEAST_CREDIT, _LEAST_CREDIT_ON_PROBES = 0.4, 0.22
_MOST_SHORTFALL = 0.25
_MOST_OVERRULING = 0.5
_FLAT = 0.99
_FEWEST_TO_BE_FLAT = 20
_REFUTED = 0.25

_Mask = NDArray[np.bool_]


class Standing(TypedDict):
    """What the other clients' claims say about one client's. A rate needs two witnesses."""

    standing: Literal["heard", "partly heard", "excluded", "vouched for", "blocked", "not screened"]
    reason: str
    agreement: float | None
    """How often others who know the client's labels give them to its exemplars too."""
    overruling: float | None
    """How often the client is surer of another label than the peer whose exemplar a text is."""
    muted_labels: list[str]
    """The labels for which the client is not heard, though it is heard for the rest."""


def screen(
    clients: Sequence[str],
    label_names: Sequence[str],
    labels: NDArray[np.integer],
    confidences: NDArray[np.floating],
    trusted: Collection[str] = (),
    *,
    on_probes: bool = False,
) -> dict[str, Standing]:
    """Return each client's standing. The arrays are [texts, clients]; a negative label is silence.

    The worst client goes first and the rest are judged again, since a liar is a false witness too.
    """
    counts = _AgreementCounts(labels, confidences, len(label_names), on_probes=on_probes)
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


def strictest(findings: Iterable[Mapping[str, Standing]]) -> dict[str, Standing]:
    """Join the standings from several sets of texts. What one finds against a client counts."""

    def gravity(one: Standing) -> tuple[bool, int, bool]:
        return one["standing"] == "excluded", len(one["muted_labels"]), one["agreement"] is not None

    joined: dict[str, Standing] = {}
    for found in findings:
        joined |= {n: max(joined.get(n, one), one, key=gravity) for n, one in found.items()}
    return joined


def unjudged() -> Standing:
    """Return the standing of a peer whose claims have not been screened."""
    return Standing(
        standing="not screened", reason="", agreement=None, overruling=None, muted_labels=[]
    )


def _credit(agreement: float | None, overruling: float | None) -> float:
    return (1 if agreement is None else agreement) - (overruling or 0)


class _AgreementCounts:
    """What each client's claims say about each other's exemplars."""

    def __init__(
        self,
        labels: NDArray[np.integer],
        confidences: NDArray[np.floating],
        label_count: int,
        *,
        on_probes: bool,
    ):
        # Most probes belong to no class, so honest clients differ on them, and the one with the
        # broadest classes overrules the rest.
        clients, self._on_probes = labels.shape[1], on_probes
        most = max(_FEWEST_EXEMPLARS, int(_EXEMPLAR_SHARE * len(labels) / label_count))
        spoken = np.where(labels >= 0, confidences, 0)
        self._is_flat = [is_flat(spoken[labels[:, at] >= 0, at]) for at in range(clients)]
        usual_best = np.median(spoken.max(axis=0, initial=0)) if clients else 0

        exemplars = [_exemplars(labels[:, at], spoken[:, at], most) for at in range(clients)]
        self._confidence = np.zeros((clients, label_count))
        for at, rows in enumerate(exemplars):
            np.add.at(self._confidence[at], labels[rows, at], spoken[rows, at] / most)
        self._knows = self._confidence > _LEAST_AUTHORITY * usual_best

        # [owner of the exemplars, their label, witness]
        self._seen, self._repeated, self._overruled = np.zeros((3, clients, label_count, clients))
        for at, rows in enumerate(exemplars):
            rows = rows[self._knows[at, labels[rows, at]]]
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
        usual = float(np.quantile(credits, 0.75)) if credits else 1
        least_credit = _LEAST_CREDIT_ON_PROBES if self._on_probes else _LEAST_CREDIT
        least_credit = min(least_credit, usual - _MOST_SHORTFALL)
        return {at: self._standing(at, *pair, least_credit) for at, pair in rates.items()}

    def _rates(self, at: int, heard: _Mask) -> tuple[float | None, float | None]:
        competent = self._knows.T & heard
        agreement = _rate(*((one[at] * competent).sum(0) for one in (self._repeated, self._seen)))
        overruling = _rate(*(one[heard, :, at].sum(1) for one in (self._overruled, self._seen)))
        return agreement, None if self._on_probes else overruling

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
            is_refuted = backing is not None and backing < _REFUTED
            if is_refuted and repeated[others].sum() > (1 - _REFUTED) * seen[others].sum():
                refuted.append(int(label))
        return refuted


def _rate(hits: NDArray[np.float64], trials: NDArray[np.float64]) -> float | None:
    """Sum the witnesses' counts. One word against another proves nothing."""
    enough = np.count_nonzero(trials) >= _FEWEST_WITNESSES
    return round(float(hits.sum() / trials.sum()), 2) if enough else None


def is_flat(confidences: NDArray[np.floating]) -> bool:
    """Tell whether most of a client's claims have its highest confidence."""
    if len(confidences) < _FEWEST_TO_BE_FLAT:
        return False
    return bool(np.median(confidences) > _FLAT * confidences.max())


def _exemplars(
    labels: NDArray[np.integer], confidences: NDArray[np.floating], most: int
) -> NDArray[np.intp]:
    """Return the rows of one client's surest claims for each label."""
    order = np.lexsort((-confidences, labels))
    rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    rows: NDArray[np.intp] = order[(rank < most) & (confidences[order] > 0)]
    return rows
