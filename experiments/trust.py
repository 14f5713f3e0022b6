"""What faulty peers, the harm limit and privacy cost: `make experiments-trust`."""

from typing import get_args

from experiments.harness.tables import Choices, Table, varying
from experiments.main_table import DATA, NO_PROBES, NO_PROMPTS, NO_PUBLIC_SET, QUICKLY, SEEDS
from fktke_flwr.settings import Fault

_FIVE_LIARS: dict[str, Choices] = {
    "none": {},
    **{f"`{fault}`": {"faulty_peers": 5, "fault": fault} for fault in get_args(Fault)},
}
_INFLATION: dict[str, Choices] = {
    "honest peers, unscreened": {"screening": False},
    "honest peers": {},
    "two more that are `inflated`": {"faulty_peers": 2, "fault": "inflated"},
}
_UNEVEN: dict[str, Choices] = {"TREC, Dirichlet": {"data": "trec", "partition": "dirichlet"}}
_PUBLIC_OR_NOT: dict[str, Choices] = {"with a public set": {}, "without": NO_PUBLIC_SET}
_PRIVATE: dict[str, Choices] = {
    f"{name}, `epsilon` 4": {**choices, "epsilon": 4} for name, choices in _PUBLIC_OR_NOT.items()
}
_ALL_AND_OWN: dict[str, Choices] = {
    "all classes": {},
    "own classes": {"show": "own_accuracy_after"},
}
_EPSILONS: dict[str, Choices] = {
    **varying("epsilon", [1, 2, 4, 8]),
    "4, unscreened": {"epsilon": 4, "screening": False},
    "4, with prompts": {"epsilon": 4, "prompt_tokens": 4},
}
_AUDITED: dict[str, Choices] = {"Banking77": {}, "Banking77, no public set": NO_PUBLIC_SET}
_ATTACKS: dict[str, Choices] = {
    "ordinary, AUC": {"show": "ordinary_auc"},
    "worst case, AUC": {"show": "worst_auc"},
    **{f"{attack}, %": {"show": attack} for attack in ("member", "added", "word")},
}

TABLES = [
    Table("inflation", "peers", _INFLATION, DATA | _UNEVEN, QUICKLY, SEEDS),
    Table("faults", "`fault`", _FIVE_LIARS, _PUBLIC_OR_NOT | _PRIVATE, QUICKLY),
    Table(
        "harm",
        "`harm_tolerance`",
        varying("harm_tolerance", [0.02, 0.05, 0.1, 1]),
        _ALL_AND_OWN,
        {**DATA["TREC"], **NO_PROMPTS, **NO_PROBES},
    ),
    Table("epsilon", "`epsilon`", _EPSILONS, _PUBLIC_OR_NOT, QUICKLY, SEEDS),
    Table("audit", "data", _AUDITED, _ATTACKS, {"audit": True}),
]
