"""How the result depends on the federation: `make experiments-sweeps`."""

from experiments.harness.tables import Choices, Table, strategies, varying
from experiments.main_table import NO_PROBES, NO_PUBLIC_SET, ROUNDS, SEEDS, THREE_SCORED
from fktke_flwr.settings import DEFAULT_MODEL

_PUBLIC_SETS: dict[str, Choices] = {
    "0": NO_PUBLIC_SET,
    **varying("public_rows", [250, 1000]),
    "3,000: all": {},
    "3,000 film reviews from SST-2": {"public_from": "sst2"},
}
_RARE: dict[str, Choices] = {
    f"{name}{note}": {"data": data, "rare_class": rare, "show": metric}
    for name, data, rare in [
        ("AG News's Business", "ag_news", "Business"),
        ("TREC's location", "trec", "location"),
    ]
    for note, metric in ((", F1", "rare_f1"), (", accuracy", "accuracy_after"))
}
_TWO_SIZES = f"{DEFAULT_MODEL},google/bert_uncased_L-2_H-128_A-2"
_HARDER: dict[str, Choices] = {
    "Banking77": {},
    "Banking77, labels that say nothing": {"coded_labels": True},
    "Banking77, three rounds": {"rounds": 3},
    "Banking77, 50 clients of 8 classes": {"clients": 50, "classes_per_client": 8},
    "TREC": {"data": "trec"},
    "TREC, two task models": {"data": "trec", "backbone": _TWO_SIZES},
    "TREC, `language=multilingual`": {"data": "trec", "language": "multilingual"},
}

TABLES = [
    Table(
        "probes-alone",
        "federation",
        _HARDER,
        {
            "label names": {"show": "accuracy_label_names"},
            "`fktke`": {},
            "edit success": {"show": "edit_success"},
            "calibration error": {"show": "calibration_error"},
        },
        {**THREE_SCORED, **NO_PUBLIC_SET},
    ),
    Table(
        "public-set",
        "public texts",
        _PUBLIC_SETS,
        {"`fktke`": {}, "bytes": {"show": "bytes"}},
        THREE_SCORED,
        SEEDS,
    ),
    Table(
        "rare",
        "strategy",
        {
            **strategies(["local"]),
            "`fktke`, no public set": NO_PUBLIC_SET,
            **strategies(["fktke", "ridge", "fedpft", "fedavg", "pooled"], **ROUNDS),
        },
        _RARE,
        {
            "partition": "iid",
            "clients": 4,
            "train_rows": 4000,
            "public_share": 0.35,
            "test_rows": 2700,
        },
        SEEDS,
    ),
    Table(
        "architectures",
        "task models, dealt in turn",
        {
            "MiniLM": {},
            "MiniLM, a two-layer BERT": {"backbone": _TWO_SIZES},
            "MiniLM, a two-layer BERT, distilgpt2": {
                "backbone": f"{_TWO_SIZES},distilbert/distilgpt2"
            },
        },
        {"`fktke`": {}, "its edit success": {"show": "edit_success"}, **strategies(["fedmd"])},
        {"data": "trec", **NO_PROBES},
    ),
]
