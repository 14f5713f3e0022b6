"""What a site gets, and the methods side by side: `make experiments-main`."""

from experiments.harness.tables import Choices, Table, strategies
from fktke_flwr.runs.registry import METHODS

ROUNDS = {"fedavg": 20, "fedprox": 20, "moon": 20, "perada": 10}
SEEDS = range(3)
LARGE: dict[str, Choices] = {
    "Banking77": {"data": "banking77"},
    "CLINC150": {"data": "clinc150"},
    "TREC": {"data": "trec"},
    "AG News": {"data": "ag_news", "train_rows": 4000, "test_rows": 1500},
}
THREE_SCORED: Choices = {"scored_clients": 3}
"""Scoring is most of a run's time, and every method is scored on the same clients."""
NO_PUBLIC_SET: Choices = {"public_rows": 0}
PRIVATE: Choices = {"epsilon": 4, **NO_PUBLIC_SET}
DESKS: Choices = {"data": "desks", **NO_PUBLIC_SET}
SMALL: dict[str, Choices] = {
    name: {**LARGE[name], "clients": 4, "train_rows": 1715, **NO_PUBLIC_SET}
    for name in ("Banking77", "CLINC150", "TREC")
}

_WAYS: dict[str, Choices] = {
    "with no peers": {"epsilon": 4, "show": "accuracy_without_peers"},
    "**federated, at ε = 4**": {"epsilon": 4},
    "federated, with no ε": {},
    "all tables pooled": {"strategy": "pooled"},
}
_RIVALS: dict[str, Choices] = {
    "`fktke`": {},
    "noisy class means": {"measure": "noisy means"},
    "a trusted holder": {"holder": True},
}
_PRIVATE_CASES: dict[str, Choices] = {
    f"{name}, ε = {epsilon}": {**case, "epsilon": epsilon}
    for name, case in {"desks": DESKS, "Banking77": {**NO_PUBLIC_SET, **THREE_SCORED}}.items()
    for epsilon in (1, 4)
}
_MORE_TO_LEARN_FROM: dict[str, Choices] = {
    "nothing": {},
    "three public examples for each label": {"label_examples": 3},
    "2,000 unlabelled texts": {"unlabelled_rows": 2000},
}
_ON_LARGE_TABLES: dict[str, Choices] = {
    **strategies(["local"]),
    "`fktke`, no public set": NO_PUBLIC_SET,
    **strategies(["fktke", "ridge", "fedavg", "pooled"], **ROUNDS),
}
_SIDE_BY_SIDE: dict[str, Choices] = {
    "accuracy": {},
    **{metric: {"show": metric} for metric in ("bytes", "rounds")},
}

TABLES = [
    Table("headline", "a site's accuracy in %", _WAYS, {"desks": DESKS} | SMALL, seeds=SEEDS),
    Table("rivals", "method", _RIVALS, _PRIVATE_CASES, seeds=SEEDS),
    Table("small-partners", "a site also has", _MORE_TO_LEARN_FROM, SMALL, PRIVATE, SEEDS),
    Table("large", "strategy", _ON_LARGE_TABLES, LARGE, THREE_SCORED),
    Table("every-method", "strategy", strategies(METHODS, **ROUNDS), _SIDE_BY_SIDE, THREE_SCORED),
]
