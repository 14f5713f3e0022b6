"""The registry of methods. docs/rivals.md describes them, and how their defaults were chosen."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fktke_flwr.errors import FktkeError
from fktke_flwr.runtime import server_options
from fktke_flwr.settings import DEFAULT_MODEL, IMAGE_MODELS, RivalSettings, Settings

if TYPE_CHECKING:
    from fktke_flwr.runtime.plan import Plan

_COMMON_TO_RIVALS = ("batch_size", "local_learning_rate", "local_epochs", "image_size")


@dataclass(frozen=True)
class Method:
    """A client and a strategy. They are named, not imported, so the server loads no torch."""

    client: str
    """`module:Class`, below `fktke_flwr.clients`."""
    strategy: str
    """`module:Class`, below `strategies`."""
    sends: str
    summary: str
    defaults: Mapping[str, object] = field(default_factory=dict)
    """Its values for the settings that are `auto`. It has no use for the others of those."""
    on_images: Mapping[str, object] = field(default_factory=dict)
    """Where the defaults for images differ."""
    prefix: str = ""
    """With which the settings start that are its own."""
    exchanges: int | None = None
    """How many there are, unless the setting `rounds` decides."""
    options: Callable[["Plan"], Mapping[str, object]] = lambda plan: {}
    """Gives the strategy's keyword arguments."""
    needs_text: bool = False
    needs_one_model: bool = True
    is_fktke: bool = False
    """FKT-KE alone has a memory and an encoder, takes brought models and is deployed."""

    def unused(self, keys: Iterable[str]) -> list[str]:
        """Return those of the settings that are other methods', and change nothing in this one."""
        common = () if self.is_fktke else _COMMON_TO_RIVALS
        return [
            key
            for key in keys
            if key in RivalSettings.model_fields
            and key not in (*common, *self.defaults)
            and key.partition("_")[0] != self.prefix
        ]


def _trains(optimiser: str, rate: float, epochs: int, **others: object) -> dict[str, object]:
    return {"optimiser": optimiser, "learning_rate": rate, "epochs": epochs, **others}


def _variant(method: Method, client: str, summary: str) -> Method:
    return replace(method, client=client, summary=summary)


_FKTKE = Method(
    "fktke:FktkeClient",
    "relay:Relay",
    "labels and confidences",
    "FKT-KE: remember the peers' labels, and recall them as prompts",
    options=server_options.relay,
    needs_text=True,
    needs_one_model=False,
    is_fktke=True,
)
_LOCAL = Method(
    "references:LocalClient",
    "silence:Silence",
    "nothing",
    "train alone",
    exchanges=0,
    needs_one_model=False,
)
_ENSEMBLE = Method(
    "ensemble:EnsembleClient",
    "sharing:Sharing",
    "weights",
    "average all local models' probabilities",
    exchanges=1,
)
_QKT = replace(
    _variant(_ENSEMBLE, "qkt:QktClient", "QKT: distil the queried classes from chosen teachers"),
    defaults=_trains("adam", 0.01, 25, distillation_weight=0.3),
    on_images={"learning_rate": 0.001},
    prefix="qkt",
)
_FEDAVG = Method(
    "fedavg:FedAvgClient",
    "fedavg:FedAvg",
    "weights and size",
    "FedAvg: average the weights, round after round",
    defaults=_trains("sgd", 0.01, 2, rounds=100),
    on_images={"learning_rate": 0.03},
)
_PERADA = Method(
    "perada:PerAdaClient",
    "perada:PerAda",
    "adapter weights",
    "PerAda: a personal adapter, held near a shared one",
    defaults=_trains("sgd", 0.01, 2, rounds=30, mu=1.0),
    on_images={"learning_rate": 0.003},
    options=server_options.perada,
)
_FEDBOOST = Method(
    "fedboost:FedBoostClient",
    "fedboost:FedBoost",
    "weights, size and gradients",
    "FedBoost: learn a mixture of the local models, sampling them uniformly",
    defaults={"rounds": 20, "learning_rate": 0.01},
    prefix="fedboost",
    options=server_options.fedboost,
)

