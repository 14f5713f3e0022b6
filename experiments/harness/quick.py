"""A small version of any table, which shows that it runs and not what it finds."""

from collections.abc import Mapping
from dataclasses import replace

from experiments.harness.tables import Choices, Table

_TINY = "google/bert_uncased_L-2_H-128_A-2"
_FOR_TEXTS: Choices = {"backbone": _TINY, "encoder": _TINY, "train_rows": 2000, "test_rows": 200}
_FOR_IMAGES: Choices = {"train_rows": 1500, "test_rows": 200, "local_epochs": 5, "epochs": 2}
_SMALLER = {"rounds": 3, "train_rows": 2000}


def shrunk(table: Table) -> Table:
    """Keep two rows, two columns, `fktke` and one seed, with little data and a tiny model."""
    small = _FOR_IMAGES if table.common.get("data") == "cifar10" else _FOR_TEXTS
    rows, columns = _brief(table.rows, (0, 1)), _brief(table.columns, (0, -1))
    common = {**table.common, **small}
    return replace(table, rows=rows, columns=columns, common=common, seeds=table.seeds[:1])


def _brief(lines: Mapping[str, Choices], kept: tuple[int, int]) -> dict[str, Choices]:
    return {
        name: {key: _SMALLER.get(key, value) for key, value in lines[name].items()}
        for name in [
            *map(list(lines).__getitem__, kept),
            *(one for one in lines if one == "`fktke`"),
        ]
    }
