"""What faulty peers, the harm limit and privacy cost: `make experiments-trust`."""

from typing import get_args

from experiments.ablations import NO_PROMPTS
from experiments.harness.tables import Choices, Table, varying
from experiments.main_table import DATA
from fktke_flwr.settings import Fault

_FAULTS: dict[str, Choices] = {
    "none": {},
    **{f"`{fault}`": {"faulty_peers": 2, "fault": fault} for fault in get_args(Fault)},
}
_SCREENED_OR_NOT: dict[str, Choices] = {
    f"{name}{note}": {**DATA[name], "screening": not note}
    for name in ("Banking77", "TREC")
    for note in ("", ", unscreened")
}
_ALL_AND_OWN: dict[str, Choices] = {
    f"{name}{note}": {**DATA[name], "show": metric}
    for name in ("AG News", "TREC")
    for note, metric in (("", "accuracy_after"), (", own classes", "own_accuracy_after"))
}
_AUDITED: dict[str, Choices] = {
    f"{name}{note}": {**DATA[name], **choices}
    for name in ("Banking77", "TREC")
    for note, choices in (
        ("", {}),
        (", Dirichlet", {"partition": "dirichlet"}),
        (", ε = 4", {"epsilon": 4}),
    )
}
_ATTACKS: dict[str, Choices] = {
    "ordinary, AUC": {"show": "ordinary_auc"},
    "worst case, AUC": {"show": "worst_auc"},
    **{f"{attack}, %": {"show": attack} for attack in ("member", "added", "word")},
}
_TOLERANCES = varying("harm_tolerance", [0.02, 0.05, 0.1, 1])
_EPSILONS: dict[str, Choices] = varying("epsilon", [1, 2, 4, 8]) | {"off": {}}

TABLES = [
    Table("faults-by-kind", "`fault`", _FAULTS, _SCREENED_OR_NOT, NO_PROMPTS),
    Table("harm", "`harm_tolerance`", _TOLERANCES, _ALL_AND_OWN, NO_PROMPTS),
    Table("epsilon-by-data", "`epsilon`", _EPSILONS, DATA, NO_PROMPTS),
    Table("audit", "data", _AUDITED, _ATTACKS, {"audit": True}),
]
