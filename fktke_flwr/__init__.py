"""Text classifiers that teach each other in one exchange of labels.

The names in `__all__` are the public API, which docs/api.md describes. Every module below this
one is private and may change.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from fktke_flwr.errors import FktkeError

if TYPE_CHECKING:
    from fktke_flwr.evaluation.results import Results
    from fktke_flwr.memory.screening import Standing
    from fktke_flwr.memory.traces import Trace
    from fktke_flwr.predictor import Explanation, Predictor, load
    from fktke_flwr.simulation.launcher import report, run

__all__ = [
    "Explanation",
    "FktkeError",
    "Predictor",
    "Results",
    "Standing",
    "Trace",
    "load",
    "report",
    "run",
]

# Otherwise transformers asks a hosted service to convert a checkpoint that has no safetensors.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_MODULES = {
    "Explanation": "predictor",
    "Predictor": "predictor",
    "Results": "evaluation.results",
    "Standing": "memory.screening",
    "Trace": "memory.traces",
    "load": "predictor",
    "report": "simulation.launcher",
    "run": "simulation.launcher",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, because torch takes seconds."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name in ("run", "report"):
            import_module(f"{__name__}.processes.environment").import_own_strategies()
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
