"""Compare strategies over a grid of settings, on a federation or on fresh splits of a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from fktke_flwr.assignments import read_settings
from fktke_flwr.data.examples import Examples, Layout
from fktke_flwr.data.frames import Table, examples_of
from fktke_flwr.data.partitions import Split, split_into_federation
from fktke_flwr.errors import FktkeError, Progress, name_some
from fktke_flwr.evaluation.sweep import FEDERATIONS_FOLDER, TABLE_FILE, Grid, Place
from fktke_flwr.files import digest, written_once
from fktke_flwr.runs.method import Method
from fktke_flwr.runs.options import ignored_keys, method_in
from fktke_flwr.runs.registry import METHODS
from fktke_flwr.settings import Settings
from fktke_flwr.simulation import comparison, launcher

if TYPE_CHECKING:
    from pandas import DataFrame

SPLIT_KEYS = {one.name for one in fields(Split)} - {"seed", "client_prefix"}

_TEST_SHARE = 0.2
_MOST_RUNS = 2000

Source = str | Path | Mapping[str, Table] | Table


def compare(
    federation: Source,
    out: str | Path,
    strategies: Sequence[str],
    *,
    seeds: Sequence[int] = (0,),
    settings: Mapping[str, object] | None = None,
    vary: Mapping[str, Iterable[object]] | None = None,
    split: Mapping[str, object] | None = None,
    public: Table | Iterable[str] | None = None,
    test: Table | str | Path | None = None,
    progress: Progress = lambda line: None,
) -> "DataFrame":
    """Do what `fktke compare` does, and return the content of `out/results.csv`.

    `federation` is what `run` takes, or one labelled table. That needs a `split`, such as
    `{"partition": "dirichlet", "clients": 5}`, which each seed draws anew.
    """
    import pandas

    sweep = Sweep(
        federation,
        Path(out).resolve(),
        strategies,
        seeds,
        settings or {},
        vary or {},
        split or {},
        public,
        test,
    )
    if failure := sweep.run(progress).failure:
        raise failure
    launcher.report(out)
    names = dict.fromkeys(["strategy", "client"], str)
    return pandas.read_csv(Path(out, TABLE_FILE), dtype=names, keep_default_na=False)


class _Entry(NamedTuple):
    settings: dict[str, object]
    split: dict[str, object]


@dataclass
class Sweep:
    """The arguments of `compare`."""

    source: Source
    out: Path
    strategies: Sequence[str]
    seeds: Sequence[int]
    settings: Mapping[str, object]
    vary: Mapping[str, Iterable[object]]
    split: Mapping[str, object]
    public: Table | Iterable[str] | None = None
    test: Table | str | Path | None = None

    def run(self, progress: Progress) -> comparison.Comparison:
        """Check everything, run what is not done yet, and write results.csv."""
        lists = [self.strategies, self.seeds, *self.vary.values()]
        if any(isinstance(one, str) or not isinstance(one, Iterable) for one in lists):
            raise FktkeError("give the strategies, the seeds and each varied key's values as lists")
        if not all(isinstance(one, str) for one in self.strategies):
            raise FktkeError("name each strategy, and a method of your own as module:NAME")
        grid, seeds = self.grid, list(dict.fromkeys(self.seeds))
        if not 0 < (count := len(seeds) * len(self._entries)) <= _MOST_RUNS:
            raise FktkeError(
                f"a comparison has 1 to {_MOST_RUNS:,} runs, and this one has {count:,}"
            )
        entries = {name: one.settings for name, one in self._entries.items()}
        found = comparison.compare(
            self._federation, self.out, entries, seeds, progress, launcher.simulate_in_flower
        )
        grid.write(self.out, found.results)
        return found

    @cached_property
    def grid(self) -> Grid:
        """Every strategy at every combination of the varied values."""
        varied = {key: list(dict.fromkeys(map(str, values))) for key, values in self.vary.items()}
        self._require_sound(varied)
        places = []
        for name, values in product(self._chosen, product(*varied.values())):
            at = dict(zip(varied, values, strict=True))
            pairs = [f"{key}={one}" for key, one in self._used_by(name, at).items()]
            places.append(Place(strategy=name, values=at, entry=":".join([name, *pairs])))
        redraws = bool(self.split or varied.keys() & SPLIT_KEYS)
        return Grid(varied=varied, places=places, redraws_split=redraws)

    @cached_property
    def _chosen(self) -> dict[str, dict[str, object]]:
        """The settings that stand in each strategy's own entry."""
        return {name: _own_settings(name) for name in self.strategies}

    @cached_property
    def _methods(self) -> dict[str, Method]:
        return {name: method_in(own) for name, own in self._chosen.items()}

    def _used_by(self, strategy: str, values: Mapping[str, object]) -> dict[str, object]:
        """Leave out the options that only the comparison's other strategies have."""
        anybodys = {key for method in self._methods.values() for key in method.keys}
        idle = anybodys - self._methods[strategy].keys
        return {key: one for key, one in values.items() if key not in idle}

    @cached_property
    def _entries(self) -> dict[str, _Entry]:
        return {place.entry: self._entry(place) for place in self.grid.places}

    def _entry(self, place: Place) -> _Entry:
        name, varied = place.strategy, self._used_by(place.strategy, place.values)
        # A built-in option is passed on, so that a wrong value is refused and its disuse named.
        passed_on = {
            *self._used_by(name, self.settings),
            *ignored_keys(self._methods[name], self.settings),
        }
        settings = {key: one for key, one in self.settings.items() if key in passed_on}
        settings |= self._chosen[name] | {k: v for k, v in varied.items() if k not in SPLIT_KEYS}
        split = {**self.split, **{key: varied[key] for key in varied.keys() & SPLIT_KEYS}}
        if split:  # The federations that are written have the plain layout.
            settings = {key: one for key, one in settings.items() if key not in vars(Layout())}
        return _Entry(settings, split)

    def _require_sound(self, varied: Mapping[str, list[str]]) -> None:
        chosen, methods = self._chosen, self._methods.values()
        given = {*self.settings, *varied}
        if "strategy" in given or "seed" in given:
            raise FktkeError("name the strategies with --strategies, and the seeds with --seeds")
        if unknown := sorted(self.split.keys() - SPLIT_KEYS):
            raise FktkeError(f"a split has no {unknown[0]}, only {', '.join(sorted(SPLIT_KEYS))}")
        partitions = varied.get("partition", [self.split.get("partition")])
        for key, partition in (("alpha", "dirichlet"), ("classes_per_client", "pathological")):
            if key in varied and partition not in partitions:
                raise FktkeError(
                    f"{key} can be varied only on a table, with --partition {partition}"
                )
        fixed = {*self.settings, *self.split, *(key for own in chosen.values() for key in own)}
        for key, values in varied.items():
            if key in fixed or not values:
                raise FktkeError(f"give {key} some values to vary over, and no fixed one")
            is_general = key in Settings.model_fields and not all(
                ignored_keys(one, [key]) for one in methods
            )
            if not (key in SPLIT_KEYS or is_general or any(key in one.keys for one in methods)):
                raise FktkeError(
                    f"{key} cannot be varied, since it is no setting of {name_some(chosen)}"
                )

    def _federation(self, entry: str, seed: int) -> Path:
        if not self.grid.redraws_split:
            return self._folder
        (train, test), split = self._tables, dict(self._entries[entry].split, seed=seed)
        if "partition" not in split:
            raise FktkeError("a split needs --partition, and a labelled table in place of a folder")
        try:
            how = TypeAdapter(Split).validate_python(
                {"test_share": 0 if test else _TEST_SHARE} | split
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise FktkeError(f"{problem['loc'][0]}={problem['input']}: {problem['msg']}") from error

        def write(folder: Path) -> None:
            split_into_federation(train, test, how, folder)

        name = digest(self._tables_digest, vars(how))[:8]
        return written_once(self.out / FEDERATIONS_FOLDER / f"seed-{seed}-{name}", write)

    @cached_property
    def _folder(self) -> Path:
        if isinstance(self.source, str | Path) and Path(self.source).is_file():
            raise FktkeError(
                f"{self.source} is a table, and no federation's folder; add --partition to split it"
            )
        return launcher.federation_folder(
            self.source, self.out / FEDERATIONS_FOLDER, self.settings, self.public, self.test
        )

    @cached_property
    def _tables(self) -> tuple[Examples, Examples | None]:
        if self.public is not None or (
            isinstance(self.source, str | Path) and Path(self.source, "clients").is_dir()
        ):
            raise FktkeError(
                "only a labelled table can be split, and a share of it becomes the public set"
            )
        layout = launcher.layout_in(self.settings)

        def read(table: Any, part: str) -> Examples:
            return (
                layout.read(table, part=part)
                if isinstance(table, str | Path)
                else examples_of(table, layout, part)
            )

        return read(self.source, "train"), None if self.test is None else read(self.test, "test")

    @cached_property
    def _tables_digest(self) -> str:
        return digest([(one.texts, one.labels) for one in self._tables if one])


def _own_settings(entry: str) -> dict[str, object]:
    """Read `NAME:KEY=VALUE:...`, where the name may be an import path with a colon of its own."""
    first, *parts = entry.split(":")
    name = (
        f"{first}:{parts.pop(0)}"
        if parts and "=" not in parts[0] and first not in METHODS
        else first
    )
    settings = read_settings(parts, strategy=name)
    if "seed" in settings:
        raise FktkeError(f"{entry}: all strategies get the same seeds; give them with --seeds")
    if unused := ignored_keys(method_in(settings), settings):
        raise FktkeError(f"{entry}: {name} has no use for {', '.join(unused)}")
    return settings
