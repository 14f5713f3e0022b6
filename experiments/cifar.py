"""QKT's tables, on CIFAR-10: `make experiments-cifar`."""

from experiments.harness.tables import Choices, Table, strategies

_COMMON: Choices = {
    "data": "cifar10",
    "train_rows": 8000,
    "test_rows": 1000,
    "public_share": 0.125,
    "queries": "single",
    "show": "average_accuracy_after",
}
_ROUNDS = {"fedavg": 10, "fedprox": 10, "moon": 10, "perada": 10}
_ONE_SHOT = ["local", "qkt", "qkt-light", "kd", "ensemble", "fedavg-once", "pfnm", "clue-style"]
_OTHERS = ["ridge", "pooled", "fedboost", "perada", "fedavg", "fedavg-finetune", "fedprox", "moon"]
_CASES: dict[str, Choices] = {
    f"{partition}, {queries}": {"partition": partition, "queries": queries}
    for queries in ("single", "multi")
    for partition in ("pathological", "dirichlet")
}
_METRICS: dict[str, Choices] = {
    "average accuracy": {},
    "query gain": {"show": "query_gain"},
    "forgetting": {"show": "forgetting"},
    "bytes": {"show": "bytes"},
}
_PARTS: dict[str, Choices] = {
    "QKT": {},
    "no teacher filter": {"qkt_filter": False},
    "no mask": {"qkt_mask": False},
    "no second phase": {"qkt_second_phase": False},
    "a mask with `qkt_lambda` 1": {"qkt_lambda": 1},
    "teachers chosen before the weights travel": {"strategy": "qkt-probe-first"},
}

TABLES = [
    Table("cifar", "strategy", strategies(_ONE_SHOT + _OTHERS, **_ROUNDS), _CASES, _COMMON),
    Table("cifar-ablations", "variant", _PARTS, _METRICS, {**_COMMON, "strategy": "qkt"}),
    Table(
        "cifar-50",
        "strategy",
        strategies(["local", "qkt", "qkt-light", "kd", "ensemble", "fedavg"], fedavg=50),
        {f"{share:.0%} take part": {"participation": share} for share in (0.1, 0.2)},
        {**_COMMON, "clients": 50},
    ),
]
