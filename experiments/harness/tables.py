"""An experiment is some tables. A table's row and column together say what to run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from experiments.harness.cuts import Cut
from fktke_flwr.files import digest
from fktke_flwr.runs.options import auto_keys, method_in, settings_schema
from fktke_flwr.runs.registry import METHODS

Choices = Mapping[str, Any]
"""Settings, fields of a `Cut`, under `show` the metric, and the keys of `measuring`."""


@dataclass(frozen=True)
class Cell:
    """One run."""

    cut: Cut
    settings: Choices
    seed: int

    @classmethod
    def of(cls, choices: Choices, seed: int) -> "Cell":
        """Sort the choices. A default is left out, so that tables share their equal runs."""
        in_cut = {one.name for one in fields(Cut)}
        defaults = settings_schema()().model_dump(exclude={*auto_keys(), "prompt_tokens"})
        settings = {
            key: value
            for key, value in sorted(choices.items())
            if key not in {*in_cut, "show"} and (key, value) not in defaults.items()
        }
        return cls(Cut(**{key: choices[key] for key in in_cut & set(choices)}), settings, seed)

    @property
    def key(self) -> str:
        """A name for all that it was given."""
        return digest(self.chosen_of_cut, self.settings, self.seed)[:12]

    @property
    def run_settings(self) -> Choices:
        """The settings of the run. By default it has no prompts, which only cost time."""
        given = {k: one for k, one in self.settings.items() if k not in ("measure", "without")}
        if self.cut.holder:  # It is the last client, and is not scored.
            given.setdefault("scored_clients", self.cut.client_count)
        return {"prompt_tokens": 0} | given if method_in(given).is_fktke else given

    @property
    def chosen_of_cut(self) -> dict[str, object]:
        """The fields of the cut that have left their defaults."""
        return dict(sorted(asdict(self.cut).items() - asdict(Cut()).items()))


@dataclass(frozen=True)
class Table:
    """Its name marks its place in the docs. A column's choices go before a row's."""

    name: str
    corner: str
    rows: Mapping[str, Choices]
    columns: Mapping[str, Choices]
    common: Choices = field(default_factory=dict)
    seeds: Sequence[int] = (0,)

    def choices(self, row: str, column: str) -> Choices:
        """Return all that is chosen for one place."""
        return {"show": "accuracy_after", **self.common, **self.rows[row], **self.columns[column]}

    def cells(self, row: str, column: str) -> list[Cell]:
        """Return the runs behind one place."""
        choices = self.choices(row, column)
        return [Cell.of(choices, seed) for seed in self.seeds]


def cells_of(tables: Iterable[Table]) -> dict[str, Cell]:
    """Return each run once, by its key. A table gets its first seed before any gets a second."""
    cells = [
        cell
        for table in tables
        for column in table.columns
        for row in table.rows
        for cell in table.cells(row, column)
    ]
    return {cell.key: cell for cell in sorted(cells, key=lambda cell: cell.seed)}


def varying(key: str, values: Iterable[object]) -> dict[str, Choices]:
    """Return a row or a column for each value of one choice."""
    return {
        f"{value:,}" if isinstance(value, int) else str(value): {key: value} for value in values
    }


def strategies(names: Iterable[str], **rounds: int) -> dict[str, Choices]:
    """Return a row or a column for each strategy. `rounds` are by the start of its name."""
    chosen: dict[str, Choices] = {}
    for name in names:
        count = rounds.get(name.partition("-")[0]) if METHODS[name].exchanges is None else None
        chosen[f"`{name}`"] = {"strategy": name, **({"rounds": count} if count else {})}
    return chosen
