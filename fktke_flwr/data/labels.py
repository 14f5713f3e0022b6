"""The label set: its file, and names that look like slips of the keyboard."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.columns import Request, Row
from fktke_flwr.data.tables import read_rows
from fktke_flwr.errors import FktkeError, name_some

_UNSEEN = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff\u202a-\u202e]")
_JOINERS = "\u200c\u200d"  # Within a word, some scripts need these.
_JOINING_SIGNS = ";,|/+"


def read_label_file(path: Path, encoding: str = "utf-8") -> dict[str, str]:
    """Map each label to its description. A line is a label, or a label, a tab and a description."""
    labels: dict[str, str] = {}
    for number, cells in _label_rows(path, encoding):
        name, _, description = map(canonical, "\t".join(cells).strip().partition("\t"))
        if name in labels:
            raise FktkeError(f"{path}: line {number} repeats the label {name!r}")
        if len(name) > limits.LABEL_CHARACTERS or len(description) > limits.DESCRIPTION_CHARACTERS:
            raise FktkeError(f"{path}: the label or description in line {number} is too long")
        labels[name] = description
    return labels


def label_lines(labels: Mapping[str, str]) -> bytes:
    """Return the content of a labels.txt."""
    lines = (f"{name}\t{' '.join(text.splitlines())}".strip() for name, text in labels.items())
    return "".join(f"{line}\n" for line in lines).encode()


def spoken_names(labels: Mapping[str, str]) -> list[str]:
    """Return each label as an encoder should read it: its description, or else its name."""
    return [text or re.sub(r"[_-]", " ", name) for name, text in labels.items()]


def canonical(label: str) -> str:
    """Return the one spelling of all that look the same: no unseen signs, and whole accents."""
    if label.isascii():
        return label.strip()
    return unicodedata.normalize("NFC", _UNSEEN.sub("", label)).strip().strip(_JOINERS)


def spelling_key(label: str) -> str:
    """Return what is left of a label without its case, spacing, letter width and full stop."""
    plain = unicodedata.normalize("NFKC", label).casefold()
    return "".join(plain.replace("_", " ").split()).rstrip(".")


def as_listed(label: str, names: Iterable[str]) -> str:
    """Return the name that `label` spells, whatever its case and spacing, or else `label`."""
    alike = [name for name in names if spelling_key(name) == spelling_key(label)]
    return alike[0] if len(alike) == 1 else label


def look_alike_errors(labels: Iterable[str], listed: Collection[str] = ()) -> list[str]:
    """Name the labels that seem to be others misspelt or joined. Some pass if they are `listed`."""
    groups, every = defaultdict(list), set(labels)
    for label in sorted(every):
        groups[spelling_key(label)].append(label)
    return [
        f"the labels {name_some(group)} differ only by case, spacing or a full stop; spell"
        " them alike, or give them clearly different names"
        for group in groups.values()
        if len(group) > 1
    ] + list(_doubtful_labels(every, listed))


def class_count_errors(labels: Iterable[str]) -> list[str]:
    """Return an error if there are too few classes, or too many."""
    count = len(set(labels))
    if 2 <= count <= limits.CLASSES:
        return []
    return [f"a federation needs 2 to {limits.CLASSES:,} classes, and this one has {count:,}"]


def _doubtful_labels(labels: set[str], listed: Collection[str]) -> Iterator[str]:
    meant = "or list them in labels.txt if they are classes of their own"
    wholes = {
        one: match[1] for one in sorted(labels) if (match := re.fullmatch(r"(-?\d+)[.,]0", one))
    }
    if twins := [pair for pair in wholes.items() if pair[1] in labels and not {*pair} <= {*listed}]:
        yield f"the labels {name_some(twins, 3)} are one number each; spell them alike, {meant}"
    for sign in _JOINING_SIGNS:
        unlisted = sorted(one for one in labels.difference(listed) if sign in one)
        if joined := [one for one in unlisted if {*map(str.strip, one.split(sign))} <= labels]:
            yield (
                f"the labels {name_some(joined, 3)} are other labels joined; set"
                f" label_separator={sign!r} (--label-separator for split), {meant}"
            )


def _label_rows(path: Path, encoding: str) -> list[Row]:
    """Read lines, or a table with the column `label` and perhaps `description`."""
    with suppress(FktkeError):
        return list(read_rows(path, Request(["label", "description"], encoding)))
    return list(read_rows(path, Request(["label"], encoding)))
