"""A small version of any table, which shows that it runs and not what it finds."""

from collections.abc import Mapping
from dataclasses import replace

from experiments.harness.tables import Choices, Table

_TINY = "google/bert_uncased_L-2_H-128_A-2"
_FOR_TEXTS: Choices = {"backbone": _TINY, "encoder": _TINY, "train_rows": 2000, "test_rows": 200}
_FOR_IMAGES: Choices = {"train_rows": 1500, "test_rows": 200, "local_epochs": 5, "epochs": 2}


def shrunk(table: Table) -> Table:
    """Keep two rows, the outer columns and one seed, with little data and a tiny model."""
    small = _FOR_IMAGES if table.common.get("data") == "cifar10" else _FOR_TEXTS
    rows = dict(list(table.rows.items())[:2])
    first, *_, last = table.columns
    columns = {name: {**table.columns[name], **small} for name in (first, last)}
    return replace(table, rows=_brief(rows), columns=_brief(columns), seeds=table.seeds[:1])


def _brief(lines: Mapping[str, Choices]) -> dict[str, Choices]:
    return {
        name: {key: 3 if key == "rounds" else value for key, value in choices.items()}
        for name, choices in lines.items()
    }
