"""How a client's folder refers to a base model: by its commit on the hub, or by a copy."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fktke_flwr.errors import FktkeError
from fktke_flwr.models.backbone import Backbone, shared_backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.hardware import Hardware


def keep_backbone(model: Backbone, folder: Path) -> Backbone:
    """Copy a model that the hub cannot give back into `folder`, and return the copy."""
    shutil.rmtree(folder, ignore_errors=True)
    model.save(folder)
    return Backbone(find_checkpoint(str(folder)), model.hardware, brought=model.brought)


def describe_backbone(model: Backbone, folder: Path) -> dict[str, Any]:
    """Return what finds a model again, which is on the hub or inside `folder`."""
    source, revision = model.checkpoint.source, model.checkpoint.revision
    return {
        "source": source if revision else Path(source).relative_to(folder).as_posix(),
        "revision": revision,
        "brought": model.brought,
        "identity": model.identity,
    }


def open_backbone(described: Mapping[str, Any], folder: Path, hardware: Hardware) -> Backbone:
    """Load the model that was described, and refuse any other in its place."""
    revision = described["revision"]
    source = described["source"] if revision else str(folder / described["source"])
    if not revision and not Path(source).is_dir():
        raise FktkeError(f"{source} is missing; copy the client's whole folder")
    checkpoint = find_checkpoint(source, revision)
    model = shared_backbone(checkpoint, hardware, brought=described["brought"])
    if model.identity != described["identity"]:
        raise FktkeError(
            f"{source} is the wrong base model: its weights or vocabulary are not those that"
            f" the client in {folder} was trained with"
        )
    return model
