"""Every method on every text data set: `make experiments-main`."""

from experiments.harness.tables import Choices, Table, strategies
from fktke_flwr.runs.registry import METHODS

ROUNDS = {"fedavg": 20, "fedprox": 20, "moon": 20, "perada": 10}
DATA: dict[str, Choices] = {
    "Banking77": {"data": "banking77"},
    "CLINC150": {"data": "clinc150"},
    "TREC": {"data": "trec"},
    "AG News": {"data": "ag_news", "train_rows": 4000},
}

_HEADLINE = strategies(["local", "fktke", "ridge", "fedavg", "pooled"], **ROUNDS)
_EVERY = strategies(METHODS, **ROUNDS)
_BYTES = {"Banking77, bytes": {"show": "bytes"}}
_DIRICHLET = {"partition": "dirichlet"}
_COSTS = {
    "own classes": {"show": "own_accuracy_after"},
    "forgetting": {"show": "forgetting"},
    "calibration error": {"show": "calibration_error"},
    "bytes": {"show": "bytes"},
    "rounds": {"show": "rounds"},
}
_LITTLE_TO_GAIN: dict[str, Choices] = {
    "Banking77, IID": {"partition": "iid"},
    "SST-2, IID": {"data": "sst2", "partition": "iid", "train_rows": 4000},
}

TABLES = [
    Table("headline", "strategy", _HEADLINE, DATA | _BYTES, seeds=range(3)),
    Table("headline-dirichlet", "strategy", _HEADLINE, DATA | _BYTES, _DIRICHLET, seeds=range(3)),
    Table("pathological", "strategy", _EVERY, DATA),
    Table("dirichlet", "strategy", _EVERY, DATA, _DIRICHLET),
    Table("little-to-gain", "strategy", _EVERY, _LITTLE_TO_GAIN),
    Table("costs", "strategy", _EVERY, _COSTS),
]
