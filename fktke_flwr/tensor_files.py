"""The container of everything stored as tensors: versioned, checksummed and free of pickle."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import write_atomically

CLASSIFIER_FILE = "classifier.safetensors"
"""A client's folder has this in place of a model and a memory, if a baseline made it."""


@dataclass(frozen=True)
class TensorFormat:
    """A kind of safetensors file that holds a JSON header beside its tensors."""

    name: str
    version: int

    def write(self, path: Path, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        """Replace `path` atomically."""
        content = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        content["header"] = _pack(header)
        envelope = {"format": self.name, "version": self.version, "checksum": _checksum(content)}
        write_atomically(path, safetensors.torch.save({**content, "envelope": _pack(envelope)}))

    def read(self, path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the header and tensors, or refuse the file by name."""
        try:
            # One read, so that a writer that replaces the file cannot give us half of each.
            tensors = safetensors.torch.load(path.read_bytes())
            envelope = _unpack(tensors.pop("envelope"))
            if envelope["format"] != self.name:
                raise ValueError(f"the file holds a {envelope['format']}, not a {self.name}")
            if envelope["version"] > self.version:
                raise FktkeError(
                    f"{path} has format version {envelope['version']}, which is newer than this"
                    f" program's {self.version}; upgrade fktke"
                )
            if envelope["checksum"] != _checksum(tensors):
                raise ValueError("the checksum does not match")
            return _unpack(tensors.pop("header")), tensors
        except OSError as error:
            raise FktkeError(f"{path}: {error.strerror}") from error
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            raise FktkeError(f"{path} is damaged: {error}") from error


def tensor_digest(tensor: Tensor) -> str:
    """Return the SHA-256 of a tensor's shape, type and values."""
    values = tensor.detach().cpu().contiguous().numpy()
    hashed = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
    hashed.update(values.reshape(-1).data)
    return hashed.hexdigest()


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, without it."""
    return {n.removeprefix(prefix): tensor for n, tensor in tensors.items() if n.startswith(prefix)}


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    lines = [f"{name} {tensor_digest(tensors[name])}" for name in sorted(tensors)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _pack(header: Mapping[str, Any]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(header).encode()), dtype=torch.uint8)


def _unpack(packed: Tensor) -> dict[str, Any]:
    return dict(json.loads(packed.numpy().tobytes()))
