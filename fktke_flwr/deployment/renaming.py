"""How a federation's labels are renamed and merged, so that an old name keeps its meaning."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

from fktke_flwr.data.labels import as_listed, canonical, class_count_errors, look_alike_errors
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.protocol import PublicSet
from fktke_flwr.errors import FktkeError, name_some, refuse
from fktke_flwr.settings import parse


def renamed(listed: PublicSet, issued: Invitation | None, renames: Sequence[str]) -> PublicSet:
    """Return the labels after each `OLD=NEW`, with the former ones of the `issued` invitation too.

    The list may have been edited to match already.
    """
    labels, former = dict(listed.labels), dict(issued.public_set.former_labels if issued else {})
    earlier = [label for one in issued.editions.values() for label in one.labels] if issued else []
    for rename in renames:
        old, new = _parts(rename, {*labels, *earlier})
        new = as_listed(new, [label for label in labels if label != old])
        if former.get(old, new) != new or former.get(new, old) != old:
            name = old if old in former else new
            raise FktkeError(f"{rename}: {name!r} is a former name of {former[name]!r}")
        if old not in labels and new not in labels:
            raise FktkeError(f"{rename}: labels.txt lists neither of the two")
        if new in labels:
            labels[new] = "\t".join(dict.fromkeys(filter(None, [labels[new], labels.pop(old, "")])))
        else:
            labels = {new if label == old else label: text for label, text in labels.items()}
        former = {name: new if now == old else now for name, now in former.items() if name != new}
        former[old] = new
    if reused := [label for label in labels if label in former]:
        raise FktkeError(
            f"labels.txt lists {reused[0]!r}, which in the sites' tables and older files means"
            f" {former[reused[0]]!r}; choose a new name, or rename that label back"
        )
    refuse(class_count_errors(labels) + look_alike_errors(labels, labels))
    return parse(PublicSet, {"texts": listed.texts, "labels": labels, "former_labels": former})


def _parts(rename: str, known: Collection[str]) -> tuple[str, str]:
    """Split at the sign that follows a label, since a label may hold that sign too."""
    splits = [(rename[:at], rename[at + 1 :]) for at, sign in enumerate(rename) if sign == "="]
    for old, new in ((as_listed(canonical(old), known), canonical(new)) for old, new in splits):
        if old in known and new and new != old and new.isprintable():
            return old, new
    nearest = name_some(get_close_matches(rename.partition("=")[0], known, n=3, cutoff=0))
    raise FktkeError(
        f"{rename}: give OLD=NEW, with a label and another name; the nearest are {nearest}"
    )
