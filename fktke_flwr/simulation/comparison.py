"""Run several strategies over several seeds on a federation."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from fktke_flwr.errors import FktkeError, Progress, name_some, refuse
from fktke_flwr.evaluation.report.page import require_no_foreign_report
from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.runs import run_folder
from fktke_flwr.runs.options import ignored_settings
from fktke_flwr.runs.plan import PLAN_FILE, Plan, make_plan, read_plan

Simulator = Callable[[Mapping[Path, Plan], Path, Progress], None]
"""A simulator is either `simulate_in_flower` or `simulate_in_process`."""
Federations = Callable[[str, int], Path]
"""A function that gives the federation for an entry's name and a seed."""


class Comparison(NamedTuple):
    """The results of each entry that has finished with all seeds, and what stopped the others."""

    results: dict[str, list[Results]]
    failure: FktkeError | None


def compare(
    federation: Path | Federations,
    out: Path,
    entries: Mapping[str, Mapping[str, object]],
    seeds: Sequence[int],
    progress: Progress,
    simulate: Simulator,
) -> Comparison:
    """Run each named set of settings with each seed, but none that `out` holds finished."""
    out = out.resolve()
    federations = federation if callable(federation) else lambda name, seed: federation
    if (out / PLAN_FILE).exists():
        raise FktkeError(f"{out} holds a single run; name another folder for the comparison")
    require_no_foreign_report(out)
    folders = {name: _folders(out / quote(name, safe=":="), seeds) for name in entries}
    plans = {
        folder: plan.model_copy(update={"comparison": out})
        for folder, plan in _plans(federations, entries, folders, progress).items()
    }
    failure = _run_pending(plans, out, progress, simulate)
    results = {
        name: list(map(read_results, places.values()))
        for name, places in folders.items()
        if all(run_folder.is_done(at, plans[at]) for at in places.values())
    }
    return Comparison(results, failure)


def _run_pending(
    plans: Mapping[Path, Plan], out: Path, progress: Progress, simulate: Simulator
) -> FktkeError | None:
    """Run the plans that are not done, each in its folder below `out`. Return what stopped any."""
    with ExitStack() as locks:
        for folder in [out, *plans]:
            locks.enter_context(run_folder.locked(folder))
        pending = {at: plan for at, plan in plans.items() if not run_folder.is_done(at, plan)}
        if len(pending) < len(plans):
            progress(f"{len(plans) - len(pending)} of {len(plans)} runs are done already")
        try:
            if pending:
                simulate(pending, out, progress)
        except FktkeError as error:
            return error
    return None


def _folders(top: Path, seeds: Sequence[int]) -> dict[int, Path]:
    """Return each seed's folder. The first seed ever run keeps `top`, and the others lie below."""
    first = seeds[0]
    with suppress(FktkeError):
        first = read_plan(top, Plan).settings.seed
    return {seed: top if seed == first else top / f"seed-{seed}" for seed in seeds}


def _plans(
    federations: Federations,
    entries: Mapping[str, Mapping[str, object]],
    folders: Mapping[str, Mapping[int, Path]],
    progress: Progress,
) -> dict[Path, Plan]:
    """Check every entry, and name each problem once."""
    plans, warnings = {}, []
    entries_by_error, entries_by_ignored_key = defaultdict(list), defaultdict(list)
    for name, settings in entries.items():
        try:
            ignored = ignored_settings(settings)
            for key in ignored:
                entries_by_ignored_key[key].append(name)
            used = {key: value for key, value in settings.items() if key not in ignored}
            for seed, folder in folders[name].items():
                plans[folder], found = make_plan(
                    federations(name, seed).resolve(), used | {"seed": seed}
                )
                warnings += found
        except FktkeError as error:
            for line in str(error).splitlines():
                entries_by_error[line].append(name)
    refuse([f"{line} (in {name_some(names, 3)})" for line, names in entries_by_error.items()])
    warnings += [
        f"the setting {key} is ignored by {name_some(names)}"
        for key, names in entries_by_ignored_key.items()
    ]
    for warning in dict.fromkeys(warnings):
        progress(f"warning: {warning}")
    return plans
