"""How the result depends on the federation: `make experiments-sweeps`."""

from experiments.harness.tables import Choices, Table, strategies
from experiments.main_table import NO_PUBLIC_SET, SEEDS, THREE_SCORED
from fktke_flwr.settings import DEFAULT_MODEL

_RARE: Choices = {
    "partition": "iid",
    "clients": 4,
    "train_rows": 4000,
    "public_share": 0.35,
    "test_rows": 2700,
}
_RARE_CLASSES: dict[str, Choices] = {
    "AG News's Business": {"data": "ag_news", "rare_class": "Business"},
    "TREC's location": {"data": "trec", "rare_class": "location"},
}
_TWO_SIZES = f"{DEFAULT_MODEL},google/bert_uncased_L-2_H-128_A-2"
_HARDER: dict[str, Choices] = {
    "Banking77": NO_PUBLIC_SET,
    "with labels that say nothing": {"coded_labels": True, **NO_PUBLIC_SET},
    "with 250 public texts": {"public_rows": 250},
    "with film reviews as the public set": {"public_from": "sst2"},
    "with 3,000 public texts and no probes": {"probe_centres": 0},
    "among 50 clients of 8 classes": {"clients": 50, "classes_per_client": 8, **NO_PUBLIC_SET},
    "TREC": {"data": "trec", **NO_PUBLIC_SET},
    "with a two-layer BERT at every other client": {
        "data": "trec",
        "backbone": _TWO_SIZES,
        **NO_PUBLIC_SET,
    },
}

TABLES = [
    Table(
        "federations",
        "federation",
        _HARDER,
        {
            "with no peers": {"show": "accuracy_without_peers"},
            "`fktke`": {},
            "calibration error": {"show": "calibration_error"},
            "bytes": {"show": "bytes"},
        },
        THREE_SCORED,
    ),
    Table(
        "rare",
        "strategy",
        {
            **strategies(["local"]),
            "`fktke`, no public set": NO_PUBLIC_SET,
            "… without its offsets for rare classes": {"without": "offsets", **NO_PUBLIC_SET},
            **strategies(["fktke"]),
            "… without them": {"without": "offsets"},
            **strategies(["ridge", "pooled"]),
        },
        _RARE_CLASSES,
        {**_RARE, "show": "rare_f1"},
        SEEDS,
    ),
]
