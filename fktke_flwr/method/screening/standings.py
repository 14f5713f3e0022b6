"""What screening finds of a peer."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from typing_extensions import TypedDict  # Before Python 3.12, pydantic validates no other.

FEWEST_WITNESSES = 2  # One word against another proves nothing.


class Standing(TypedDict):
    """What the other clients' claims say about one client's. A rate needs two witnesses."""

    standing: Literal["heard", "partly heard", "excluded", "vouched for", "blocked", "not screened"]
    reason: str
    agreement: float | None
    """How often others who know the client's labels put them where it does."""
    overruling: float | None
    """How often the client is surer of another label than the peer whose exemplar a text is."""
    muted_labels: list[str]
    """The labels for which the client is not heard, though it is heard for the rest."""


def unjudged() -> Standing:
    """Return the standing of a peer whose claims have not been screened."""
    return Standing(
        standing="not screened", reason="", agreement=None, overruling=None, muted_labels=[]
    )


def strictest(*findings: Mapping[str, Standing]) -> dict[str, Standing]:
    """Join several screenings. What any of them finds against a client counts."""

    def joined(alike: Iterable[Standing]) -> Standing:
        ranked = sorted(alike, key=_gravity)
        muted = sorted({label for one in ranked for label in one["muted_labels"]})
        return ranked[-1] | {"muted_labels": muted}

    names = sorted({name for found in findings for name in found})
    return {name: joined(found[name] for found in findings if name in found) for name in names}


def by_majority(findings: Sequence[Mapping[str, Standing]]) -> dict[str, Standing]:
    """Return what most clients' screening found of each peer. An operator's word does not count."""
    alike = defaultdict(list)
    for name, one in (pair for found in findings for pair in found.items()):
        if one["standing"] in ("heard", "partly heard", "excluded"):
            alike[name].append(one)
    return {name: sorted(all_, key=_gravity)[len(all_) // 2] for name, all_ in alike.items()}


def _gravity(one: Standing) -> tuple[bool, int, bool]:
    return one["standing"] == "excluded", len(one["muted_labels"]), one["agreement"] is not None
