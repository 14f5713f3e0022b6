"""What each part of FKT-KE is worth: `make experiments-ablations`."""

from itertools import accumulate
from operator import or_

from experiments.harness.tables import Choices, Table, varying
from experiments.main_table import NO_PROBES, NO_PROMPTS

_PAPER: Choices = {"strategy": "fktke-paper"}
_BARE: Choices = {
    "strategy": "fktke",
    "confidence": "softmax",
    "anchors": False,
    "screening": False,
    "harm_tolerance": 1,
}
_STEPS: dict[str, Choices] = {
    "the paper": _PAPER,
    "+ guard and pool all claims, and edit only to change an answer": _BARE,
    "+ own examples as anchors": {"anchors": True},
    "+ familiarity as confidence": {"confidence": "familiarity"},
    "+ class share": {"confidence": "full"},
    "+ screening and the harm limit": {"screening": True, "harm_tolerance": 0.1},
}
_OWN: Choices = {"show": "own_accuracy_after"}

TABLES = [
    Table(
        "steps",
        "step",
        dict(zip(_STEPS, accumulate(_STEPS.values(), or_), strict=True)),
        {
            "Banking77": {},
            "Banking77, own classes": _OWN,
            "TREC": {"data": "trec"},
            "TREC, own classes": {"data": "trec", **_OWN},
        },
        {**NO_PROMPTS, **NO_PROBES},
    ),
    Table(
        "prompts",
        "`prompt_tokens`",
        {"0: the memory alone": NO_PROMPTS, **varying("prompt_tokens", [1, 2, 4, 8])},
        {"accuracy": {}, "own classes": _OWN, "edit success": {"show": "edit_success"}},
        NO_PROBES,
    ),
]
