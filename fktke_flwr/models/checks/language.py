"""Stop a run whose models read only English, where its texts are in another language."""

import re
from collections.abc import Iterator

from fktke_flwr.data.checks import CheckResult
from fktke_flwr.errors import name_rows
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.vocabulary import whole_words
from fktke_flwr.texts.cleaning import cleaned
from fktke_flwr.texts.languages import foreign_language, has_words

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
        for language, share in foreign_language(list(map(cleaned, examples.texts)))
        for model in sorted(models)
        if _reads_only_english(model)
    ]


def _reads_only_english(model: str) -> bool:
    words = set(whole_words(find_checkpoint(model)))
    return "because" in words and len(words & _COMMON_ELSEWHERE) <= 2


def unreadable_texts(checked: CheckResult, encoder: str | None) -> Iterator[str]:
    """Name the rows in which the vocabulary knows no word. They all look alike to the model."""
    for name, spec in checked.specs.items():
        checkpoint, table = find_checkpoint(encoder or spec.model), checked.tables[name].private
        odd = [
            (row, text)
            for row, text in zip(table.rows, table.texts, strict=True)
            if not re.search("[a-zA-Z0-9]", text)
        ]
        if not odd:
            continue
        from transformers import AutoTokenizer  # It takes seconds, and most tables need none.

        tokenizer = checkpoint.load(AutoTokenizer)
        words = (
            tokenizer.decode(tokenizer.encode(cleaned(text)), skip_special_tokens=True)
            for _, text in odd
        )
        if rows := [
            row for (row, _), known in zip(odd, words, strict=True) if not has_words(known)
        ]:
            yield (
                f"client {name}: {checkpoint.source} cannot read {name_rows(rows)} of"
                f" {spec.data}, as"
                " it knows no word there; remove them, or choose a model that does"
            )
