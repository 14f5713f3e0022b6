"""How the result depends on the federation: `make experiments-sweeps`."""

from experiments.harness.tables import Choices, Table, strategies, varying
from experiments.main_table import NO_PROBES, NO_PROMPTS, NO_PUBLIC_SET, QUICKLY, SEEDS
from fktke_flwr.settings import DEFAULT_MODEL

_PUBLIC_SETS: dict[str, Choices] = {
    "0": {**NO_PUBLIC_SET, "prompt_tokens": 4},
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

TABLES = [
    Table(
        "public-set",
        "public texts",
        _PUBLIC_SETS,
        {"`fktke`": {}, "bytes": {"show": "bytes"}},
        QUICKLY,
        SEEDS,
    ),
    Table(
        "rare",
        "strategy",
        {
            **strategies(["local"]),
            "`fktke`, no public set": {**NO_PROMPTS, **NO_PUBLIC_SET},
            "`fktke`": NO_PROMPTS,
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
