"""What each part of FKT-KE is worth: `make experiments-ablations`."""

from experiments.harness.tables import Choices, Table, varying
from experiments.main_table import DESKS, PRIVATE, THREE_SCORED

_LEFT_OUT: dict[str, Choices] = {
    "nothing": {},
    "the labels' names": {"coded_labels": True},
    "learning how centres vary": {"without": "refining"},
    "the bound on a source's weight": {"without": "bound"},
    "evening out the spread": {"without": "whitening"},
    "the benefit of the doubt": {"without": "doubt"},
    "the catch-all": {"without": "catch-all"},
    "several centres for a class": {"probe_centres": 1},
    "the regression on public texts": {"without": "regression"},
    "the offsets of rare classes": {"without": "offsets"},
}
_CASES: dict[str, Choices] = {
    "desks, ε = 4": {**DESKS, "epsilon": 4},
    "their F1 of `other`": {**DESKS, "epsilon": 4, "show": "other_f1"},
    "Banking77, ε = 4": {**PRIVATE, **THREE_SCORED},
    "TREC, public set": {"data": "trec", **THREE_SCORED},
}

TABLES = [
    Table("parts", "left out", _LEFT_OUT, _CASES),
    Table(
        "prompts",
        "`prompt_tokens`",
        varying("prompt_tokens", [0, 1, 4]),
        {"accuracy": {}, "edit success": {"show": "edit_success"}},
        {**DESKS, "epsilon": 4},
    ),
]
