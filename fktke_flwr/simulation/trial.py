"""Try a federation on one organisation's own table, before anybody shares anything.

Partners *unlike you* each get some of the classes, with all their rows, so that a class is as large
as it is in the whole table. Partners *like you* have the same classes: two share the table.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.labels import class_count_errors, label_lines, look_alike_errors
from fktke_flwr.data.partitions import deal_iid, hold_out
from fktke_flwr.errors import FktkeError, Progress, name_some, refuse
from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.evaluation.report.page import require_no_foreign_report, write_page
from fktke_flwr.evaluation.trial import TRIAL_FILE, Answers, Outcome, Trial
from fktke_flwr.files import digest, private_folder, write_atomically, write_json, written_once
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.predictors.client import ClientPredictor
from fktke_flwr.runs.options import resolve_settings
from fktke_flwr.settings import DEPLOYED_EPSILON
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import simulate_in_process
from fktke_flwr.simulation.launcher import report
from fktke_flwr.texts.copies import copy_key

_TEST_SHARE, _MOST_TEST_ROWS = 0.2, 1500
_FEWEST_ROWS = 50
_LOOSER_EPSILON = 8.0
_BASELINES = {"alone": "local", "label_names": "label-names", "pooled": "pooled"}


def run_trial(
    table: Examples,
    public: Examples,
    labels: Mapping[str, str],
    partners: int,
    out: Path,
    settings: Mapping[str, object],
    progress: Progress,
) -> Trial:
    """Cut the table into pretend partners, run each way to work, and write trial.json to `out`."""
    labels = labels or dict.fromkeys(sorted(set(table.labels)), "")
    _check(table, labels, settings)
    require_no_foreign_report(out)
    resolved, out = resolve_settings(settings), private_folder(out.resolve())
    epsilon, rng = resolved.epsilon or DEPLOYED_EPSILON, np.random.default_rng(resolved.seed)
    share = min(_TEST_SHARE, _MOST_TEST_ROWS / len(table))
    train, test = map(
        table.take, hold_out(list(map(copy_key, table.texts)), table.labels, share, rng)
    )
    if not (test := test.without(set(map(copy_key, public.texts)))):
        raise FktkeError(
            "the trial cannot tell: the classes have too few rows to leave any to test on"
        )
    # A prompt delivers the label that the memory has named, so it changes no figure here.
    common = {"prompt_tokens": 0} | {key: one for key, one in settings.items() if key != "epsilon"}
    epsilons = {"federated_private": epsilon, "epsilon-8": _LOOSER_EPSILON, "federated": None}
    outcomes, cuts = [], _cuts(train, partners, rng)
    summaries: dict[str, Scores] = {}
    for kind, tables in cuts.items():
        entries = {way: common | {"epsilon": one or "off"} for way, one in epsilons.items()}
        if not summaries:
            plain = {key: one for key, one in settings.items() if key != "epsilon"}
            entries |= {way: plain | {"strategy": name} for way, name in _BASELINES.items()}
        federation = _federation(tables, public, test, labels, out)
        runs = out / ("runs-alike" if summaries else "runs")
        results, failure = compare(
            federation, runs, entries, [resolved.seed], progress, simulate_in_process
        )
        if failure:
            raise failure
        summaries = summaries or {way: found[0]["summary"] for way, found in results.items()}
        outcomes += [
            _outcome(kind, one, runs / way, test, tables, list(labels))
            for way, one in epsilons.items()
        ]
    report(out / "runs")
    del summaries["epsilon-8"]
    trial = Trial.model_validate(
        {
            **{way: summary["accuracy_after"] for way, summary in summaries.items()},
            "without_peers": outcomes[0].all_classes.without_peers,
            "macro_f1": {way: summary["macro_f1_after"] for way, summary in summaries.items()}
            | {"without_peers": outcomes[0].macro_f1.without_peers},
            "outcomes": outcomes,
            "epsilon": epsilon,
            "partners": len(next(iter(cuts.values()))),
            "classes": len(labels),
            "public_size": len(public),
            "test_size": len(test),
        }
    )
    write_json(out / TRIAL_FILE, trial.model_dump())
    write_page(out, "trial.html", title=out.name, trial=trial)
    return trial


def _check(table: Examples, labels: Mapping[str, str], settings: Mapping[str, object]) -> None:
    if "strategy" in settings:
        raise FktkeError("a trial chooses its own strategies; `fktke compare` runs any")
    if table.images or len(table) < _FEWEST_ROWS:
        raise FktkeError(f"a trial needs a table of {_FEWEST_ROWS} texts or more")
    if strays := sorted({*table.labels} - {*labels}):
        raise FktkeError(f"the file of labels does not list {name_some(strays)}")
    refuse(class_count_errors(table.labels) + look_alike_errors(labels))


def _cuts(
    train: Examples, partners: int, rng: np.random.Generator
) -> dict[str, dict[str, Examples]]:
    """Return each kind of partners' tables. With under four classes, nobody can be unlike."""
    classes, parts = rng.permutation(sorted(set(train.labels))).tolist(), {}
    if (count := min(partners, len(classes) // 2)) > 1:
        holder = {label: at % count for at, label in enumerate(classes)}
        parts["unlike you"] = [
            [row for row, label in enumerate(train.labels) if holder[label] == at]
            for at in range(count)
        ]
    parts["like you"] = deal_iid(train.labels, 2, rng)
    return {
        kind: {f"partner-{at:02}": train.take(rows) for at, rows in enumerate(cut)}
        for kind, cut in parts.items()
    }


def _federation(
    tables: dict[str, Examples],
    public: Examples,
    test: Examples,
    labels: Mapping[str, str],
    out: Path,
) -> Path:
    """Return the federation's folder, which is named by its content so that a trial can resume."""

    def write(folder: Path) -> None:
        write_federation(folder, public, tables, test, list(labels))
        write_atomically(folder / "labels.txt", label_lines(labels))

    content = digest([(one.texts, one.labels) for one in (*tables.values(), public, test)], labels)
    return written_once(out / f"federation-{content[:8]}", write)


def _outcome(
    kind: str,
    epsilon: float | None,
    run: Path,
    test: Examples,
    tables: Mapping[str, Examples],
    labels: list[str],
) -> Outcome:
    index_of, partners = {one: at for at, one in enumerate(labels)}, []
    hardware = Hardware.for_predicting("auto", "auto")
    for name, own in tables.items():
        client = ClientPredictor(
            run / "clients" / name,
            hardware,
            cache=True,
            prompts=False,
            watch=False,
            shared_labels=True,
        )
        said = (
            client.predict_without_peers(test.texts),
            [one.label for one in client.explain(test.texts)],
        )
        alone, federated = (np.array([index_of[label] for label in one]) for one in said)
        partners.append(Answers(alone, federated, np.isin(test.labels, own.labels)))
    return Outcome.of(kind, epsilon, np.array([index_of[label] for label in test.labels]), partners)
