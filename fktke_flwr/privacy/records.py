"""What the guarantee protects: a record, which is a person or else a text. See docs/privacy.md."""

import hmac
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from fktke_flwr.data.examples import Examples
from fktke_flwr.texts.copies import copy_key, correction_key

Row = tuple[str, str]
"""A text as its table has it, and one of its labels."""


class Record(NamedTuple):
    """A person's rows, or a text's. Copies of a text under one label are one row."""

    column: str
    """The column that names the person, or nothing if the record is a text."""
    name: str
    rows: tuple[Row, ...]

    def keeping(self, is_kept: Callable[[Row], bool]) -> "Record":
        """Return the same record with only some of its rows."""
        return self._replace(rows=tuple(filter(is_kept, self.rows)))


def records_of(examples: Examples, person_column: str, corrections: Iterable[Row]) -> list[Record]:
    """Group a table's rows, in an order that is not the table's. No record bears on another.

    A correction gives its text another label. If the table lacks that text, it is one more record,
    unless records are people: then it is left out, as is any row whose person is not known.
    """
    corrected = {correction_key(text): (text, label) for text, label in corrections}
    rows = [
        (text, corrected.get(correction_key(text), (text, label))[1])
        for text, label in zip(examples.texts, examples.labels, strict=True)
    ]
    if person_column:
        names = [" ".join(person.casefold().split()) for person in examples.persons]
    else:
        rows += corrected.values()
        names = [copy_key(text) for text, _ in rows]
    by_name: dict[str, dict[Row, Row]] = defaultdict(dict)
    for name, (text, label) in sorted(zip(names, rows, strict=True)):
        by_name[name].setdefault((copy_key(text), label), (text, label))
    column = person_column.casefold()
    return [Record(column, name, tuple(own.values())) for name, own in by_name.items() if name]


class Costs(BaseModel):
    """What each record has cost, as the sum of 1 / noise² over the releases that covered it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    key: str = Field(default_factory=secrets.token_hex, repr=False)
    by_column: dict[str, dict[str, float]] = {}
    """For each `Record.column`, the costs by the keyed digests of the records and of their texts.

    By its texts a record is still known after the operator has changed what a record is.
    """

    @property
    def highest(self) -> float:
        """The most that any record has cost."""
        return max((one for costs in self.by_column.values() for one in costs.values()), default=0)

    def of(self, record: Record) -> float:
        """Return what a record has cost."""
        own, *of_texts = self._digests(record)
        return max(
            (
                costs.get(one, 0)
                for column, costs in self.by_column.items()
                for one in ([own] if column == record.column else [own, *of_texts])
            ),
            default=0,
        )

    def raised(self, records: Sequence[Record], new_cost: Callable[[float], float]) -> Self:
        """Return the costs with these records' raised."""
        by_column = {column: dict(costs) for column, costs in self.by_column.items()}
        for record in records:
            costs, cost = by_column.setdefault(record.column, {}), new_cost(self.of(record))
            costs |= {one: max(cost, costs.get(one, 0)) for one in self._digests(record)}
        # Sorted, the digests do not show which texts are one person's.
        by_column = {column: dict(sorted(costs.items())) for column, costs in by_column.items()}
        return self.model_copy(update={"by_column": by_column})

    def _digests(self, record: Record) -> list[str]:
        """Ledgers hold these for years, so they never change, whatever is done to texts later."""
        texts = [f"text {copy_key(text)}" for text, _ in record.rows]
        own = f"person {record.name}" if record.column else f"text {record.name}"
        return [
            hmac.digest(self.key.encode(), one.encode(errors="replace"), "sha256")[:12].hex()
            for one in (own, *texts)
        ]
