"""The registry of methods: each one's client, strategy and options.

docs/baselines.md describes the methods, and docs/research.md shows how to add one.
"""

from dataclasses import replace
from functools import partial

from fktke_flwr.errors import FktkeError
from fktke_flwr.method.screening.public_texts import screen
from fktke_flwr.runs.method import Method, Option, StrategyInputs
from fktke_flwr.runs.plugins import import_method, installed_methods, is_outside_method

_OPTIMISER = Option(
    "optimiser", "adam", "A client trains with this optimiser after a message.", ("adam", "sgd")
)
_LEARNING_RATE = Option(
    "learning_rate", 1e-3, "The optimiser has this rate. FedBoost moves its shares by it.", gt=0
)
_EPOCHS = Option(
    "epochs", 2, "A round has this many epochs, and a phase at most this many.", ge=1, le=1000
)
TRAINING_OPTIONS = (_OPTIMISER, _LEARNING_RATE, _EPOCHS)
_MU = Option("mu", 0.0, "The term that keeps a model near the shared one has this weight.", ge=0)
_DISTILLATION_WEIGHT = Option(
    "distillation_weight", 1.0, "Each teacher has this weight in the student's loss.", ge=0
)


def _pfnm_arguments(run: StrategyInputs) -> dict[str, object]:
    from scipy.optimize import linear_sum_assignment

    variance = run.options.pfnm_variance
    return {"assign": linear_sum_assignment, "variance": variance, "seed": run.seed}


def _perada_arguments(run: StrategyInputs) -> dict[str, object]:
    from fktke_flwr.baselines.perada import distil_on_public_set

    return {"distil": partial(distil_on_public_set, run.shared_setup())}


def _fedpft_arguments(run: StrategyInputs) -> dict[str, object]:
    from fktke_flwr.baselines.fedpft import train_head

    return {"train": partial(train_head, len(run.labels)), "seed": run.seed}


def _fedboost_arguments(run: StrategyInputs, *, weighted: bool = False) -> dict[str, object]:
    budget, rate = run.options.fedboost_budget, run.options.learning_rate
    return {"budget": budget, "weighted": weighted, "learning_rate": rate, "seed": run.seed}


# These six have variants, which replace only what differs.
_FKTKE_PAPER = Method(
    summary="FKT-KE runs exactly as its paper prints it.",
    client="fktke_flwr.clients.fktke:FktkeClient",
    strategy="strategies.fktke:Relay",
    sends="labels and confidences",
    settings=(
        *("encoder", "prompt_tokens", "delta", "fault"),
        *("lambda_similarity", "lambda_strength", "lambda_resonance", "encoder_prefix"),
    ),
    strategy_arguments=lambda run: {"labels": run.labels, "screen": screen},
    needs_text=True,
    needs_public_set=True,
    needs_one_model=False,
    is_fktke=True,
)
_LOCAL = Method(
    summary="Each client keeps the model that it trained alone.",
    client="fktke_flwr.baselines.local:LocalClient",
    strategy="strategies.local:Local",
    sends="nothing",
    exchanges=0,
    needs_one_model=False,
)
_QKT = Method(
    summary="QKT distils the queried classes from the peers that know them.",
    client="fktke_flwr.baselines.qkt:QktClient",
    strategy="strategies.all_to_all:AllToAll",
    sends="weights",
    exchanges=1,
    options=(
        *TRAINING_OPTIONS,
        _DISTILLATION_WEIGHT,
        Option("qkt_lambda", 1.7, "The mask gives a queried class this weight.", ge=0),
        Option("qkt_filter", True, "Noise picks the teachers. Otherwise every peer teaches."),
        Option("qkt_mask", True, "The student learns only its own and its queried classes."),
        Option("qkt_second_phase", True, "The local head is put back and trained again."),
        Option(
            "qkt_noise",
            "public",
            "The noise has the public set's mean and covariance, or is white.",
            ("public", "white"),
        ),
        Option(
            "qkt_extra_inputs",
            500,
            "The student also distils on this many noise inputs.",
            ge=0,
            le=20_000,
        ),
        Option("qkt_probes", 20, "Each peer's model gets this many noise inputs.", ge=1, le=1000),
        Option(
            "qkt_threshold",
            0.1,
            "A teacher must give a queried class over this share of chance on the noise.",
            ge=0,
        ),
    ),
    defaults={"learning_rate": 0.01, "epochs": 25, "distillation_weight": 0.3},
    image_defaults={"learning_rate": 0.001, "qkt_extra_inputs": 0},
    needs_public_set=True,
)
_FEDAVG = Method(
    summary="FedAvg averages the clients' weights, round after round.",
    client="fktke_flwr.baselines.fedavg:FedAvgClient",
    strategy="strategies.fedavg:FedAvg",
    sends="weights and size",
    options=TRAINING_OPTIONS,
    defaults={"rounds": 100, "optimiser": "sgd", "learning_rate": 0.01},
    image_defaults={"learning_rate": 0.03},
)
_PERADA = Method(
    summary="PerAda trains a personal adapter, which is held near a shared one.",
    client="fktke_flwr.baselines.perada:PerAdaClient",
    strategy="strategies.perada:PerAda",
    sends="adapter weights",
    options=(*TRAINING_OPTIONS, _MU),
    defaults={"rounds": 30, "optimiser": "sgd", "learning_rate": 0.01, "mu": 1.0},
    image_defaults={"learning_rate": 0.003},
    strategy_arguments=_perada_arguments,
    needs_public_set=True,
)
_FEDBOOST = Method(
    summary="FedBoost learns a mixture of the local models, which it samples uniformly.",
    client="fktke_flwr.baselines.fedboost:FedBoostClient",
    strategy="strategies.fedboost:FedBoost",
    sends="weights, size and gradients",
    options=(
        _LEARNING_RATE,
        Option("fedboost_budget", 5, "A round sends out this many models on average.", ge=1),
    ),
    defaults={"rounds": 20, "learning_rate": 0.01},
    strategy_arguments=_fedboost_arguments,
)

