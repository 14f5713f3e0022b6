"""The settings, strategies and results that the docs of a release name keep working.

They are written out, so that they do not follow the code. Add to them, and change none.
"""

import json
import tomllib
from pathlib import Path

import pyarrow.parquet
import pytest
import tomli_w
import transformers

import fktke_flwr
from tests.promises.write_fixtures import MICRO, write_table

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
STRATEGIES = [
    *("fktke", "fktke-paper", "local", "label-names", "pooled", "qkt", "qkt-light"),
    *("qkt-probe-first", "kd", "ensemble", "fedavg", "fedavg-once", "fedavg-finetune", "fedprox"),
    *("moon", "pfnm", "clue-style", "perada", "perada-global", "fedboost", "fedboost-weighted"),
    *("fedmd", "fedct", "selective-fd", "prototypes", "ridge", "fedpft"),
]
FAULTS = [
    *("random", "permuted", "max-confidence", "inflated"),
    *("trained-on-public", "single-class", "colluding", "colluding-quietly", "wrong-centre"),
]
# Under a strategy that uses it, each key's default, and then its other choices or its bounds.
SETTINGS = {
    "fktke": {
        "strategy": ["fktke"],
        "seed": [0, 4_294_967_295],
        "rounds": ["auto", 1, 2],
        "encoder": [MINILM],
        "probe_centres": [3, 0],
        "prompt_tokens": [4, 0, 24],
        "lambda_similarity": [1.0, 0],
        "lambda_strength": [1.0, 0],
        "lambda_resonance": [0.03, 0],
        "epsilon": ["off", 0.01, 100],
        "delta": [1e-5, 1e-12, 0.01],
        "backbone": [MINILM, "micro,micro"],
        "finetune_epochs": [0, 100],
        "language": ["english", "multilingual"],
        "max_tokens": [0, 256],
        "text_column": ["text"],
        "label_column": ["label"],
        "label_separator": ["", ";"],
        "encoding": ["utf-8", "cp1252"],
        "precision": ["auto", "float32", "bfloat16"],
        "actors": [0, 2],
        "ray_address": [None, "127.0.0.1:6379"],
        "queries": ["all", "single", "multi"],
        "participation": [1.0, 0.5],
        "scored_clients": [0, 2],
        "score_every": [0, 1],
        "relay": ["full", "sparse"],
        "confidence": ["full", "softmax", "familiarity"],
        "anchors": [True, False],
        "screening": [True, False],
        "harm_tolerance": [0.1, 0, 1],
        "faulty_peers": [0, 100],
        "fault": FAULTS,
    },
    "fedprox": {
        "optimiser": ["auto", "adam", "sgd"],
        "learning_rate": ["auto", 0.5],
        "epochs": ["auto", 1, 1000],
        "batch_size": [32, 2],
        "local_learning_rate": [0.0003, 0.5],
        "local_epochs": [100, 1, 1000],
        "image_size": [32, 8, 256],
        "mu": ["auto", 0],
    },
    "qkt": {
        "distillation_weight": ["auto", 0],
        "qkt_lambda": [1.7, 0],
        "qkt_filter": [True, False],
        "qkt_mask": [True, False],
        "qkt_second_phase": [True, False],
        "qkt_noise": ["public", "white"],
        "qkt_extra_inputs": ["auto", 0, 20_000],
        "qkt_probes": [20, 1, 1000],
        "qkt_threshold": [0.1, 0],
    },
    "clue-style": {"clue_share": [0.2, 0, 1]},
    "fedboost": {"fedboost_budget": [5, 1]},
    "fedct": {"fedct_agreement": [0.0, 1]},
    "fedpft": {"fedpft_components": [10, 1, 100]},
    "pfnm": {"pfnm_variance": [0.01, 2]},
    "ridge": {"ridge_penalty": [0, 0.01, 2]},
    "selective-fd": {"selective_ambiguity": [2.0, 0]},
}
DEFAULTS = {key: values[0] for group in SETTINGS.values() for key, values in group.items()}
METRICS = {
    *("accuracy_before", "accuracy_after", "own_accuracy_before", "own_accuracy_after"),
    *("average_accuracy_before", "average_accuracy_after"),
    *("accuracy_label_names", "macro_f1_before", "macro_f1_after"),
    *("uniform_accuracy_before", "uniform_accuracy_after"),
    *("query_gain", "forgetting", "edit_rate", "edit_success", "calibration_error"),
    *("margin", "held_out_loss", "epsilon_spent", "bytes_up", "bytes_down", "rounds", "seconds"),
}


@pytest.fixture
def check(fktke, stored):
    def call(strategy="fktke", *, fails=False, **settings):
        typed = {key: str(value).lower() for key, value in (MICRO | settings).items()}
        options = [word for key, value in typed.items() for word in ("--set", f"{key}={value}")]
        done = fktke("check", "federation", "--strategy", strategy, *options, fails=fails)
        return done.out + done.err + str(done.code)

    return call


def test_every_strategy_is_listed_and_accepted(fktke, check):
    listed = {line.split()[0] for line in fktke("strategies").out.splitlines() if line.strip()}
    assert set(STRATEGIES) <= listed
    for strategy in STRATEGIES:
        check(strategy)
    assert "fedvag" in check("fedvag", fails=True)


