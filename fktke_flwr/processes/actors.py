"""How many Ray actors a simulation or a prediction gets, and each one's share of the machine."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import psutil

from fktke_flwr.errors import FktkeError
from fktke_flwr.settings import Device

_MEMORY_PER_ACTOR = 2 * 1024**3
_ACTORS_PER_GPU = 4
_CGROUP = Path("/sys/fs/cgroup")
_MOST_PREDICTING_PER_NODE = 8


@dataclass(frozen=True)
class Machine:
    """The processors and memory that there are to share out."""

    cpus: int
    gpus: int
    free_memory: int

    @classmethod
    def detect(cls) -> "Machine":
        """Look at this machine, and at a container's limits on it."""
        import torch

        return cls(joblib.cpu_count(), torch.cuda.device_count(), _free_memory())


def federation_config(machine: Machine, clients: int, actors: int) -> str:
    """Return the value of `flwr run --federation-config`. With `actors` at 0, as many as fit."""
    actors = min(actors or _fitting(machine), clients)
    cpus_each = max(1, machine.cpus // actors)
    # Flower starts as many actors as Ray can hold.
    whole = f"init-args-num-cpus={actors * cpus_each} init-args-num-gpus={machine.gpus}"
    return f"{_resources(machine, clients, actors)} {whole}"


def cluster_config(nodes: Sequence[Machine], clients: int, actors: int) -> str:
    """Return the same option for a cluster, whose smallest node sets every actor's size."""
    useful = _with_gpus_if_any(nodes)
    smallest = min(useful, key=lambda node: node.cpus)
    on_each = math.ceil(min(actors or clients, clients) / len(useful))
    return _resources(smallest, clients, on_each if actors else min(on_each, _fitting(smallest)))


def prediction_shares(nodes: Sequence[Machine], device: Device = "auto") -> list[tuple[int, int]]:
    """Return each actor's CPUs and GPUs."""
    if device == "cpu":
        nodes = [replace(node, gpus=0) for node in nodes]
    elif device == "cuda" and not any(node.gpus for node in nodes):
        raise FktkeError("device=cuda, but no node of Ray's has a GPU")
    shares = []
    for node in _with_gpus_if_any(nodes):
        actors = min(node.gpus or min(_fitting(node), _MOST_PREDICTING_PER_NODE), node.cpus)
        shares += [(node.cpus // actors, min(1, node.gpus))] * actors
    return shares


def _free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    # With no limit, the file is missing or says "max".
    with suppress(OSError, ValueError, KeyError):
        held = dict(map(str.split, (_CGROUP / "memory.stat").read_text().splitlines()))["anon"]
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(held))
    return free


def _with_gpus_if_any(nodes: Sequence[Machine]) -> Sequence[Machine]:
    return [node for node in nodes if node.gpus] or nodes


def _fitting(machine: Machine) -> int:
    processors = min(machine.cpus, _ACTORS_PER_GPU * machine.gpus or machine.cpus)
    return max(1, min(processors, machine.free_memory // _MEMORY_PER_ACTOR))


def _resources(machine: Machine, clients: int, actors: int) -> str:
    # Rounded down, or the last actor on a GPU would not quite fit.
    gpu_share = math.floor(100 / math.ceil(actors / machine.gpus)) / 100 if machine.gpus else 0.0
    values = {
        "num-supernodes": clients,
        "client-resources-num-cpus": max(1, machine.cpus // actors),
        "client-resources-num-gpus": gpu_share,
    }
    return " ".join(f"{key}={value}" for key, value in values.items())
