"""What faulty peers and privacy cost: `make experiments-trust`."""

from typing import get_args

from experiments.harness.tables import Choices, Table, varying
from experiments.main_table import LARGE, NO_PUBLIC_SET, PRIVATE, THREE_SCORED
from fktke_flwr.settings import Fault

_FIVE_LIARS: dict[str, Choices] = {
    "none": {},
    **{f"`{fault}`": {"faulty_peers": 5, "fault": fault} for fault in get_args(Fault)},
}
_PUBLIC_OR_NOT: dict[str, Choices] = {
    "Banking77 with a public set": {},
    "CLINC150 with none": {**LARGE["CLINC150"], **NO_PUBLIC_SET},
}
_ATTACKS: dict[str, Choices] = {
    "ordinary, AUC": {"show": "ordinary_auc"},
    "worst case, AUC": {"show": "worst_auc"},
    **{f"{attack}, %": {"show": attack} for attack in ("member", "added", "word")},
}

TABLES = [
    Table(
        "faults",
        "`fault`",
        _FIVE_LIARS,
        {"with no ε": NO_PUBLIC_SET, "at ε = 4": PRIVATE},
        {"scored_clients": 2, "test_rows": 1500},
    ),
    Table("epsilon", "ε", varying("epsilon", [1, 4]), _PUBLIC_OR_NOT, THREE_SCORED),
    Table(
        "audit",
        "Banking77",
        {"with a public set": {}, "with none": NO_PUBLIC_SET},
        _ATTACKS,
        {"measure": "audit", "scored_clients": 5},
    ),
]
