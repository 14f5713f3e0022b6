"""Stop a run whose models read only English, where its texts are in another language."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from fktke_flwr.data.checks import CheckResult
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.vocabulary import whole_words

_MOST_SAMPLED, _CHARACTERS_READ = 200, 300
_MOST_FOREIGN_SHARE = 0.15
_BY_CHANCE = 2  # Short texts are often misjudged, and a small table must not stop a run for that.
_READABLE = {"en", "pcm", "zxx"}  # Terse English passes for Nigerian Pidgin, or for no language.
_COMMON_ELSEWHERE = {"nicht", "avec", "porque", "niet", "inte", "jest", "что", "için", "yang"}


def language_errors(checked: CheckResult, encoder: str | None, remedy: str) -> list[str]:
    """Name each table that the models cannot read. With no `encoder`, the task models count."""
    every_model = {encoder} if encoder else {spec.model for spec in checked.specs.values()}
    tables = [
        ("the public set", checked.public, every_model),
        ("the test table", checked.test, every_model),
    ]
    for name, spec in checked.specs.items():
        tables.append((f"client {name}", checked.tables[name].private, {encoder or spec.model}))
    return [
        f"{subject}: {share:.0%} of the texts are not in English but mostly in {language!r}, and"
        f" {model} reads only English; {remedy}. If they are English, set language=english"
        for subject, examples, models in tables
        for language, share in _foreign_language(examples.texts)
        for model in sorted(models)
        if _reads_only_english(model)
    ]


def _foreign_language(texts: Sequence[str]) -> Iterable[tuple[str, float]]:
    """Yield the commonest other language and the share of all others, if that is large."""
    sample = texts[:: 1 + len(texts) // _MOST_SAMPLED]
    guesses = [_identifier().classify(text[:_CHARACTERS_READ].lower()) for text in sample]
    foreign = Counter(code for code, odds in guesses if odds > 0.5 and code not in _READABLE)
    if foreign.total() > _BY_CHANCE + _MOST_FOREIGN_SHARE * len(sample):
        yield foreign.most_common(1)[0][0], foreign.total() / len(sample)


def _reads_only_english(model: str) -> bool:
    words = set(whole_words(find_checkpoint(model)))
    return "because" in words and len(words & _COMMON_ELSEWHERE) <= 2


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
