"""run.json: what a run is to do, worked out and checked before any model loads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from fktke_flwr.data.examples import Examples, Layout
from fktke_flwr.data.federation import ClientSpec, exchange_fingerprint
from fktke_flwr.data.labels import class_count_errors
from fktke_flwr.data.listing import find_table
from fktke_flwr.data.queries import draw_query
from fktke_flwr.errors import FktkeError, refuse
from fktke_flwr.evaluation.results import RESULTS_FILE
from fktke_flwr.files import digest, read_json, seed_from
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.runs.method import Method
from fktke_flwr.runs.options import ignored_keys
from fktke_flwr.runs.plugins import home_of, search_in, sources_of
from fktke_flwr.runs.preflight import check_federation
from fktke_flwr.runs.registry import METHODS, find_method
from fktke_flwr.settings import IMAGE_MODELS, Settings, SharedSettings, without_probes_unless_named
from strategies.messages import Exchange

PLAN_FILE = "run.json"

_VERSION = 4


_BESIDE_THE_WORK = (
    *("version", "sent_public_set", "comparison", "method_home"),
    *("test_digest", "seen_test_rows", "models_digest"),
)


class AnyPlan(BaseModel):
    """What the plans of a simulation and of a deployment share."""

    model_config = ConfigDict(frozen=True)

    version: int = _VERSION
    settings: SharedSettings
    labels: dict[str, str]
    public_size: int
    fingerprint: str
    probes: list[str] = []

    _before_probes = field_validator("settings", mode="before")(without_probes_unless_named)

    @property
    def faulty(self) -> list[str]:
        """The peers that were added to misbehave."""
        return []

    @property
    def method(self) -> Method:
        """The run's method, which this may import."""
        return find_method(self.settings.strategy)

    @property
    def is_screened(self) -> bool:
        """Whether the clients screen their peers, for all that the server knows."""
        return self.settings.strategy == "fktke"

    @property
    def exchange(self) -> Exchange:
        """What the server and every client have to agree on."""
        sizes = self.settings.rounds, self.public_size, len(self.labels)
        return Exchange(*sizes, self.fingerprint, len(self.probes), digest(self.probes))

    def work(self) -> dict[str, Any]:
        """Return what decides the results. A run resumes an unfinished one of equal work."""
        # These are the usual cures for a run that could not finish.
        cures = {"actors", "ray_address", "quorum", "round_timeout"}
        beside = dict.fromkeys(_BESIDE_THE_WORK, True)
        method = METHODS.get(self.settings.strategy)  # A stored plan imports no module.
        ignored = set(ignored_keys(method, dict(self.settings))) if method else set()
        parts: dict[str, Any] = {"settings": cures | ignored, "clients": {"__all__": ignored}}
        return self.model_dump(exclude=parts | beside)


class Plan(AnyPlan):
    """A simulation's plan."""

    settings: Settings
    public_table: Path | None
    test_table: Path | None
    continue_from: Path | None
    clients: dict[str, ClientSpec]
    private_digest: str
    test_digest: str = ""
    seen_test_rows: list[str] = []
    """The `copy_key` of each test row that is left out, as a client or the public set has it."""
    models_digest: str = ""
    """A digest of the models' files, and of the method's code.

    A plan before version 3 has none, so a comparison repeats its run.
    """
    comparison: Path | None = None
    """The folder of the comparison that the run is a part of."""
    method_home: Path | None = None
    """The folder in which Flower's processes find a method from outside."""

    @property
    def method(self) -> Method:
        """The run's method, which this may import."""
        search_in(self.method_home)
        return super().method

    @property
    def faulty(self) -> list[str]:
        """The peers that were added to misbehave."""
        return [name for name, spec in self.clients.items() if spec.fault]

    @property
    def is_screened(self) -> bool:
        """Whether any client screens its peers."""
        return super().is_screened and any(spec.screening for spec in self.clients.values())

    def scores_as(self, newer: "Plan") -> bool:
        """Tell whether the same work would score alike: same test rows, models and code."""
        is_same_test = self.test_digest == newer.test_digest
        is_same_model = self.models_digest == newer.models_digest
        return is_same_test and is_same_model and self.seen_test_rows == newer.seen_test_rows

    def read_public(self) -> Examples:
        """Read the public set, which may be empty."""
        if self.public_table is None:
            return Examples([])
        return _read_once(
            Layout.of(self.settings, labelled=False), self.public_table, self.fingerprint
        )


