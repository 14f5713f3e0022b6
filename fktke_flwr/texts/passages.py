"""The parts of long texts: their sentences, and those that a table repeats in text after text."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from fktke_flwr import limits
from fktke_flwr.files import digest

LONG_TEXT = 300
"""A text of more characters may hold a part that tells, and others that do not."""

_BOUNDARY = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n+")
_LONGEST_SENTENCE = 400
_FEWEST_REPEATS = 8
_LEAST_SHARE, _LEAST_SHARE_IF_UNLABELLED = 0.2, 0.5
_MOST_SAMPLED = 2000

_Item = TypeVar("_Item")


def sentences(text: str) -> list[str]:
    """Return a text's sentences and lines. One that runs on and on is cut between words."""
    parts = filter(None, map(str.strip, _BOUNDARY.split(text)))
    return [
        piece
        for part in parts
        for piece in (_wrapped(part) if len(part) > _LONGEST_SENTENCE else [part])
    ]


def find_boilerplate(texts: Sequence[str], labels: Sequence[str] = ()) -> set[str]:
    """Return a digest of each sentence that many long texts share, whatever their labels."""
    long_rows = [row for row, text in enumerate(texts) if len(text) > LONG_TEXT]
    rows = long_rows[:: 1 + len(long_rows) // _MOST_SAMPLED]
    labels_with: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for sentence in set(sentences(texts[row])):
            labels_with[sentence][labels[row] if labels else ""] += 1
    share = _LEAST_SHARE if labels else _LEAST_SHARE_IF_UNLABELLED
    class_count = len({labels[row] for row in rows if labels})
    return {
        _key(sentence)
        for sentence, counts in labels_with.items()
        if counts.total() >= max(_FEWEST_REPEATS, share * len(rows))
        and (not labels or len(counts) > max(1, class_count / 2))
    }


def without_boilerplate(text: str, keys: Collection[str]) -> str:
    """Return a long text without the sentences that have these digests, unless it has no others."""
    if not keys or len(text) <= LONG_TEXT:
        return text
    return " ".join(one for one in sentences(text) if _key(one) not in keys) or text


def in_groups(
    items: Iterable[_Item], length_of: Callable[[_Item], int], most: int
) -> Iterator[list[_Item]]:
    """Yield up to `most` items at a time, and fewer of long texts, so that memory stays bounded."""
    group, length = [], 0
    for item in items:
        group.append(item)
        length += length_of(item)
        if len(group) == most or length >= limits.TEXT_CHARACTERS:
            yield group
            group, length = [], 0
    if group:
        yield group


def _wrapped(part: str) -> list[str]:
    # In blocks, since `textwrap` takes quadratic time over a text with no spaces.
    blocks = (part[at : at + 20_000] for at in range(0, len(part), 20_000))
    return [line for block in blocks for line in textwrap.wrap(block, _LONGEST_SENTENCE // 2)]


def _key(sentence: str) -> str:
    return digest(sentence.casefold().split())[:16]
