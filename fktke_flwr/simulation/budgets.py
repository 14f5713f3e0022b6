"""Where a simulated client's ledgers are, and whether they leave room for a run."""

from contextlib import suppress
from pathlib import Path

from fktke_flwr.data.examples import read_examples
from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.privacy.ledger import Ledger, release_inputs
from fktke_flwr.runs.plan import Plan, read_plan
from fktke_flwr.runs.run_folder import client_folder, moved_aside


def simulated_ledger(plan: Plan, name: str, run: Path) -> Ledger:
    """Return a ledger over all the runs that led to this one. The client may have missed some."""
    runs = [run, *filter(None, [plan.continue_from])]
    for folder in runs:  # The list grows meanwhile.
        before = moved_aside(folder)
        with suppress(FktkeError):
            before += filter(None, [read_plan(folder, Plan).continue_from])
        runs += [one for one in before if one not in runs]
    own, *inherited = (client_folder(folder, name) for folder in runs)
    return Ledger(own, inherited, plan.clients[name].max_epsilon)


def require_budgets(plan: Plan, run: Path) -> None:
    """Refuse a run that a client would refuse, before the others spend their budgets on it."""
    settings, refusals = plan.settings, []
    for name, spec in plan.clients.items():
        if spec.max_epsilon and settings.epsilon is not None:
            examples = read_examples(spec.data, spec.text_column, spec.label_column)
            inputs = release_inputs(plan.fingerprint, settings, examples)
            try:
                ledger = simulated_ledger(plan, name, run)
                ledger.require_room(inputs, settings.epsilon, settings.delta)
            except RefusalError as refusal:
                refusals.append(f"client {name}: {refusal}")
    if refusals:
        raise FktkeError("\n".join(refusals))
