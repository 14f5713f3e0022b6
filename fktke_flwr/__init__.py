"""Text classifiers that teach each other in one exchange of labels.

The names in `__all__` are the public API, which docs/python.md describes. Every module below this
one but `flower` and `methods` is private and may change.
"""

import os
from typing import TYPE_CHECKING

from fktke_flwr.errors import FktkeError
from fktke_flwr.lazy import on_first_use

if TYPE_CHECKING:
    from fktke_flwr.evaluation.results import Results
    from fktke_flwr.memory.traces import Trace
    from fktke_flwr.method.screening.standings import Standing
    from fktke_flwr.predictors.base import Explanation, Predictor
    from fktke_flwr.predictors.loading import load
    from fktke_flwr.simulation.launcher import report, run
    from fktke_flwr.simulation.sweep import compare

__all__ = [
    "Explanation",
    "FktkeError",
    "Predictor",
    "Results",
    "Standing",
    "Trace",
    "compare",
    "load",
    "report",
    "run",
]

# Otherwise transformers asks a hosted service to convert a checkpoint that has no safetensors.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if not TYPE_CHECKING:
    __getattr__ = on_first_use(
        __name__,
        {
            **dict.fromkeys(["report", "run"], ".simulation.launcher"),
            "Explanation": ".predictors.base",
            "Predictor": ".predictors.base",
            "Results": ".evaluation.results",
            "Standing": ".method.screening.standings",
            "Trace": ".memory.traces",
            "compare": ".simulation.sweep",
            "load": ".predictors.loading",
        },
    )
