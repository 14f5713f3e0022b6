"""The label set: its file, and names that look like slips of the keyboard."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.tables import read_rows
from fktke_flwr.errors import FktkeError, name_some


def read_label_file(path: Path) -> dict[str, str]:
    """Map each label to its description. A line is a label, or a label, a tab and a description."""
    labels: dict[str, str] = {}
    for number, (line,) in read_rows(path, ["label"]):
        name, _, description = (part.strip() for part in canonical(line).strip().partition("\t"))
        if name in labels:
            raise FktkeError(f"{path}: line {number} repeats the label {name!r}")
        if len(name) > limits.LABEL_CHARACTERS or len(description) > limits.DESCRIPTION_CHARACTERS:
            raise FktkeError(f"{path}: the label or description in line {number} is too long")
        labels[name] = description
    return labels


def spoken_names(labels: Mapping[str, str]) -> list[str]:
    """Return each label as an encoder should read it: its description, or else its name."""
    return [text or re.sub(r"[_-]", " ", name) for name, text in labels.items()]


def canonical(label: str) -> str:
    """Return the one spelling of a label whose accents can be encoded in two ways."""
    return unicodedata.normalize("NFC", label)


def spelling_key(label: str) -> str:
    """Return what is left of a label without its case, spacing, letter width and full stop."""
    plain = unicodedata.normalize("NFKC", label).casefold()
    return "".join(plain.replace("_", " ").split()).rstrip(".")


def as_listed(label: str, names: Iterable[str]) -> str:
    """Return the name that `label` spells, whatever its case and spacing, or else `label`."""
    alike = [name for name in names if spelling_key(name) == spelling_key(label)]
    return alike[0] if len(alike) == 1 else label


def look_alike_errors(labels: Iterable[str]) -> list[str]:
    """Return an error for each group of labels that differ only by case or spacing."""
    groups = defaultdict(list)
    for label in sorted(set(labels)):
        groups[spelling_key(label)].append(label)
    return [
        f"the labels {name_some(group)} differ only by case, spacing or a full stop; spell"
        " them alike, or give them clearly different names"
        for group in groups.values()
        if len(group) > 1
    ]


def class_count_errors(labels: Iterable[str]) -> list[str]:
    """Return an error if there are too few classes, or too many."""
    count = len(set(labels))
    if 2 <= count <= limits.CLASSES:
        return []
    return [f"a federation needs 2 to {limits.CLASSES:,} classes, and this one has {count:,}"]
