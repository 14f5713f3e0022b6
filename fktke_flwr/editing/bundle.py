"""A client's frozen parts, and how they are kept in its folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from fktke_flwr.editing.editor import Editor
from fktke_flwr.errors import FktkeError
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.head import Head
from fktke_flwr.records import RecordFormat

FILE_NAME = "model.safetensors"

_FORMAT = RecordFormat("fktke model", version=1)


@dataclass(frozen=True)
class Bundle:
    """The task model (backbone and head), the knowledge encoder and the editor."""

    id: str
    """A digest of all that went into training it."""
    labels: list[str]
    backbone: Backbone
    head: Head
    encoder: Encoder
    editor: Editor

    def save(self, folder: Path) -> None:
        """Write the head and editor. Base models are on the hub, or already inside `folder`."""
        header = {
            "id": self.id,
            "labels": self.labels,
            "backbone": _describe(self.backbone, folder),
            "encoder": _describe(self.encoder.backbone, folder),
        }
        tensors = {
            "encoder.offset": self.encoder.offset,
            **{f"head.{name}": tensor for name, tensor in vars(self.head).items()},
            **{f"editor.{name}": tensor for name, tensor in self.editor.state_dict().items()},
        }
        _FORMAT.write(folder / FILE_NAME, header, tensors)

    @classmethod
    def load(cls, folder: Path, hardware: Hardware) -> "Bundle":
        """Read what `save` wrote, and refuse a base model other than the one trained with."""
        header, tensors = _FORMAT.read(folder / FILE_NAME)
        backbone = _open(header["backbone"], folder, hardware)
        is_shared = header["encoder"] == header["backbone"]
        encoder = Encoder(
            backbone if is_shared else _open(header["encoder"], folder, hardware),
            tensors["encoder.offset"],
        )
        weights = _under("editor.", tensors)
        editor = Editor(
            weights["codes"],
            text_width=encoder.backbone.width,
            word_width=backbone.word_width,
            prompt_tokens=len(weights["prompt_offsets"]),
        )
        editor.load_state_dict(weights)
        head = Head(**_under("head.", tensors))
        return cls(
            header["id"], header["labels"], backbone, head, encoder, editor.requires_grad_(False)
        )


def stored_id(folder: Path) -> str | None:
    """Return the id of the bundle in `folder`, if there is one."""
    path = folder / FILE_NAME
    return str(_FORMAT.read(path)[0]["id"]) if path.exists() else None


def _describe(model: Backbone, folder: Path) -> dict[str, Any]:
    source, revision = model.checkpoint.source, model.checkpoint.revision
    return {
        "source": source if revision else Path(source).relative_to(folder).as_posix(),
        "revision": revision,
        "brought": model.brought,
        "identity": model.identity,
    }


def _open(described: Mapping[str, Any], folder: Path, hardware: Hardware) -> Backbone:
    revision = described["revision"]
    source = described["source"] if revision else str(folder / described["source"])
    if not revision and not Path(source).is_dir():
        raise FktkeError(f"{source} is missing; copy the client's whole folder")
    model = Backbone(find_checkpoint(source, revision), hardware, brought=described["brought"])
    if model.identity != described["identity"]:
        raise FktkeError(
            f"{source} is the wrong base model: its weights or vocabulary are not those that"
            f" {folder / FILE_NAME} was trained with"
        )
    return model


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {n.removeprefix(prefix): tensor for n, tensor in tensors.items() if n.startswith(prefix)}