METHODS = {
    "fktke": _FKTKE,
    "fktke-paper": replace(_FKTKE, summary="FKT-KE exactly as its paper prints it"),
    "local": _LOCAL,
    "label-names": replace(
        _variant(_LOCAL, "references:LabelNameClient", "match texts to the labels' names"),
        needs_text=True,
    ),
    "pooled": replace(
        _variant(_ENSEMBLE, "references:PooledClient", "train on all clients' examples"),
        sends="its examples",
    ),
    "qkt": _QKT,
    "qkt-light": _variant(_QKT, "qkt:QktLightClient", "QKT with a first phase for any query"),
    "qkt-probe-first": replace(
        _variant(_QKT, "qkt:ProbeFirstClient", "QKT in which only chosen teachers travel"),
        strategy="probe_first:ProbeFirst",
        sends="answers to noise, weights if chosen",
        exchanges=2,
    ),
    "kd": replace(
        _variant(_ENSEMBLE, "distillation:KdClient", "distil every class from every peer"),
        defaults=_trains("adam", 0.003, 25, distillation_weight=0.3),
        on_images={"learning_rate": 0.001},
    ),
    "ensemble": _ENSEMBLE,
    "fedavg": _FEDAVG,
    "fedavg-once": replace(
        _variant(_FEDAVG, "fedavg:FedAvgOnceClient", "average the fully trained local models"),
        defaults={},
        on_images={},
        exchanges=1,
    ),
    "fedavg-finetune": _variant(
        _FEDAVG, "fedavg:FedAvgFineTuneClient", "FedAvg, then fine-tune at each client"
    ),
    "fedprox": replace(
        _variant(_FEDAVG, "fedavg:FedProxClient", "FedProx: stay near the global weights"),
        strategy="fedprox:FedProx",
        defaults={**_FEDAVG.defaults, "mu": 0.1},
        options=lambda plan: {"mu": plan.settings.mu},
    ),
    "moon": replace(
        _variant(_FEDAVG, "fedavg:MoonClient", "MOON: stay near the global features"),
        defaults=_trains("sgd", 0.03, 2, rounds=100, mu=0.1),
        on_images={"learning_rate": 0.01, "mu": 5.0},
    ),
    "pfnm": Method(
        "pfnm:PfnmClient",
        "pfnm:Pfnm",
        "weights and class counts",
        "PFNM: match and fuse hidden units",
        defaults=_trains("adam", 0.001, 25),
        prefix="pfnm",
        exchanges=1,
        options=server_options.pfnm,
    ),
    "clue-style": Method(
        "clue:ClueClient",
        "clue:Clue",
        "class counts, query, some weights",
        "borrow an expert's significant weights for each queried class",
        prefix="clue",
        exchanges=2,
    ),
    "perada": _PERADA,
    "perada-global": _variant(_PERADA, "perada:GlobalPerAdaClient", "PerAda's shared adapter"),
    "fedboost": _FEDBOOST,
    "fedboost-weighted": replace(
        _FEDBOOST,
        summary="FedBoost, sampling the models by their shares",
        options=lambda plan: server_options.fedboost(plan, weighted=True),
    ),
    "fedmd": Method(
        "fedmd:FedMdClient",
        "fedmd:FedMd",
        "logits",
        "FedMD: learn the mean logits on the public set",
        defaults=_trains("sgd", 0.03, 4, rounds=20),
        on_images={"learning_rate": 0.01},
        needs_one_model=False,
    ),
    "fedct": Method(
        "fedct:FedCtClient",
        "fedct:FedCt",
        "labels",
        "FedCT: learn the majority's labels on the public set",
        defaults=_trains("adam", 0.003, 1, rounds=20),
        on_images={"optimiser": "sgd", "learning_rate": 0.01},
        prefix="fedct",
        options=lambda plan: {"least_agreement": plan.settings.fedct_agreement},
        needs_one_model=False,
    ),
    "selective-fd": Method(
        "selective_fd:SelectiveFdClient",
        "selective_fd:SelectiveFd",
        "some probabilities",
        "Selective-FD: learn from the peers to whom an example is familiar",
        defaults=_trains("sgd", 0.01, 1, rounds=20),
        prefix="selective",
        options=lambda plan: {"most_ambiguity": plan.settings.selective_ambiguity},
        needs_one_model=False,
    ),
    "prototypes": Method(
        "prototypes:PrototypeClient",
        "prototypes:Prototypes",
        "class sums and counts",
        "answer with the nearest class mean",
        exchanges=1,
    ),
    "ridge": Method(
        "ridge:RidgeClient",
        "ridge:Ridge",
        "Gram matrix and class sums",
        "solve one ridge regression for all",
        exchanges=1,
        prefix="ridge",
        options=lambda plan: {"penalty": plan.settings.ridge_penalty},
    ),
}
SENDS = {name: method.sends for name, method in METHODS.items()}


def find_method(name: str) -> Method:
    """Return the method that the setting `strategy` names."""
    if name not in METHODS:
        raise FktkeError(f"unknown strategy {name!r}; the strategies are {', '.join(METHODS)}")
    return METHODS[name]


def require_deployable(name: str) -> None:
    """Refuse a method that real sites cannot run."""
    if not find_method(name).is_fktke:
        raise FktkeError(f"{name} runs only in simulation; sites run fktke and fktke-paper")


def with_defaults(settings: Settings, *, images: bool) -> Settings:
    """Fill in the defaults that depend on the method, or on the kind of data."""
    method = find_method(settings.strategy)
    given, defaults = (
        settings.model_fields_set,
        {**method.defaults, **(method.on_images if images else {})},
    )
    changes = {key: value for key, value in defaults.items() if key not in given}
    # Or a setting that is meant for another method would make a finished run look different.
    changes |= {key: RivalSettings.model_fields[key].default for key in method.unused(given)}
    if method.exchanges is not None:
        changes["rounds"] = 1
    if images and settings.backbone == DEFAULT_MODEL:
        changes["backbone"] = IMAGE_MODELS[0]
    return settings.model_copy(update=changes)
