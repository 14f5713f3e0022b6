"""Each client's scores.json, the run's results.json, and the table that shows them."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

from rich import box
from rich.table import Table
from rich.text import Text

from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.details import ClientDetails
from fktke_flwr.evaluation.metrics import Scores, mean
from fktke_flwr.files import read_json, write_json
from fktke_flwr.method.screening.standings import Standing
from fktke_flwr.settings import SharedSettings

RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"

_SCORES_FILE = "scores.json"
_TRAINING_FILE = "training.json"
_VERSION = 1
_PACKAGES = ("fktke-flwr", "torch", "transformers", "flwr")
_COLUMNS = {
    "accuracy_before": "all\nclasses\nbefore",
    "accuracy_without_peers": "with no\npeers",
    "accuracy_after": "after",
    "own_accuracy_before": "own\nclasses\nbefore",
    "own_accuracy_after": "after",
    "edit_success": "edit\nsuccess",
}


class Results(TypedDict):
    """The content of results.json."""

    version: int
    strategy: str
    settings: dict[str, Any]
    summary: Scores
    clients: dict[str, Scores]
    left_out: dict[str, list[str]]
    peers: dict[str, Standing]
    sends: str
    versions: dict[str, str]
    by_round: dict[str, dict[str, Scores]]


class Epoch(NamedTuple):
    """How a student stood after one epoch of distillation."""

    phase: int
    epoch: int
    validation_loss: float
    average_accuracy: float | None
    kept: bool
    """Whether the phase ended with this epoch's weights."""


def write_training(client_folder: Path, teachers: Sequence[str], epochs: Sequence[Epoch]) -> None:
    """Keep in a client's folder whom it learnt from, and how that went."""
    content = {"teachers": teachers, "epochs": [epoch._asdict() for epoch in epochs]}
    write_json(client_folder / _TRAINING_FILE, {"version": _VERSION, **content})


def read_teachers(client_folder: Path) -> list[str] | None:
    """Return whose models a client distilled, if its method distils any."""
    path = client_folder / _TRAINING_FILE
    return list(read_json(path, _VERSION)["teachers"]) if path.exists() else None


def write_scores(client_folder: Path, scores: Scores, details: ClientDetails) -> None:
    """Keep a client's scores in its own folder."""
    content = {"scores": scores, "details": details.model_dump()}
    write_json(client_folder / _SCORES_FILE, {"version": _VERSION, **content})


def read_scores(client_folder: Path) -> Scores:
    """Read the scores that `write_scores` wrote."""
    return dict(read_json(client_folder / _SCORES_FILE, _VERSION)["scores"])


def read_client_details(client_folder: Path) -> ClientDetails:
    """Read the details that `write_scores` wrote."""
    return ClientDetails(**read_json(client_folder / _SCORES_FILE, _VERSION)["details"])


def write_results(
    run_folder: Path,
    settings: SharedSettings,
    clients: Mapping[str, Scores],
    left_out: Mapping[str, list[str]],
    peers: Mapping[str, Standing],
    *,
    sends: str = "",
    by_round: Mapping[str, dict[str, Scores]] | None = None,
) -> Results:
    """Write results.json, whose presence marks a finished run."""
    summary = {
        key: mean(one[key] for one in clients.values()) for key in next(iter(clients.values()))
    }
    if "epsilon_spent" in summary:  # The federation's guarantee is that of its worst client.
        spent = [
            epsilon for one in clients.values() if (epsilon := one["epsilon_spent"]) is not None
        ]
        summary["epsilon_spent"] = max(spent) if len(spent) == len(clients) else None
    results = Results(
        version=_VERSION,
        strategy=settings.strategy,
        settings=settings.model_dump(),
        summary=summary,
        clients=dict(clients),
        left_out=dict(left_out),
        peers=dict(peers),
        sends=sends,
        versions={name: version(name) for name in _PACKAGES},
        by_round=dict(by_round or {}),
    )
    write_json(run_folder / RESULTS_FILE, results)
    return results


def read_results(run_folder: Path) -> Results:
    """Read what `write_results` wrote."""
    path = run_folder / RESULTS_FILE
    stored = {
        "left_out": {},
        "peers": {},
        "sends": "",
        "versions": {},
        "by_round": {},
        **read_json(path, _VERSION),
    }
    if missing := sorted(Results.__required_keys__ - set(stored)):
        raise FktkeError(f"{path} is damaged: the file has no {missing[0]!r}")
    return cast(Results, stored)


def every_round(results: Results) -> dict[int, dict[str, Scores]]:
    """Return the clients' scores after each round that was scored, the last one included."""
    interim = {int(number): clients for number, clients in results["by_round"].items()}
    return interim | {round(results["summary"]["rounds"] or 0): results["clients"]}


def results_table(results: Results) -> Table:
    """Return each client's accuracy before and after, and their mean."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("client", overflow="fold")
    for heading in [*_COLUMNS.values(), "kB up\n+ down"]:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, scores in results["clients"].items():
        table.add_row(Text(name), *_cells(scores))
    table.add_row("mean", *_cells(results["summary"]), style="bold")
    doubted = [(name, one) for name, one in results["peers"].items() if one["reason"]]
    lines = [f"{name} is {one['standing']}: {one['reason']}." for name, one in doubted]
    summary = results["summary"]
    if (by_names := summary.get("accuracy_label_names")) is not None:
        lines.insert(0, f"The labels' names alone give an accuracy of {by_names:.1%}.")
    if (after := summary.get("macro_f1_after")) is not None:
        lines.insert(0, f"Macro-F1 went from {summary['macro_f1_before']:.1%} to {after:.1%}.")
    table.caption, table.caption_justify = Text("\n".join(lines)), "left"
    return table


def whereabouts(run_folder: Path) -> str:
    """Return a sentence that says where a finished run has left its figures and classifiers."""
    figures, classifiers = run_folder / RESULTS_FILE, run_folder / "clients"
    return f"The figures are in {figures}, and the classifiers in {classifiers}."


def _cells(scores: Scores) -> list[str]:
    shares = ["-" if scores.get(key) is None else f"{scores[key]:.1%}" for key in _COLUMNS]
    traffic = sum(scores[key] or 0 for key in ("bytes_up", "bytes_down"))
    return [*shares, f"{traffic / 1000:.1f}"]
