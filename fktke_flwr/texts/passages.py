"""What a model reads of a text: not the sentences that a table repeats, and perhaps only one."""

import hashlib
import json
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from fktke_flwr.texts.cleaning import cleaned
from fktke_flwr.texts.copies import correction_key

LONG_TEXT = 300
"""A text of more characters may hold a part that tells, and others that do not."""

_BOUNDARY = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n+")
_LONGEST_SENTENCE = 400
_FEWEST_REPEATS = 8
_LEAST_SHARE, _LEAST_SHARE_IF_UNLABELLED = 0.2, 0.5
_MOST_SAMPLED = 2000
_CHARACTERS_AT_ONCE = 2_000_000
_UNFAMILIAR = 0.1  # A typicality.
_CLEARLY_NEARER = 0.05  # In cosine.

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Reading:
    """How a model reads a text, and how it sums that up. Older files lack the later fields."""

    max_tokens: int = 0
    """Each text is cut here, or with 0 nowhere."""
    boilerplate: tuple[str, ...] = ()
    """The digests of the sentences that are skipped in long texts."""
    pooling: tuple[str, ...] = ("mean",)
    """How a window's hidden states become one vector. Several ways stand side by side."""
    cleans: bool = False
    """Whether markup, quoted mails and odd letter forms are dealt with."""
    prefix: str = ""
    lowers: bool = False
    window: int = 0
    """The most tokens that an encoder's makers let it read at once, if they say."""

    @classmethod
    def stored(cls, fields: Mapping[str, Any]) -> Self:
        """Return the reading that JSON holds."""
        parts: Any = {
            key: tuple(one) if isinstance(one, list) else one for key, one in fields.items()
        }
        return cls(**parts)

    def said_in(self, text: str) -> str:
        """Return what the text's writer said."""
        return cleaned(text) if self.cleans else text

    def as_read(self, text: str) -> str:
        """Return what the tokenizer gets."""
        read = self.prefix + without_boilerplate(self.said_in(text), self.boilerplate)
        return read.lower() if self.lowers else read

    def index_of(self, corrections: Iterable[tuple[str, int]]) -> dict[str, int]:
        """Key a number for each corrected text, as it was given and as it is read."""
        given = list(corrections)
        as_said = {correction_key(self.said_in(text)): number for text, number in given}
        return as_said | {correction_key(text): number for text, number in given}

    def correction_of(self, text: str, index: Mapping[str, int]) -> int:
        """Return a text's number in such an index, or -1."""
        if not index:
            return -1
        found = index.get(correction_key(text))
        return index.get(correction_key(self.said_in(text)), -1) if found is None else found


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
    skipped = frozenset(keys)
    return " ".join(one for one in sentences(text) if _key(one) not in skipped) or text


def telling_part(
    text: str,
    reading: Reading,
    nearness: float,
    typicality: float,
    nearness_of: Callable[[list[str]], Sequence[float]],
) -> str | None:
    """Return the sentence that is to stand for a long, unfamiliar text, if one is clearly nearer.

    In the mean over a long text, a question of one line counts for next to nothing.
    """
    if len(text) <= LONG_TEXT or typicality >= _UNFAMILIAR or reading.max_tokens:
        return None
    if len(said := reading.said_in(text)) <= LONG_TEXT:
        return None
    candidates = list(dict.fromkeys(sentences(said)))
    nearest, part = max(zip(nearness_of(candidates), candidates, strict=True))
    return part if nearest > nearness + _CLEARLY_NEARER else None


def in_groups(
    items: Iterable[_Item], length_of: Callable[[_Item], int], most: int
) -> Iterator[list[_Item]]:
    """Yield up to `most` items at a time, and fewer of long texts, so that memory stays bounded."""
    group, length = [], 0
    for item in items:
        group.append(item)
        length += length_of(item)
        if len(group) == most or length >= _CHARACTERS_AT_ONCE:
            yield group
            group, length = [], 0
    if group:
        yield group


def _wrapped(part: str) -> list[str]:
    # In blocks, since `textwrap` takes quadratic time over a text with no spaces.
    blocks = (part[at : at + 20_000] for at in range(0, len(part), 20_000))
    return [line for block in blocks for line in textwrap.wrap(block, _LONGEST_SENTENCE // 2)]


def _key(sentence: str) -> str:
    return hashlib.sha256(json.dumps([sentence.casefold().split()]).encode()).hexdigest()[:16]