@lru_cache(maxsize=1)
def _read_once(layout: Layout, table: Path, fingerprint: str) -> Examples:
    """Every message needs the public set, and reading it would take longer than many a round."""
    return layout.read(table)


_Kind = TypeVar("_Kind", bound=AnyPlan)


def make_plan(
    federation: Path,
    given: Mapping[str, object],
    continue_from: Path | None = None,
    *,
    sending: bool = True,
) -> tuple[Plan, list[str]]:
    """Return the plan and the warnings, or raise with all that makes the run impossible."""
    checked, settings = check_federation(federation, given, sending=sending)
    refuse(checked.errors)
    labels = checked.labels
    if continue_from:
        labels = _continued_labels(labels, settings, continue_from)
    held = {name: examples.labels for name, examples in checked.clients.items()}
    kind, seed = settings.queries, settings.seed
    clients = {
        name: replace(spec, query=spec.query or draw_query(name, held, kind, seed))
        for name, spec in checked.specs.items()
    }
    plan = Plan(
        settings=settings,
        public_table=find_table(federation, "public"),
        test_table=find_table(federation, "test"),
        continue_from=continue_from,
        labels=labels,
        clients=clients | _faulty_specs(list(clients.values()), settings),
        public_size=len(checked.public),
        fingerprint=exchange_fingerprint(checked.public.texts, labels),
        probes=checked.probes,
        private_digest=digest_of_clients(
            [*checked.clients.values(), *filter(None, checked.unlabelled.values())]
        ),
        test_digest=digest_of_tests(checked.test, checked.own_tests.values()),
        seen_test_rows=sorted(checked.seen_test_rows),
        method_home=None if settings.strategy in METHODS else home_of(settings.strategy),
        models_digest=_digest_of_models(clients.values(), settings),
    )
    return plan, checked.warnings


def digest_of_clients(tables: Iterable[Examples]) -> str:
    """Return a plan's `private_digest`."""
    return digest([(one.texts, one.labels) for one in tables])


def digest_of_tests(common: Examples, own: Iterable[Examples]) -> str:
    """Return a plan's `test_digest`."""
    return digest(common.texts, common.labels, *((one.texts, one.labels) for one in own if one))


def read_plan(run_folder: Path, kind: type[_Kind]) -> _Kind:
    """Read the plan of the run in `run_folder`."""
    try:
        return kind.model_validate(read_json(run_folder / PLAN_FILE, _VERSION))
    except (FktkeError, ValueError) as error:
        raise FktkeError(f"{run_folder} holds no readable run: {error}") from error


def _continued_labels(
    labels: dict[str, str], settings: Settings, earlier_run: Path
) -> dict[str, str]:
    """Keep the earlier labels, in their order, since memories still speak of them."""
    if not find_method(settings.strategy).is_fktke:
        raise FktkeError(f"{settings.strategy} keeps no memory, so it cannot continue from a run")
    earlier = read_plan(earlier_run, Plan)
    if not (earlier_run / RESULTS_FILE).exists():
        raise FktkeError(f"{earlier_run} did not finish; run it again before continuing from it")
    for key in ("strategy", "encoder", "sent_confidence"):
        if (value := getattr(earlier.settings, key)) != getattr(settings, key):
            raise FktkeError(
                f"{earlier_run} ran with {key.removeprefix('sent_')}={value}; keep that, or its"
                " confidences cannot be weighed against the new ones"
            )
    refuse(class_count_errors(earlier.labels | labels))
    return earlier.labels | labels


def _digest_of_models(specs: Iterable[ClientSpec], settings: Settings) -> str:
    method = find_method(settings.strategy)
    encoders = [settings.encoder] if method.is_fktke else []
    sources = sorted({*encoders, *(spec.model for spec in specs)} - set(IMAGE_MODELS))
    code = [] if settings.strategy in METHODS else sources_of(settings.strategy)
    return digest(
        [find_checkpoint(source).version for source in sources], method.code_version, *code
    )


def _faulty_specs(honest: Sequence[ClientSpec], settings: Settings) -> dict[str, ClientSpec]:
    """Give each a copy of some client's examples: its own client's, or for colluders the same."""
    order = np.random.default_rng(seed_from("faulty", settings.seed)).permutation(len(honest))
    step = 0 if settings.fault.startswith("colluding") else 1
    return {
        name: replace(honest[order[step * at % len(honest)]], name=name, fault=settings.fault)
        for at, name in enumerate(settings.faulty_names)
    }
