"""How many Ray actors a simulation gets, and each one's share of the machine."""

import math
from dataclasses import dataclass

import joblib
import psutil

_MEMORY_PER_ACTOR = 2 * 1024**3
_ACTORS_PER_GPU = 4


@dataclass(frozen=True)
class Machine:
    """What there is to share out."""

    cpus: int
    gpus: int
    free_memory: int

    @classmethod
    def detect(cls) -> "Machine":
        """Look at this machine, and at a container's limits on it."""
        import torch

        return cls(joblib.cpu_count(), torch.cuda.device_count(), psutil.virtual_memory().available)


def federation_config(machine: Machine, clients: int, actors: int) -> str:
    """Return the value of `flwr run --federation-config`. With `actors` at 0, as many as fit."""
    if not actors:
        processors = min(machine.cpus, _ACTORS_PER_GPU * machine.gpus or machine.cpus)
        actors = max(1, min(processors, machine.free_memory // _MEMORY_PER_ACTOR))
    actors = min(actors, clients)
    cpus_each = max(1, machine.cpus // actors)
    # Rounded down, or the last actor on a GPU would not quite fit.
    gpu_share = math.floor(100 / math.ceil(actors / machine.gpus)) / 100 if machine.gpus else 0.0
    values = {
        "num-supernodes": clients,
        "client-resources-num-cpus": cpus_each,
        "client-resources-num-gpus": gpu_share,
        "init-args-num-cpus": actors * cpus_each,  # Flower starts as many actors as Ray can hold.
    }
    return " ".join(f"{key}={value}" for key, value in values.items())
