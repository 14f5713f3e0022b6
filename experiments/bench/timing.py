"""Clocks, and the plain transformers code that speed is measured against."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median

import torch
import transformers
from torch import Tensor

from fktke_flwr.models.hardware import Hardware
from fktke_flwr.settings import DEFAULT_MODEL

_BATCH = {"cpu": 64, "cuda": 2048}


def median_seconds(jobs: Mapping[str, Callable[[], object]], times: int) -> dict[str, float]:
    """Time the jobs in turn, so that a busy moment on the machine favours none."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(times):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - started)
    return {name: median(each) for name, each in seconds.items()}


class BareModel:
    """The default backbone, by default on the CPU, with batches sorted by their tokens."""

    def __init__(self, hardware: Hardware | None = None):
        self._hardware = hardware or Hardware()
        self._model = transformers.AutoModel.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
        self._model.to(self._hardware.device)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """Return the mean hidden states, the shortest text's first."""
        encoded = self._tokenizer(list(texts), truncation=True, max_length=256)
        ids, means = sorted(encoded["input_ids"], key=len), []
        size = _BATCH[self._hardware.device]
        for start in range(0, len(ids), size):
            batch = {"input_ids": ids[start : start + size]}
            inputs = self._tokenizer.pad(batch, return_tensors="pt").to(self._hardware.device)
            with self._hardware.autocast():
                hidden = self._model(**inputs).last_hidden_state
                mask = inputs.attention_mask[..., None]
            means.append((hidden * mask).sum(dim=1) / mask.sum(dim=1))
        return torch.cat(means).cpu()
