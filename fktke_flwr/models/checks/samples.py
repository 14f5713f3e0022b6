"""Tell whether two machines have the same encoder, by what it computes and whatever its name."""

import numpy as np

from fktke_flwr.files import digest
from fktke_flwr.models.checkpoints import Checkpoint

# Invitations and broadcasts hold samples for years, so these never change.
_TEXTS = ["My card was blocked.", "Where is the parcel?", "Acute pain in the left knee", "hello"]
_COORDINATES, _STEPS = 16, 30
_MOST_DISTANCE = 0.1  # Of a sample's length. Rounding gives 0.02, and a fine-tuned twin over 0.3.


def sample_of(checkpoint: Checkpoint) -> str:
    """Return the first coordinates of a few texts' embeddings, a byte each."""
    from fktke_flwr.cache import Entry, cached

    def compute() -> Entry:
        from fktke_flwr.models.backbone import shared_backbone
        from fktke_flwr.models.encoder import Encoder
        from fktke_flwr.models.hardware import Hardware
        from fktke_flwr.models.recipes import Recipe

        encoder = Encoder.unfitted(shared_backbone(checkpoint, Hardware()), Recipe.of(checkpoint))
        rows = encoder.embeddings(_TEXTS)
        return {"sample": rows[:, :_COORDINATES] * rows.shape[1] ** 0.5}

    sample = cached(digest("sample", checkpoint.version), compute)["sample"].numpy()
    return bytes(np.rint(_STEPS * sample).clip(-127, 127).astype(np.int8).data).hex()


def are_alike(one: str, other: str) -> bool:
    """Tell whether two samples differ by no more than processors do."""
    if len(one) != len(other):
        return False
    first, second = (np.frombuffer(bytes.fromhex(part), np.int8) / _STEPS for part in (one, other))
    return bool(np.linalg.norm(first - second) <= _MOST_DISTANCE * np.linalg.norm(first))
