"""How the result depends on the federation: `make experiments-sweeps`."""

from experiments.ablations import NO_PROMPTS
from experiments.harness.tables import Choices, Table, strategies, varying
from experiments.main_table import ROUNDS
from fktke_flwr.settings import DEFAULT_MODEL

_OWN: Choices = {"show": "own_accuracy_after"}
_BASELINES: dict[str, Choices] = {
    **strategies(["local"]),
    "`fktke`": NO_PROMPTS,
    **strategies(["ridge", "fedavg"], **ROUNDS),
}
_OURS: dict[str, Choices] = {
    "before": {"show": "accuracy_before"},
    "after": {},
    "own classes, after": _OWN,
    "bytes": {"show": "bytes"},
}
_DOMAINS: dict[str, Choices] = {
    "Banking77's own": {},
    "CLINC150: assistant requests, some on banking": {"public_from": "clinc150"},
    "TREC: quiz questions": {"public_from": "trec"},
    "SST-2: film reviews": {"public_from": "sst2"},
}
_TWO_SIZES = f"{DEFAULT_MODEL},google/bert_uncased_L-2_H-128_A-2"
_ARCHITECTURES: dict[str, Choices] = {
    "MiniLM": {},
    "MiniLM, a two-layer BERT": {"backbone": _TWO_SIZES},
    "MiniLM, a two-layer BERT, distilgpt2": {"backbone": f"{_TWO_SIZES},distilbert/distilgpt2"},
}
_LIARS = {fault: {"fault": fault} for fault in ("random", "colluding", "inflated")}

TABLES = [
    Table("classes", "M", varying("classes_per_client", range(2, 7)), _BASELINES, {"data": "trec"}),
    Table(
        "alpha", "alpha", varying("alpha", [0.03, 0.1, 1.0]), _BASELINES, {"partition": "dirichlet"}
    ),
    Table(
        "public-size",
        "public texts",
        varying("public_rows", [250, 500, 1000, 2000]) | {"about 3,000": {}},
        _OURS,
        NO_PROMPTS,
    ),
    Table("public-domain", "public texts", _DOMAINS, _OURS, NO_PROMPTS),
    Table("clients", "clients", varying("clients", [5, 10, 20, 50]), _BASELINES),
    Table(
        "participation", "`participation`", varying("participation", [0.2, 0.5, 1.0]), _BASELINES
    ),
    Table(
        "faults",
        "`faulty_peers`",
        varying("faulty_peers", [1, 4]),
        _LIARS | {"colluding, unscreened": {"fault": "colluding", "screening": False}},
        NO_PROMPTS,
    ),
    Table(
        "epsilon",
        "`epsilon`",
        varying("epsilon", [1, 2, 4, 8]) | {"off": {}},
        _OURS,
        {"partition": "dirichlet", **NO_PROMPTS},
    ),
    Table(
        "architectures",
        "task models, dealt in turn",
        _ARCHITECTURES,
        {"`fktke`": {}, "its edit success": {"show": "edit_success"}, **strategies(["fedmd"])},
        {"data": "trec"},
    ),
]
