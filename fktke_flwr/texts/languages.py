"""Whether texts are in another language than English, and in which."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

_MOST_SAMPLED, _CHARACTERS_READ = 200, 300
_MOST_FOREIGN_SHARE = 0.15
_BY_CHANCE = 2  # Short texts are often misjudged, and a small table must not stop a run for that.
_READABLE = {"en", "pcm", "zxx"}  # Terse English passes for Nigerian Pidgin, or for no language.


def foreign_language(texts: Sequence[str]) -> Iterable[tuple[str, float]]:
    """Yield the commonest other language and the share of all others, if that is large."""
    sample = texts[:: 1 + len(texts) // _MOST_SAMPLED]
    guesses = [_guess(text[:_CHARACTERS_READ].lower()) for text in sample]
    foreign = Counter(code for code, odds in guesses if odds > 0.5 and code not in _READABLE)
    if foreign.total() > _BY_CHANCE + _MOST_FOREIGN_SHARE * len(sample):
        yield foreign.most_common(1)[0][0], foreign.total() / len(sample)


@lru_cache(maxsize=2**12)  # A comparison checks the same tables for each of its runs.
def _guess(text: str) -> tuple[str, float]:
    code, odds = _identifier().classify(text)
    return code, odds


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def has_words(text: str) -> bool:
    """Tell whether a text holds more than spaces and ASCII's punctuation."""
    return any(sign.isalnum() or not sign.isascii() for sign in text)
