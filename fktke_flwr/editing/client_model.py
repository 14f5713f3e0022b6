"""A client's frozen parts, and how they are kept in its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from fktke_flwr.editing.editor import Editor
from fktke_flwr.models.backbone import Backbone, describe_backbone, open_backbone
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.head import Head
from fktke_flwr.models.recipes import Layers
from fktke_flwr.tensor_files import TensorFormat, under

MODEL_FILE = "model.safetensors"

_FORMAT = TensorFormat("fktke model", version=3)
_FEWEST_FOR_BFLOAT16 = 16  # For fewer texts, rounding the weights takes longer than it saves.
_CLEAR_LEAD = 0.5  # In logits.


@dataclass(frozen=True)
class ClientModel:
    """The task model (backbone and head), the knowledge encoder and the editor."""

    id: str
    """A digest of all that went into training the model."""
    labels: list[str]
    backbone: Backbone
    head: Head
    encoder: Encoder
    editor: Editor
    steers: bool
    """Whether answers go through prompts. Otherwise the recalled label is the answer."""

    def prompted_scores(self, texts: Sequence[str], keys: Tensor, expected: Tensor) -> Tensor:
        """Return the task model's logits for texts, each behind the prompt of its key.

        Where a text's `expected` label wins clearly, rounding cannot matter. So many texts first
        run in bfloat16, if the processor has that, and only the others again in float32.
        """
        prompts, hardware = self.editor.prompts(keys), self.backbone.hardware

        def scores_on(backbone: Backbone, texts: Sequence[str], prompts: Tensor) -> Tensor:
            features = backbone.run_prompted(texts, prompts, self.editor.text_tokens)
            return self.head.scores(features, prompted=True)

        if hardware.quickest == hardware or (expected >= 0).sum() < _FEWEST_FOR_BFLOAT16:
            return scores_on(self.backbone, texts, prompts)
        scores = scores_on(self.backbone.on(hardware.quickest), texts, prompts)
        best = scores.topk(2, dim=1)
        is_clear = (best.indices[:, 0] == expected) & (-best.values.diff()[:, 0] > _CLEAR_LEAD)
        if doubtful := (~is_clear).nonzero()[:, 0].tolist():
            again = [texts[row] for row in doubtful]
            scores[doubtful] = scores_on(self.backbone, again, prompts[doubtful])
        return scores

    def save(self, folder: Path) -> None:
        """Write the head and editor. Base models are on the hub, or already inside `folder`."""
        header = {
            "id": self.id,
            "labels": self.labels,
            "backbone": describe_backbone(self.backbone, folder),
            "encoder": describe_backbone(self.encoder.backbone, folder),
            "encoder_layers": self.encoder.layers.activations,
            "text_tokens": self.editor.text_tokens,
            "steers": self.steers,
        }
        tensors = {
            "encoder.offset": self.encoder.offset,
            **{f"layers.{name}": tensor for name, tensor in self.encoder.layers.weights.items()},
            **{f"head.{name}": tensor for name, tensor in vars(self.head).items()},
            **{f"editor.{name}": tensor for name, tensor in self.editor.state_dict().items()},
        }
        _FORMAT.write(folder / MODEL_FILE, header, tensors)

    @classmethod
    def load(cls, folder: Path, hardware: Hardware) -> "ClientModel":
        """Read what `save` wrote, and refuse a base model other than the one trained with."""
        header, tensors = _FORMAT.read(folder / MODEL_FILE)
        backbone = open_backbone(header["backbone"], folder, hardware)
        is_shared = header["encoder"] == header["backbone"]
        encoder = Encoder(
            backbone if is_shared else open_backbone(header["encoder"], folder, hardware),
            tensors["encoder.offset"],
            Layers(tuple(header.get("encoder_layers", ())), under("layers.", tensors)),
        )
        weights = under("editor.", tensors)
        editor = Editor(
            weights["codes"],
            text_width=len(encoder.offset),
            word_width=backbone.word_width,
            prompt_tokens=len(weights["prompt_offsets"]),
            text_tokens=header.get("text_tokens", 0),
        )
        editor.load_state_dict(weights)
        editor.requires_grad_(False).to(hardware.device)
        head = Head(**under("head.", tensors)).to(hardware.device)
        steers = header.get("steers", editor.has_prompts)
        return cls(header["id"], header["labels"], backbone, head, encoder, editor, steers)


def stored_id(folder: Path) -> str | None:
    """Return the id of the model in `folder`, if there is one."""
    path = folder / MODEL_FILE
    return str(_FORMAT.read(path)[0]["id"]) if path.exists() else None
