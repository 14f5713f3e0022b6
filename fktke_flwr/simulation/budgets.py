"""Where a simulated client's ledgers are, and whether they leave room for a run."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fktke_flwr.data.client_tables import ClientTables
from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.privacy.accounting import guarantee_of
from fktke_flwr.privacy.ledger import Ledger, release_inputs
from fktke_flwr.runs.plan import PLAN_FILE, Plan, read_plan
from fktke_flwr.runs.run_folder import client_folder, moved_aside


def simulated_ledger(plan: Plan, name: str, run: Path) -> Ledger:
    """Return a ledger over all the runs that led to this one. The client may have missed some."""
    ceiling = plan.clients[name].max_epsilon
    runs = [run, *filter(None, [plan.continue_from]), *_runs_beside(plan, run, bool(ceiling))]
    for folder in runs:  # The list grows meanwhile.
        before = moved_aside(folder)
        if folder != run:  # Its plan is at hand, and slow to read if there are many clients.
            with suppress(FktkeError):
                before += filter(None, [read_plan(folder, Plan).continue_from])
        runs += [one for one in before if one not in runs]
    own, *inherited = (client_folder(folder, name) for folder in runs)
    return Ledger(own, inherited, ceiling)


def require_budgets(plans: Mapping[Path, Plan]) -> None:
    """Refuse runs that a client would refuse, before the others spend their budgets on them."""
    planned: dict[str, dict[str, float]] = defaultdict(dict)
    refusals = []
    for run, plan in plans.items():
        asked = guarantee_of(plan.settings)
        for name, spec in plan.clients.items():
            if not (spec.max_epsilon and asked):
                continue
            examples = ClientTables.read(spec, public=[]).examples
            probes = spec.centres_sent(plan.settings) > 0
            inputs = release_inputs(plan.fingerprint, plan.settings, examples, with_probes=probes)
            ledger = simulated_ledger(plan, name, run)
            if inputs not in {*planned[name], *(one.inputs for one in ledger.releases)}:
                try:
                    ledger.require_room(asked, planned[name].values())
                except RefusalError as refusal:
                    refusals.append(f"client {name}: {refusal}")
                planned[name][inputs] = asked.precision
    if refusals:
        raise FktkeError("\n".join(refusals))


def _runs_beside(plan: Plan, run: Path, has_ceiling: bool) -> list[Path]:
    """Return a comparison's other seeds of this entry, or for a client with a ceiling all its runs.

    Entries are alternatives, so one does not count against another unless the client sets a limit.
    """
    if plan.comparison is None:
        return []
    own = plan.comparison / run.relative_to(plan.comparison).parts[0]
    entries = sorted(plan.comparison.glob("*")) if has_ceiling else [own]
    runs = [one for entry in entries for one in (entry, *sorted(entry.glob("seed-*")))]
    return [one for one in runs if one != run and (one / PLAN_FILE).exists()]
