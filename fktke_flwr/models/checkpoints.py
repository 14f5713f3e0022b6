"""What can be learnt about a checkpoint from its config.json, with no model loaded."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download

from fktke_flwr.data.labels import as_listed, spelling_key
from fktke_flwr.errors import FktkeError, name_some
from fktke_flwr.files import digest


@dataclass(frozen=True)
class Checkpoint:
    """A model's folder, or its name on the hub and the commit that the name stands for."""

    source: str
    revision: str | None
    output_names: tuple[str, ...]

    @property
    def version(self) -> str:
        """The commit, or for a folder a digest of its files, which retraining changes."""
        if self.revision:
            return self.revision
        files = sorted(file for file in Path(self.source).iterdir() if file.is_file())
        return digest([_file_digest(file, file.stat().st_ctime_ns) for file in files])


def find_checkpoint(source: str, revision: str | None = None) -> Checkpoint:
    """Look up a folder or a hub name."""
    is_local = revision is None and Path(source).is_dir()
    try:
        path = Path(source, "config.json") if is_local else _download_config(source, revision)
        config = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise FktkeError(f"cannot read the model {source}: {error}") from error
    if config.get("is_encoder_decoder"):
        raise FktkeError(f"{source} is an encoder-decoder; use an encoder or a decoder")
    # transformers leaves its default, two nameless outputs, out of the file.
    names = config.get("id2label", {"0": "LABEL_0", "1": "LABEL_1"})
    in_order = tuple(str(names[index]) for index in sorted(names, key=int))
    return Checkpoint(source, None if is_local else path.parent.name, in_order)


def map_outputs(
    checkpoint: Checkpoint,
    labels: Sequence[str],
    renamed: Mapping[str, str],
    own_names: Mapping[str, str],
) -> list[int]:
    """Return, for each of the checkpoint's outputs, the index of its label in `labels`."""
    if unknown := [name for name in renamed if name not in checkpoint.output_names]:
        raise FktkeError(f"model_labels: {checkpoint.source} has no output {name_some(unknown)}")
    names = [renamed.get(name, name) for name in checkpoint.output_names]
    names = [own_names.get(as_listed(name, own_names), name) for name in names]
    matches = [_matching(name, labels) for name in names]
    if strays := [name for name, found in zip(names, matches, strict=True) if len(found) != 1]:
        raise FktkeError(
            f"the outputs {name_some(strays)} of {checkpoint.source} match no single label of the"
            " federation; rename them under [model_labels], or list them in labels.txt"
        )
    indices = [found[0] for found in matches]
    if repeated := {labels[index] for index in indices if indices.count(index) > 1}:
        raise FktkeError(f"{checkpoint.source} has several outputs for {name_some(repeated)}")
    return indices


def _download_config(name: str, revision: str | None) -> Path:
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except Exception as error:  # The hub and the network each raise their own kinds.
        cause = str(error).partition("\n")[0]
        raise OSError(f"no folder has this name, and the hub gives no model ({cause})") from error


def _matching(name: str, labels: Sequence[str]) -> list[int]:
    if name in labels:
        return [labels.index(name)]
    return [at for at, label in enumerate(labels) if spelling_key(label) == spelling_key(name)]


@cache
def _file_digest(path: Path, changed_at: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
