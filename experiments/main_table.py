"""The methods side by side: `make experiments-main`."""

from experiments.harness.tables import Choices, Table, strategies
from fktke_flwr.runs.registry import METHODS

ROUNDS = {"fedavg": 20, "fedprox": 20, "moon": 20, "perada": 10}
SEEDS = range(3)
DATA: dict[str, Choices] = {
    "Banking77": {"data": "banking77"},
    "CLINC150": {"data": "clinc150"},
    "TREC": {"data": "trec"},
    "AG News": {"data": "ag_news", "train_rows": 4000, "test_rows": 1500},
}
THREE_SCORED: Choices = {"scored_clients": 3}
"""Scoring is most of a run's time, and every method is scored on the same clients."""
NO_PUBLIC_SET: Choices = {"public_rows": 0}
NO_PROMPTS: Choices = {"prompt_tokens": 0}
"""The memory's label is the answer. The table `prompts` shows what that changes."""
QUICKLY: Choices = {**THREE_SCORED, **NO_PROMPTS}
NO_PROBES: Choices = {"probe_centres": 0, "test_rows": 1000}

_HEADLINE: dict[str, Choices] = {
    **strategies(["local", "label-names"]),
    "`fktke`, no public set": NO_PUBLIC_SET,
    **strategies(["fktke", "ridge", "fedpft", "fedavg", "pooled"], **ROUNDS),
}
_SIDE_BY_SIDE: dict[str, Choices] = {
    "with a public set": {},
    "without": NO_PUBLIC_SET,
    **{metric: {"show": metric} for metric in ("bytes", "rounds")},
    "time": {"show": "seconds"},
    "what leaves a client": {"show": "sends"},
}
_EVERY_METHOD = strategies(METHODS, **ROUNDS)
_OTHER_CASES: dict[str, Choices] = {
    "TREC": DATA["TREC"],
    **{
        f"{name}, Dirichlet": {**DATA[name], "partition": "dirichlet"}
        for name in ("TREC", "Banking77")
    },
}
_SMALL: dict[str, Choices] = {
    **strategies(["local"]),
    "`fktke`": NO_PROMPTS,
    **strategies(["qkt-light", "ridge", "fedpft", "pooled"]),
}

TABLES = [
    Table(
        "headline",
        "strategy",
        _HEADLINE,
        DATA | {"Banking77, bytes": {"show": "bytes"}},
        THREE_SCORED,
        SEEDS,
    ),
    Table("every-method", "strategy", _EVERY_METHOD, _SIDE_BY_SIDE, THREE_SCORED, SEEDS),
    Table("other-cases", "strategy", _EVERY_METHOD, _OTHER_CASES, THREE_SCORED),
    Table(
        "small",
        "strategy",
        _SMALL,
        dict(list(DATA.items())[:3]),
        {"train_rows": 715, "clients": 4},
        SEEDS,
    ),
]
