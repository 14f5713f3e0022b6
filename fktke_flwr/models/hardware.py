"""Where models run, in which precision, and on how many threads."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar, get_args

import torch

from fktke_flwr.errors import FktkeError
from fktke_flwr.processes.environment import usable_cores
from fktke_flwr.progress import paced
from fktke_flwr.settings import Device, Precision

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Hardware:
    """A device, whether its matrix products run in bfloat16, and a number of threads."""

    device: str = "cpu"
    bfloat16: bool = False
    threads: int = 1
    float32_only: bool = False
    """Whether float32 was asked for by name, so that not even a first guess may be rounded."""

    @classmethod
    def detect(cls, precision: Precision, threads: int = 1, wanted: Device = "auto") -> "Hardware":
        """Take the GPU if there is one, and bfloat16 only where it is native."""
        if wanted not in get_args(Device) or precision not in get_args(Precision):
            raise FktkeError(
                f"give a device of {get_args(Device)}, and a precision of {get_args(Precision)}"
            )
        device = "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"
        if wanted not in ("auto", device):
            raise FktkeError("device=cuda, but torch finds no GPU")
        bfloat16 = _has_bfloat16(device) if precision == "auto" else precision == "bfloat16"
        return cls(device, bfloat16, threads if device == "cpu" else 1, precision == "float32")

    @classmethod
    def for_training(
        cls, precision: Precision, threads: int, wanted: Device = "auto"
    ) -> "Hardware":
        """Detect, and keep torch to one thread a job, so that no result depends on `threads`.

        Beside a GPU there is one job at a time, and the solvers on the CPU get all the threads.
        """
        hardware = cls.detect(precision, threads, wanted)
        torch.set_num_threads(1 if hardware.device == "cpu" else threads)
        return hardware

    @classmethod
    def for_predicting(cls, precision: Precision, wanted: Device) -> "Hardware":
        """Detect. A CPU embeds in bfloat16 only if that is asked for by name."""
        hardware = cls.detect(precision, wanted=wanted)
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        return hardware.for_answering() if precision == "auto" else hardware

    def for_answering(self) -> "Hardware":
        """Keep a CPU to float32, in which no answer depends on the other texts in its batch."""
        return replace(self, bfloat16=self.bfloat16 and self.device != "cpu")

    @property
    def quickest(self) -> "Hardware":
        """The same, in bfloat16 if the CPU has that and may use it."""
        may_round = self.device == "cpu" and not self.float32_only and _has_bfloat16("cpu")
        return replace(self, bfloat16=True) if may_round else self

    def autocast(self) -> torch.autocast:
        """Return the context in which a transformer runs. Its weights stay in float32."""
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16)

    def map(self, work: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> list[_Result]:
        """Give each thread whole jobs: splitting one would make its sums depend on their number."""
        what = "running the model: batch"
        if self.threads == 1:
            return [work(job) for job in paced(jobs, len(jobs), what)]
        limit = (torch.get_num_threads(),)  # The threads within a job.
        with ThreadPoolExecutor(self.threads, "batch", torch.set_num_threads, limit) as executor:
            return list(paced(executor.map(work, jobs), len(jobs), what))


class ForkSafeLock:
    """A lock that is free in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self.free()
        _LOCKS.add(self)

    def free(self) -> None:
        """Start anew, whoever holds the lock."""
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_LOCKS: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _after_fork() -> None:
    torch.set_num_threads(1)  # OpenMP would wait for ever for the parent's threads.
    for lock in _LOCKS:
        lock.free()


if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(after_in_child=_after_fork)


def _has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Emulated, bfloat16 is several times slower than float32.
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("amx_bf16") or capabilities.get("avx512_bf16"))
