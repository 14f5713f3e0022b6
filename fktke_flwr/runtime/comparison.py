"""Run several strategies over several seeds on one federation."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.launcher import simulate
from fktke_flwr.runtime.plan import Plan, draw_up_plan
from fktke_flwr.settings import Settings, parse


def compare(
    federation: Path,
    out: Path,
    entries: Mapping[str, Mapping[str, object]],
    seeds: Sequence[int],
    progress: Callable[[str], None],
) -> dict[str, list[Results]]:
    """Run each named set of settings with each seed, but none that `out` holds finished."""
    federation, out = federation.resolve(), out.resolve()
    folders = {name: _folders(out, name, seeds) for name in entries}
    plans: dict[Path, Plan] = {}
    errors: list[str] = []
    warnings: list[str] = []
    for name, settings in entries.items():
        try:
            for seed, folder in zip(seeds, folders[name], strict=True):
                checked = parse(Settings, {**settings, "seed": seed})
                plans[folder], found = draw_up_plan(federation, checked, None)
                warnings += found
        except FktkeError as error:
            errors += str(error).splitlines()
    if errors:
        raise FktkeError("\n".join(dict.fromkeys(errors)))
    for warning in dict.fromkeys(warnings):
        progress(f"warning: {warning}")

    with ExitStack() as locks:
        for folder in [out, *plans]:
            locks.enter_context(run_folder.sole_use_of(folder))
        pending = {at: plan for at, plan in plans.items() if not run_folder.is_done(at, plan)}
        if len(pending) < len(plans):
            progress(f"{len(plans) - len(pending)} of {len(plans)} runs are done already")
        if pending:
            simulate(pending, out, progress)
        return {name: list(map(read_results, places)) for name, places in folders.items()}


def _folders(out: Path, name: str, seeds: Sequence[int]) -> list[Path]:
    first = out / quote(name, safe=":=")
    return [first, *(first / f"seed-{seed}" for seed in seeds[1:])]
