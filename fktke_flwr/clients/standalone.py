"""The context of a client in somebody else's Flower app, which has no plan and no site."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import joblib

from fktke_flwr import limits
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.releasing import adopt_older_releases, space_of
from fktke_flwr.data.checks import CheckResult
from fktke_flwr.data.client_tables import ClientTables
from fktke_flwr.data.columns import as_text
from fktke_flwr.data.examples import Examples, Layout
from fktke_flwr.data.federation import ClientSpec, client_spec
from fktke_flwr.data.frames import Table, examples_of
from fktke_flwr.data.labels import canonical, class_count_errors
from fktke_flwr.errors import FktkeError, name_some, refuse
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.checks.language import language_errors
from fktke_flwr.models.checks.verdicts import Role, require_working
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.vocabulary import probe_texts
from fktke_flwr.privacy.accounting import guarantee_of
from fktke_flwr.privacy.ledger import Ledger
from fktke_flwr.settings import (
    DEFAULT_MODEL,
    DEPLOYED_EPSILON,
    ClientSettings,
    Settings,
    default_models,
    parse,
)

Labels = Iterable[object] | Mapping[str, str]
"""The federation's labels in order, or each with its description."""

_LOG = logging.getLogger("flwr")
_OF_A_SIMULATION = {
    "actors",
    "ray_address",
    "queries",
    "participation",
    "faulty_peers",
    "fault",
    "score_every",
    "scored_clients",
}


class _OwnSettings(ClientSettings):
    share_scores: bool = False


def probes_for(labels: Labels = (), encoder: str = DEFAULT_MODEL) -> list[str]:
    """Return the probes in the order of a broadcast's claims. They are the same for any labels."""
    return probe_texts(find_checkpoint(encoder))


def standalone_context(
    examples: Table,
    labels: Labels,
    folder: Path,
    public: Table | Iterable[str] | None,
    test: Table | None,
    given: Mapping[str, object],
) -> ClientContext:
    """Check what a run checks before it starts, and return the context."""
    own_keys = ClientSettings.model_fields.keys() - {"data", "test", "predictions"} | {
        "share_scores"
    }
    run_keys = Settings.model_fields.keys() - _OF_A_SIMULATION
    if unknown := sorted(given.keys() - own_keys - run_keys):
        raise FktkeError(f"a client has no setting {name_some(unknown)}; see docs/settings.md")
    models = default_models(given.get("language"), "backbone", "encoder")
    defaults = {"epsilon": DEPLOYED_EPSILON, **models}
    settings = parse(Settings, defaults | {key: given[key] for key in given.keys() & run_keys})
    own = parse(_OwnSettings, {key: given[key] for key in given.keys() - run_keys})
    spec, layout = client_spec(folder.name, None, own, Path.cwd(), settings), Layout.of(settings)
    checked = CheckResult(specs={spec.name: spec}, labels=_described(labels))
    checked.tables[spec.name] = tables = _tables(examples, spec, settings, checked.labels)
    if public is not None:
        unlabelled = replace(layout, label_column=None)
        checked.public = examples_of(public, unlabelled, "public", limits.PUBLIC_TEXTS)
    if test is not None:
        checked.test = examples_of(test, layout, "test").renamed(spec.labels)
    if errors := _errors(checked, settings, is_english=given.get("language") == "english"):
        raise FktkeError("\n".join(errors))
    threads = int(os.environ.get("OMP_NUM_THREADS") or joblib.cpu_count())  # Ray sets an actor's.
    context = ClientContext(
        spec=spec,
        settings=settings,
        labels=checked.labels,
        read_public=lambda: checked.public,
        test_table=None,
        folder=folder,
        earlier_folder=None,
        ledger=Ledger(folder, ceiling=spec.max_epsilon, agreed=guarantee_of(settings)),
        hardware=Hardware.for_training(settings.precision, threads),
        progress=lambda line: _LOG.info("%s: %s", spec.name, line),
        given_tables=tables,
        given_test=checked.test,
        shares_scores=own.share_scores,
    )
    adopt_older_releases(context, {context.exchange.fingerprint: space_of(context)})
    return context


def _tables(
    examples: Table, spec: ClientSpec, settings: Settings, labels: Mapping[str, str]
) -> ClientTables:
    """Flower sends an error to the server, so under `epsilon` no single row may cause one."""

    def leave_out(faults: list[str]) -> None:
        for fault in faults:
            _LOG.warning("%s: left out: %s", spec.name, fault)

    is_private = settings.epsilon is not None
    layout = replace(Layout.of(settings), person_column=spec.person_column, row_by_row=is_private)
    private = examples_of(
        examples, layout, "the examples", on_faults=leave_out if is_private else refuse
    )
    tables = ClientTables(spec, private.renamed(spec.spellings), Examples([]))
    if is_private and (strays := sorted({*tables.examples.labels} - {*labels})):
        leave_out([f"the labels lack {name_some(strays)}"])
        return tables.within(labels)
    return tables


def _described(labels: Labels) -> dict[str, str]:
    if isinstance(labels, str | set | frozenset):
        raise FktkeError("give the labels as a list, in the same order at every client")
    described = labels if isinstance(labels, Mapping) else dict.fromkeys(labels, "")
    return {canonical(as_text(label)): text for label, text in described.items()}


def _errors(checked: CheckResult, settings: Settings, *, is_english: bool) -> list[str]:
    [spec], [tables] = checked.specs.values(), checked.tables.values()
    errors = class_count_errors(checked.labels)
    if settings.strategy not in ("fktke", "fktke-paper"):
        errors.append(f"the client runs fktke or fktke-paper, and not {settings.strategy}")
    if not (settings.has_probes or checked.public):
        errors.append("without probes the client needs public texts")
    if strays := sorted(
        {*tables.examples.labels, *checked.test.labels, *spec.query} - {*checked.labels}
    ):
        errors.append(f"the labels lack {name_some(strays)}")
    if errors:
        return errors
    require_working(find_checkpoint(settings.encoder), Role(is_encoder=True))
    require_working(
        find_checkpoint(spec.model),
        Role(brought=spec.brought, prompt_tokens=settings.prompt_tokens),
    )
    return (
        []
        if is_english
        else language_errors(checked, settings.encoder, "set language=multilingual")
    )
