"""Where models run, in which precision, and on how many threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import torch

from fktke_flwr.errors import FktkeError
from fktke_flwr.settings import Device, Precision

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Hardware:
    """A device, whether its matrix products run in bfloat16, and a number of threads."""

    device: str = "cpu"
    bfloat16: bool = False
    threads: int = 1

    @classmethod
    def detect(cls, precision: Precision, threads: int = 1, wanted: Device = "auto") -> "Hardware":
        """Take the GPU if there is one, and bfloat16 only where it is native."""
        device = "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"
        if wanted not in ("auto", device):
            raise FktkeError("device=cuda, but torch finds no GPU")
        bfloat16 = _has_bfloat16(device) if precision == "auto" else precision == "bfloat16"
        return cls(device, bfloat16, threads if device == "cpu" else 1)

    @classmethod
    def for_training(
        cls, precision: Precision, threads: int, wanted: Device = "auto"
    ) -> "Hardware":
        """Detect, and keep torch to one thread a job, so that no result depends on `threads`."""
        torch.set_num_threads(1)
        return cls.detect(precision, threads, wanted)

    def for_answering(self) -> "Hardware":
        """Keep a CPU to float32, in which no answer depends on the other texts in its batch."""
        return replace(self, bfloat16=self.bfloat16 and self.device != "cpu")

    def autocast(self) -> torch.autocast:
        """Return the context in which a transformer runs. Its weights stay in float32."""
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16)

    def map(self, work: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> list[_Result]:
        """Give each thread whole jobs: splitting one would make its sums depend on their number."""
        if self.threads == 1:
            return [work(job) for job in jobs]
        limit = (torch.get_num_threads(),)  # The threads within a job.
        with ThreadPoolExecutor(self.threads, "batch", torch.set_num_threads, limit) as executor:
            return list(executor.map(work, jobs))


def _has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Emulated, bfloat16 is several times slower than float32.
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("amx_bf16") or capabilities.get("avx512_bf16"))
