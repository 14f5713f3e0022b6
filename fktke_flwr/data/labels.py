"""The label set: its file, and names that look like slips of the keyboard."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Context, Decimal
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.columns import Request, Row, folded
from fktke_flwr.data.tables import format_of, has_columns, header_of, read_rows
from fktke_flwr.errors import FktkeError, name_some
from fktke_flwr.texts.copies import correction_key

_UNSEEN = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff\u202a-\u202e]")
_JOINERS = "\u200c\u200d"  # Within a word, some scripts need these.
_JOINING_SIGNS = ";,|/+"


def read_label_file(path: Path, encoding: str = "utf-8") -> dict[str, str]:
    """Map each label to its descriptions and public examples, with tabs between them.

    A line of a .txt file has them after the label. A table may repeat the label on several rows.
    """
    texts_of: dict[str, list[str]] = {}
    owner_of: dict[str, str] = {}
    for number, cells in _label_rows(path, encoding):
        name, *texts = (
            " ".join(canonical(one).splitlines()) for one in "\t".join(cells).strip().split("\t")
        )
        if name in texts_of and not any(texts):
            raise FktkeError(f"{path}: line {number} repeats the label {name!r}")
        for text in filter(None, texts):
            if (owner := owner_of.setdefault(correction_key(text), name)) != name:
                raise FktkeError(
                    f"{path}: line {number} gives {name!r} the text {text!r:.60}, which {owner!r}"
                    " has too; keep it under one label"
                )
        texts_of[name] = list(dict.fromkeys(filter(None, [*texts_of.get(name, ()), *texts])))
        if (
            len(name) > limits.LABEL_CHARACTERS
            or len("\t".join(texts_of[name])) > limits.DESCRIPTION_CHARACTERS
        ):
            raise FktkeError(f"{path}: the label or description in line {number} is too long")
    return {name: "\t".join(texts) for name, texts in texts_of.items()}


def label_lines(labels: Mapping[str, str]) -> bytes:
    """Return the content of a labels.txt."""
    lines = (f"{name}\t{' '.join(text.splitlines())}".strip() for name, text in labels.items())
    return "".join(f"{line}\n" for line in lines).encode()


def spoken_names(labels: Mapping[str, str]) -> list[str]:
    """Return each label as an encoder should read it: its description, or else its name."""
    return [text or re.sub(r"[_-]", " ", name) for name, text in labels.items()]


def described(labels: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Return all descriptions and public examples, and the label of each."""
    pairs = [(text, name) for name, texts in labels.items() for text in texts.split("\t") if text]
    return [text for text, _ in pairs], [name for _, name in pairs]


def matched_texts(labels: Mapping[str, str]) -> tuple[list[str], list[int]]:
    """Return each label's texts, or else its name, and the index of the label of each."""
    texts, names = described(dict(zip(labels, spoken_names(labels), strict=True)))
    index_of = {name: at for at, name in enumerate(labels)}
    return texts, [index_of[name] for name in names]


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


def same_decimals(labels: Iterable[str]) -> list[str]:
    """Name the labels that are one decimal number. As codes, 250.1 and 250.10 may well differ."""
    alike = defaultdict(list)
    for label in sorted(labels):
        alike[_number_in(label)].append(label)
    return [
        f"the labels {name_some(group)} are one number, and stay classes of their own"
        for number, group in alike.items()
        if len(group) > 1 and "." in number
    ]


def class_count_errors(labels: Iterable[str]) -> list[str]:
    """Return an error if there are too few classes, or too many."""
    count = len(set(labels))
    if 2 <= count <= limits.CLASSES:
        return []
    return [f"a federation needs 2 to {limits.CLASSES:,} classes, and this one has {count:,}"]


def _doubtful_labels(labels: set[str], listed: Collection[str]) -> Iterator[str]:
    meant = "or list them in labels.txt if they are classes of their own"
    alike = defaultdict(list)
    for label in sorted(labels):
        number = _number_in(label)
        if "." not in number:
            alike[number or spelling_key(label).replace("-", "")].append(label)
    for group in alike.values():
        if len(set(map(spelling_key, group))) > 1 and not {*group} <= {*listed}:
            what = "are one number" if _number_in(group[0]) else "differ only by a hyphen"
            yield f"the labels {name_some(group)} {what}; spell them alike, {meant}"
    for sign in _JOINING_SIGNS:
        unlisted = sorted(one for one in labels.difference(listed) if sign in one)
        if joined := [one for one in unlisted if {*map(str.strip, one.split(sign))} <= labels]:
            yield (
                f"the labels {name_some(joined, 3)} are other labels joined; set"
                f" label_separator={sign!r} (--label-separator for split), {meant}"
            )


def _number_in(label: str) -> str:
    """Return the one spelling of a label that is a number, or nothing."""
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", label):
        return ""
    exact = Context(prec=limits.LABEL_CHARACTERS)
    return f"number {Decimal(label.replace(',', '.')).normalize(exact):f}"


def _label_rows(path: Path, encoding: str) -> list[Row]:
    """Read lines, or a table with `label` and perhaps `description`, `example` or `text`."""
    if format_of(path) == ".txt" and not has_columns(
        path, Request(["label", "description"], encoding)
    ):
        return list(read_rows(path, Request(["label"], encoding)))
    header = folded(header_of(path, Request(["label"], encoding)))
    columns = [name for name in header if re.match("description|example|text", name)]
    return list(read_rows(path, Request(["label", *columns], encoding)))
