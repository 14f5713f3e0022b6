"""Open a folder as a predictor, whichever method made it. Only an export does without torch."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fktke_flwr.errors import FktkeError
from fktke_flwr.predictors.base import Predictor
from fktke_flwr.predictors.export import ExportPredictor
from fktke_flwr.predictors.onnx_reader import EXPORT_FILE
from fktke_flwr.settings import Device, Precision

if TYPE_CHECKING:
    from fktke_flwr.models.hardware import Hardware


def load(
    folder: str | Path,
    *,
    prompts: bool = True,
    shared_labels: bool = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> Predictor:
    """Load the classifier in `RUN/clients/NAME`, or an export of it.

    With `prompts=False` the label that the memory recalls is the answer, which saves a pass.
    With `shared_labels` the client answers in the federation's labels, and not in its own names.
    By default it runs on the GPU in bfloat16 if there is one, and otherwise in float32.
    """
    folder = Path(folder).absolute()
    predictor: Predictor
    if (folder / EXPORT_FILE).exists():
        if device not in ("auto", "cpu") or precision not in ("auto", "float32"):
            raise FktkeError(
                f"an export runs on the CPU, as it was written; for device={device} and"
                f" precision={precision}, name the client's folder"
            )
        predictor = ExportPredictor(folder, shared_labels=shared_labels)
    else:
        from fktke_flwr.models.hardware import Hardware

        hardware = Hardware.for_predicting(precision, device)
        predictor = open_predictor(folder, hardware, prompts=prompts, shared_labels=shared_labels)
    choices = {"prompts": prompts, "shared_labels": shared_labels, "device": device}
    predictor._reopen = partial(load, folder, **choices, precision=precision)  # type: ignore[arg-type]
    return predictor


load.__module__ = "fktke_flwr"  # A pickle names this function, and only the public name will stay.


def open_predictor(
    folder: Path,
    hardware: "Hardware",
    *,
    cache: bool = False,
    prompts: bool = True,
    watch: bool = True,
    shared_labels: bool = False,
) -> Predictor:
    """Load a client's folder, whichever method made it.

    With `cache`, features are kept. Without `watch`, the folder is never looked at again.
    """
    from fktke_flwr.memory.store import MemoryStore
    from fktke_flwr.predictors.baseline import BaselinePredictor
    from fktke_flwr.predictors.client import ClientPredictor
    from fktke_flwr.tensor_files import CLASSIFIER_FILE

    if (folder / EXPORT_FILE).exists():
        return ExportPredictor(folder, shared_labels=shared_labels, threads=hardware.threads)
    if not (folder / CLASSIFIER_FILE).exists():
        return ClientPredictor(
            folder, hardware, cache=cache, prompts=prompts, watch=watch, shared_labels=shared_labels
        )
    if not prompts:
        raise MemoryStore(folder).absence()
    return BaselinePredictor(folder, hardware, cache=cache, shared_labels=shared_labels)
