"""What can be learnt about a checkpoint from its config.json, with no model loaded."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError

from fktke_flwr.data.labels import as_listed, spelling_key
from fktke_flwr.errors import FktkeError, name_some
from fktke_flwr.files import cache_folder, digest

_OR_PREDICTIONS = "let it label the public set, and name that table as `predictions`"
_ADAPTER = "a PEFT adapter; merge it into its base model with `merge_and_unload`, and save that"
_STATIC = (
    "a static model such as model2vec's, with no transformer for a prompt to steer; use the model"
    " that it was distilled from"
)
_PICKLE = (
    "stored as a pickle (.bin); load it with transformers, and `save_pretrained` it as safetensors"
)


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
        folder = Path(self.source)  # The numbered folders are the modules of sentence-transformers.
        files = sorted(
            one for one in [*folder.iterdir(), *folder.glob("[0-9]_*/*")] if one.is_file()
        )
        return digest([_file_digest(file, file.stat().st_ctime_ns) for file in files])

    def file(self, name: str, *, surely: bool = False) -> Path | None:
        """Return one of the model's files, if it has that. The hub is asked at most once.

        Offline, one that the cache knows nothing of counts as absent, but not `surely`.
        """
        if not self.revision:
            return path if (path := Path(self.source, name)).is_file() else None
        absence = cache_folder() / f"{digest('absent', self.revision, name)}.none"
        cached = try_to_load_from_cache(self.source, name, revision=self.revision)
        if cached or absence.exists():
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hf_hub_download(self.source, name, revision=self.revision))
        except OSError as error:
            if _is_not_found(error):
                absence.touch()
            elif surely and constants.HF_HUB_OFFLINE:
                raise FktkeError(
                    f"the cache does not know whether {self.source} has {name}, which says how it"
                    " embeds; use it once without HF_HUB_OFFLINE, or name a folder with a whole"
                    " copy"
                ) from error
            elif not constants.HF_HUB_OFFLINE:
                raise FktkeError(
                    f"the hub cannot be reached for {name} of {self.source}; if the cache holds"
                    " the whole model, set HF_HUB_OFFLINE=1"
                ) from error
        return None

    def json(self, name: str, *, surely: bool = False) -> Any:
        """Return what one of the model's JSON files holds, or `None` without the file."""
        try:
            return (path := self.file(name, surely=surely)) and json.loads(path.read_bytes())
        except ValueError as error:
            raise FktkeError(f"{name} of {self.source} is damaged: {error}") from error

    def load(self, kind: Any, **options: object) -> Any:
        """Return `kind.from_pretrained`, which asks the hub only for what the cache lacks."""
        where: dict[str, object] = {
            "revision": self.revision,
            "trust_remote_code": False,
            **options,
        }
        if self.revision:
            with suppress(Exception):  # Each class fails in its own way on a file that is missing.
                loaded = kind.from_pretrained(self.source, local_files_only=True, **where)
                if not is_empty_tokenizer(loaded):
                    return loaded
        try:
            return kind.from_pretrained(self.source, **where)
        except Exception as error:  # The hub and each architecture raise their own kinds.
            raise FktkeError(self._cause_of(error)) from error

    def _cause_of(self, error: Exception) -> str:
        if "trust_remote_code" in str(error):
            return f"{self.source} needs remote code, which is never run; {_OR_PREDICTIONS}"
        if "safetensors" in str(error) and self.file("pytorch_model.bin"):
            return f"{self.source} is {_PICKLE}"
        return f"cannot load the model {self.source}: {error}"


def is_empty_tokenizer(loaded: Any) -> bool:
    """Tell the tokenizer that transformers makes up when it finds no vocabulary."""
    return hasattr(loaded, "all_special_ids") and len(loaded) <= len(loaded.all_special_ids)


def fixed(name: str, at_commit: str | None) -> str:
    """Return a model's name with the commit that was fixed for it, if one was."""
    return at_commit if at_commit and at_commit.startswith(f"{name}@") else name


def find_checkpoint(source: str, revision: str | None = None) -> Checkpoint:
    """Look up a folder, or a hub name that may end in `@commit`."""
    is_local = revision is None and Path(source).is_dir()
    if Path(source).is_file():
        raise FktkeError(
            f"{source} is a file, and a model is a folder of transformers; {_OR_PREDICTIONS}"
        )
    if is_local and Path(source, "adapter_config.json").exists():
        raise FktkeError(f"{source} is {_ADAPTER}")
    if (
        is_local
        and Path(source, "modules.json").exists()
        and not Path(source, "config.json").exists()
    ):
        raise FktkeError(f"{source} is {_STATIC}")
    if not is_local and "@" in source:
        source, _, revision = source.rpartition("@")
    try:
        path = Path(source, "config.json") if is_local else _download_config(source, revision)
        config = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise FktkeError(f"cannot read the model {source}: {error}") from error
    if config.get("model_type") == "model2vec" or "apply_pca" in config:
        raise FktkeError(f"{source} is {_STATIC}")
    if any(key.startswith("AutoModel") for key in config.get("auto_map", ())):
        raise FktkeError(f"{source} needs remote code, which is never run; {_OR_PREDICTIONS}")
    if config.get("is_encoder_decoder"):
        raise FktkeError(f"{source} is an encoder-decoder; use an encoder or a decoder")
    # transformers leaves its default, two nameless outputs, out of the file.
    names = config.get("id2label") or {
        at: f"LABEL_{at}" for at in range(config.get("num_labels", 2))
    }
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
        if isinstance(
            cached := try_to_load_from_cache(name, "config.json", revision=revision), str
        ):
            return Path(cached)
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except GatedRepoError as error:
        raise OSError(
            "the model is gated; accept its terms on the hub, and set HF_TOKEN"
        ) from error
    except RemoteEntryNotFoundError as error:
        raise OSError(f"it has no config.json, so it may be {_ADAPTER}; or {_STATIC}") from error
    except Exception as error:  # The hub and the network each raise their own kinds.
        cause = str(error).partition("\n")[0]
        raise OSError(f"no folder has this name, and the hub gives no model ({cause})") from error


def _is_not_found(error: BaseException) -> bool:
    """A mirror says so by its status alone, which the hub's library takes for a lost connection."""
    responses = [getattr(one, "response", None) for one in (error, error.__cause__)]
    return any(getattr(one, "status_code", None) == HTTPStatus.NOT_FOUND for one in responses)


def _matching(name: str, labels: Sequence[str]) -> list[int]:
    if name in labels:
        return [labels.index(name)]
    return [at for at, label in enumerate(labels) if spelling_key(label) == spelling_key(name)]


@cache
def _file_digest(path: Path, changed_at: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
