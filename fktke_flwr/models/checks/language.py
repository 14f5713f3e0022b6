"""Stop a run whose models read only English, where its texts are in another language."""

from fktke_flwr.data.checks import CheckResult
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.vocabulary import whole_words
from fktke_flwr.texts.languages import foreign_language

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
        for language, share in foreign_language(examples.texts)
        for model in sorted(models)
        if _reads_only_english(model)
    ]


def _reads_only_english(model: str) -> bool:
    words = set(whole_words(find_checkpoint(model)))
    return "because" in words and len(words & _COMMON_ELSEWHERE) <= 2