METHODS = {
    "fktke": replace(
        _FKTKE_PAPER,
        summary="FKT-KE remembers the peers' labels, and recalls them as prompts.",
        settings=(
            *_FKTKE_PAPER.settings,
            *("relay", "confidence", "anchors", "catch_all", "screening", "harm_tolerance"),
            "probe_centres",
        ),
        needs_public_set=False,
    ),
    "fktke-paper": _FKTKE_PAPER,
    "local": _LOCAL,
    "label-names": replace(
        _LOCAL,
        summary="A text gets the label whose name is most like it.",
        client="fktke_flwr.baselines.label_names:LabelNameClient",
        needs_text=True,
    ),
    "pooled": Method(
        summary="Each client trains on the examples of all clients.",
        client="fktke_flwr.baselines.pooled:PooledClient",
        strategy="strategies.all_to_all:AllToAll",
        sends="its examples",
        exchanges=1,
    ),
    "qkt": _QKT,
    "qkt-light": replace(
        _QKT,
        summary="QKT Light has a first phase that serves any query.",
        client="fktke_flwr.baselines.qkt:QktLightClient",
    ),
    "qkt-probe-first": replace(
        _QKT,
        summary="QKT picks its teachers first, so that only their weights travel.",
        client="fktke_flwr.baselines.qkt:QktProbeFirstClient",
        strategy="strategies.qkt_probe_first:QktProbeFirst",
        sends="answers to noise, weights if chosen",
        exchanges=2,
    ),
    "kd": Method(
        summary="Each client distils every class from every peer.",
        client="fktke_flwr.baselines.kd:KdClient",
        strategy="strategies.all_to_all:AllToAll",
        sends="weights",
        exchanges=1,
        options=(*TRAINING_OPTIONS, _DISTILLATION_WEIGHT),
        defaults={"learning_rate": 0.003, "epochs": 25, "distillation_weight": 0.3},
        image_defaults={"learning_rate": 0.001},
    ),
    "ensemble": Method(
        summary="The probabilities of all local models are averaged.",
        client="fktke_flwr.baselines.ensemble:EnsembleClient",
        strategy="strategies.all_to_all:AllToAll",
        sends="weights",
        exchanges=1,
    ),
    "fedavg": _FEDAVG,
    "fedavg-once": Method(
        summary="The fully trained local models are averaged once.",
        client="fktke_flwr.baselines.fedavg:FedAvgOnceClient",
        strategy="strategies.fedavg:FedAvg",
        sends="weights and size",
        exchanges=1,
    ),
    "fedavg-finetune": replace(
        _FEDAVG,
        summary="FedAvg is followed by fine-tuning at each client.",
        client="fktke_flwr.baselines.fedavg:FedAvgFineTuneClient",
    ),
    "fedprox": replace(
        _FEDAVG,
        summary="FedProx holds a client's weights near the global ones.",
        client="fktke_flwr.baselines.fedprox:FedProxClient",
        strategy="strategies.fedprox:FedProx",
        options=(*TRAINING_OPTIONS, _MU),
        defaults={**_FEDAVG.defaults, "mu": 0.1},
        strategy_arguments=lambda run: {"mu": run.options.mu},
    ),
    "moon": replace(
        _FEDAVG,
        summary="MOON holds a client's features near the global ones.",
        client="fktke_flwr.baselines.moon:MoonClient",
        options=(*TRAINING_OPTIONS, _MU),
        defaults={**_FEDAVG.defaults, "learning_rate": 0.03, "mu": 0.1},
        image_defaults={"learning_rate": 0.01, "mu": 5.0},
    ),
    "pfnm": Method(
        summary="PFNM matches the clients' hidden units, and fuses those that match.",
        client="fktke_flwr.baselines.pfnm:PfnmClient",
        strategy="strategies.pfnm:Pfnm",
        sends="weights and class counts",
        exchanges=1,
        options=(
            *TRAINING_OPTIONS,
            Option("pfnm_variance", 0.01, "A smaller variance keeps more units apart.", gt=0),
        ),
        defaults={"epochs": 25},
        strategy_arguments=_pfnm_arguments,
    ),
    "clue-style": Method(
        summary="A client borrows an expert's significant weights for each queried class.",
        client="fktke_flwr.baselines.clue:ClueClient",
        strategy="strategies.clue:Clue",
        sends="class counts, query, some weights",
        exchanges=2,
        options=(
            Option(
                "clue_share",
                0.2,
                "An expert sends this share of its weights for a class.",
                ge=0,
                le=1,
            ),
        ),
    ),
    "perada": _PERADA,
    "perada-global": replace(
        _PERADA,
        summary="Each client ends with PerAda's shared adapter.",
        client="fktke_flwr.baselines.perada:GlobalPerAdaClient",
        options=TRAINING_OPTIONS,
    ),
    "fedboost": _FEDBOOST,
    "fedboost-weighted": replace(
        _FEDBOOST,
        summary="FedBoost samples the local models by their shares in the mixture.",
        strategy_arguments=partial(_fedboost_arguments, weighted=True),
    ),
    "fedmd": Method(
        summary="FedMD learns the clients' mean logits on the public set.",
        client="fktke_flwr.baselines.fedmd:FedMdClient",
        strategy="strategies.fedmd:FedMd",
        sends="logits",
        options=TRAINING_OPTIONS,
        defaults={"rounds": 20, "optimiser": "sgd", "learning_rate": 0.03, "epochs": 4},
        image_defaults={"learning_rate": 0.01},
        needs_public_set=True,
        needs_one_model=False,
    ),
    "fedct": Method(
        summary="FedCT learns the majority's labels on the public set.",
        client="fktke_flwr.baselines.fedct:FedCtClient",
        strategy="strategies.fedct:FedCt",
        sends="labels",
        options=(
            *TRAINING_OPTIONS,
            Option(
                "fedct_agreement",
                0.0,
                "An example is dropped if its winning label has under this share of the votes.",
                ge=0,
                le=1,
            ),
        ),
        defaults={"rounds": 20, "learning_rate": 0.003, "epochs": 1},
        image_defaults={"optimiser": "sgd", "learning_rate": 0.01},
        strategy_arguments=lambda run: {"least_agreement": run.options.fedct_agreement},
        needs_public_set=True,
        needs_one_model=False,
    ),
    "selective-fd": Method(
        summary="Selective-FD learns each public example from the peers that find it familiar.",
        client="fktke_flwr.baselines.selective_fd:SelectiveFdClient",
        strategy="strategies.selective_fd:SelectiveFd",
        sends="some probabilities",
        options=(
            *TRAINING_OPTIONS,
            Option(
                "selective_ambiguity",
                2.0,
                "An example is dropped if 2 (1 - its top probability) is higher, so 2 drops none.",
                ge=0,
                le=2,
            ),
        ),
        defaults={"rounds": 20, "optimiser": "sgd", "learning_rate": 0.01, "epochs": 1},
        strategy_arguments=lambda run: {"most_ambiguity": run.options.selective_ambiguity},
        needs_public_set=True,
        needs_one_model=False,
    ),
    "prototypes": Method(
        summary="A text gets the class whose mean over all clients is nearest.",
        client="fktke_flwr.baselines.prototypes:PrototypeClient",
        strategy="strategies.prototypes:Prototypes",
        sends="class sums and counts",
        exchanges=1,
    ),
    "fedpft": Method(
        summary="A head is trained on samples from each client's Gaussian mixture of each class.",
        client="fktke_flwr.baselines.fedpft:FedPftClient",
        strategy="strategies.fedpft:FedPft",
        sends="Gaussian mixtures and class counts",
        exchanges=1,
        options=(
            Option(
                "fedpft_components",
                10,
                "A class's mixture has up to this many Gaussians.",
                ge=1,
                le=100,
            ),
        ),
        strategy_arguments=_fedpft_arguments,
    ),
    "ridge": Method(
        summary="The server solves one ridge regression for all clients, as a linear discriminant.",
        client="fktke_flwr.baselines.ridge:RidgeClient",
        strategy="strategies.ridge:Ridge",
        sends="Gram matrix and class sums",
        exchanges=1,
        options=(
            Option(
                "ridge_penalty",
                0.0,
                "The penalty is added to the within-class scatter. With 0, the data choose it.",
                ge=0,
            ),
        ),
        strategy_arguments=lambda run: {"penalty": run.options.ridge_penalty},
    ),
}


def find_method(name: str) -> Method:
    """Return the method that the setting `strategy` names."""
    if name in METHODS:
        return METHODS[name]
    if not is_outside_method(name):
        known = ", ".join([*METHODS, *installed_methods()])
        raise FktkeError(f"unknown strategy {name!r}; the strategies are {known}, or module:NAME")
    return import_method(name)


def what_leaves() -> dict[str, str]:
    """Return what leaves a client under each method."""
    return {name: method.sends for name, method in METHODS.items()}


def require_deployable(name: str) -> None:
    """Refuse a method that real sites cannot run, and import none: the name may be foreign."""
    if name not in METHODS and not is_outside_method(name):
        find_method(name)
    if not (name in METHODS and METHODS[name].is_fktke):
        raise FktkeError(f"{name} runs only in simulation; sites run fktke and fktke-paper")