@pytest.mark.parametrize("strategy", SETTINGS)
def test_every_setting_takes_its_documented_values(check, strategy):
    # The default model would be looked for on the hub.
    usable = {
        key: [value for value in values if value not in (None, MINILM)]
        for key, values in SETTINGS[strategy].items()
        if key != "strategy"
    }
    for turn in range(max(map(len, usable.values()))):
        chosen = {key: values[turn] for key, values in usable.items() if turn < len(values)}
        if chosen.get("faulty_peers"):  # They exclude `epsilon`.
            check(strategy, faulty_peers=chosen.pop("faulty_peers"))
        check(strategy, **chosen)
    last = list(usable)[-1]
    assert last in check(strategy, fails=True, **{last: -1})


def test_flwr_run_can_be_given_every_setting_and_has_the_same_defaults():
    declared = tomllib.loads(PYPROJECT.read_text())["tool"]["flwr"]["app"]["config"]
    expected = {key: one for key, one in DEFAULTS.items() if key not in ("actors", "ray_address")}
    expected |= {"federation": "", "out": "runs/flwr", "continue_from": ""}
    assert {key: declared.get(key) for key in expected} == expected


def test_a_run_has_the_documented_defaults_results_and_files(stored):
    given, lines = MICRO | {"seed": 1}, []
    results = fktke_flwr.run(
        federation="federation", out="first", settings=given, progress=lines.append
    )
    assert lines
    assert results == json.loads(Path("first/results.json").read_text())
    keys = {"strategy", "settings", "summary", "clients", "peers", "left_out", "sends", "versions"}
    assert keys <= set(results) & set(fktke_flwr.Results.__annotations__)

    fixed = {key: default for key, default in DEFAULTS.items() if default != "auto"}
    expected = fixed | {"epsilon": None, "rounds": 1} | given
    assert {key: results["settings"][key] for key in expected} == expected
    assert (results["strategy"], list(results["clients"])) == ("fktke", ["east", "north", "west"])
    for scores in (results["summary"], *results["clients"].values()):
        assert set(scores) >= METRICS
        assert scores["accuracy_before"] < scores["accuracy_after"] <= 1

    for name in ("details.json", "report.html", "run.json", "progress.log"):
        assert Path("first", name).is_file()
    for name in ("model.safetensors", "memory.safetensors", "privacy.json", "scores.json"):
        assert Path("first/clients/north", name).is_file()
    said = pyarrow.parquet.read_table("first/broadcasts.parquet").to_pydict()
    assert set(said) >= {"round", "client", "row", "label", "confidence"}
    assert (set(said["round"]), set(said["row"])) == ({1}, set(range(48)))
    assert 0 <= min(said["confidence"]) < max(said["confidence"]) <= 1
    on_probes = pyarrow.parquet.read_schema("first/probes.parquet").names
    assert set(on_probes) >= {"round", "client", "text", "centre", "label", "confidence"}


@pytest.mark.parametrize(
    ("key", "value", "wrong"),
    [
        ("model", "../classifier", "../../micro"),
        ("model_labels", {"LABEL_0": "parcel"}, {"LABEL_0": "mortgage"}),
        ("backbone", "../../micro", "../clients"),
        ("finetune_epochs", 100, 101),
        ("data", "../test.csv", "../public.csv"),
        ("test", "../test.csv", "../public.csv"),
        ("labels", {"Login": "password"}, {"password": "mortgage"}),
        ("text_column", "Complaint", "Missing"),
        ("text_column", "text,Complaint", "text,Missing"),
        ("label_separator", ";", 1),
        ("encoding", "cp1252", "runes"),
        ("max_tokens", 256, -1),
        ("probe_centres", 0, 4),
        ("label_column", "Queue", "Missing"),
        ("query", ["refund"], ["mortgage"]),
        ("relay", "full", "dense"),
        ("screening", False, "sometimes"),
        ("block", ["east"], ["nobody"]),
        ("vouch", ["east"], ["nobody"]),
        ("harm_tolerance", 1, 1.1),
        ("max_epsilon", 4, 3),
    ],
)
def test_a_clients_own_setting_is_read(check, key, value, wrong):
    header = ["text", "label", "Complaint", "Queue"]
    write_table("federation/clients/north.csv", header, [["my login", "password"] * 2])
    outputs = {0: "LABEL_0" if key == "model_labels" else "parcel", 1: "Password"}
    kind = transformers.AutoModelForSequenceClassification
    kind.from_pretrained("micro", id2label=outputs).save_pretrained("federation/classifier")
    transformers.AutoTokenizer.from_pretrained("micro").save_pretrained("federation/classifier")

    beside = {"model": "../classifier"} if key == "model_labels" else {}
    own = Path("federation/clients/north.toml")
    own.write_text(tomli_w.dumps(beside | {key: value}))
    check(epsilon=4)
    own.write_text(tomli_w.dumps(beside | {key: wrong}))
    assert "north" in check(epsilon=4, fails=True)


def test_a_client_may_bring_only_predictions(check):
    said = [(text, "card") for text in Path("federation/public.csv").read_text().splitlines()[1:]]
    write_table("federation/clients/said.csv", ["text", "label"], said)
    Path("federation/clients/vendor.toml").write_text('predictions = "said.csv"\n')
    check()
    assert "vendor" in check(epsilon=4, fails=True)
