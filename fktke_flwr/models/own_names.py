"""A client's own names for the federation's labels, of which several may share one label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fktke_flwr.models.head import logistic_regression
from fktke_flwr.tensor_files import TensorFormat

NAMES_FILE = "names.safetensors"
NO_NAME = -1

_FORMAT = TensorFormat("fktke names", version=1)
_NEVER = -1e4
_HAIR = 1e-5


@dataclass(frozen=True)
class OwnNames:
    """Every answer that the client can give, and a linear head among those that share a label."""

    names: list[str]
    labels: Tensor
    """The index of the federation's label that each name stands for."""
    weight: Tensor
    bias: Tensor
    _counts: list[int] = field(init=False)
    """How many names each label has. An ONNX graph needs them as constants."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "_counts", self.labels.bincount().tolist())

    @classmethod
    def fitted(
        cls, labels: Sequence[str], mapped: Mapping[str, str], held: Sequence[str], features: Tensor
    ) -> "OwnNames":
        """Learn the names from examples, which have these `held` names and these features."""
        label_of = {**mapped, **{name: name for name in sorted(set(held) - set(mapped))}}
        names: list[str] = []
        owners: list[int] = []
        weights, biases = [], []
        for at, label in enumerate(labels):
            own = [name for name, shared in label_of.items() if shared == label]
            rows = [row for row, name in enumerate(held) if label_of[name] == label]
            known = {held[row] for row in rows}
            if not known and len(own) != 1:  # Nothing tells which of its names is meant.
                own.append(f"{label} (shared)" if label in label_of and label not in own else label)
                own, known = list(dict.fromkeys(own)), {own[-1]}
            weight = torch.zeros(len(own), features.shape[1])
            bias = torch.tensor([0.0 if name in known or not known else _NEVER for name in own])
            if len(known) > 1:
                targets = torch.tensor([own.index(held[row]) for row in rows])
                weight, bias = logistic_regression(features[rows], targets, weight, bias)
            names, owners = names + own, owners + [at] * len(own)
            weights.append(weight)
            biases.append(bias)
        return cls(names, torch.tensor(owners), torch.cat(weights), torch.cat(biases))

    @classmethod
    def read(cls, folder: Path) -> "OwnNames | None":
        """Return the names in a client's folder, if the client has any of its own."""
        if not (folder / NAMES_FILE).exists():
            return None
        header, tensors = _FORMAT.read(folder / NAMES_FILE)
        return cls(header["names"], **tensors)

    def write(self, folder: Path) -> None:
        """Keep the names in the client's folder."""
        tensors = {"labels": self.labels, "weight": self.weight, "bias": self.bias}
        _FORMAT.write(folder / NAMES_FILE, {"names": self.names}, tensors)

    def only_name(self, label: int) -> str | None:
        """Return the client's name for a label, unless it has several."""
        places = (self.labels == label).nonzero()[:, 0].tolist()
        return self.names[places[0]] if len(places) == 1 else None

    def shares(self, features: Tensor, fixed: Tensor) -> Tensor:
        """Return each name's share of its label, [texts, names]. `fixed` names settle some rows."""
        scores = features @ self.weight.T + self.bias
        scores += -2 * _NEVER * one_hot(fixed + 1, len(self.names) + 1)[:, 1:]
        parts = scores.split(self._counts, dim=1)
        return torch.cat([part.softmax(dim=1) for part in parts], dim=1)

    def best(self, shares: Tensor, labels: Tensor) -> Tensor:
        """Return for each text the likeliest name of the label that it was given."""
        return shares.masked_fill(self.labels != labels[:, None], -1).argmax(dim=1)

    def probabilities(self, shares: Tensor, of_labels: Tensor) -> Tensor:
        """Deal each label's probability to its names. The best label's best name stays first."""
        top, labels = of_labels.max(dim=1, keepdim=True)
        dealt, is_sibling = shares * of_labels[:, self.labels], self.labels == labels
        winner = one_hot(self.best(shares, labels[:, 0]), len(self.names))
        own = (dealt * winner).sum(dim=1, keepdim=True)
        rival = dealt.masked_fill(is_sibling, 0).amax(dim=1, keepdim=True)
        taken = ((rival + _HAIR - own) / (top - own).clamp(min=_HAIR)).clamp(0, 1)
        return dealt.lerp(top * winner, taken * is_sibling)
