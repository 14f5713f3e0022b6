"""What a baseline leaves a client with, and how that is kept in its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fktke_flwr.models.backbone import describe_backbone, keep_backbone, open_backbone
from fktke_flwr.models.baselines.featurizers import Featurizer, ImageFeaturizer, TextFeaturizer
from fktke_flwr.models.baselines.networks import Architecture, Network
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.head import Head
from fktke_flwr.tensor_files import CLASSIFIER_FILE, TensorFormat, under

_FORMAT = TensorFormat("fktke classifier", version=3)


@dataclass(frozen=True)
class Ensemble:
    """A mixture of networks, most often of one. A specialist may overrule it on its own class."""

    members: Sequence[Network]
    shares: Sequence[float] = (1.0,)
    specialists: Mapping[int, Network] = field(default_factory=dict)

    def probabilities(self, inputs: Tensor) -> Tensor:
        """Return [inputs, labels]."""
        pairs = zip(self.shares, self.members, strict=True)
        best = torch.stack([share * one.logits(inputs).softmax(1) for share, one in pairs]).sum(0)
        for label, specialist in self.specialists.items():
            opinion = specialist.logits(inputs).softmax(dim=1)
            wins = (opinion.argmax(dim=1) == label) & (opinion[:, label] > best.amax(dim=1))
            best[wins] = opinion[wins]
        return best


@dataclass(frozen=True)
class Classifier:
    """A client's model from before the federation, and the one from after."""

    owner: str
    labels: list[str]
    featurizer: Featurizer
    local: Network
    learnt: Ensemble

    def save(self, folder: Path) -> None:
        """Write the classifier, with a copy of the backbone if the hub does not have that."""
        networks = [self.local, *self.learnt.members, *self.learnt.specialists.values()]
        header: dict[str, Any] = {
            "owner": self.owner,
            "labels": self.labels,
            "networks": [asdict(network.architecture) for network in networks],
            "shares": list(self.learnt.shares),
            "specialists": list(self.learnt.specialists),
        }
        tensors = {
            f"{at}.{name}": tensor.clone()  # The local model may be a member too.
            for at, network in enumerate(networks)
            for name, tensor in network.state_dict().items()
        }
        if isinstance(self.featurizer, ImageFeaturizer):
            header["image_size"] = self.featurizer.side
        else:
            backbone = self.featurizer.backbone
            if not backbone.checkpoint.revision:
                backbone = keep_backbone(backbone, folder / "backbone")
            header["backbone"] = describe_backbone(backbone, folder)
            standard = vars(self.featurizer.standard)  # Stored files have the prefix "reader".
            tensors |= {f"reader.{name}": one for name, one in standard.items()}
        _FORMAT.write(folder / CLASSIFIER_FILE, header, tensors)

    @classmethod
    def load(cls, folder: Path, hardware: Hardware) -> "Classifier":
        """Read what `save` wrote."""
        header, tensors = _FORMAT.read(folder / CLASSIFIER_FILE)
        networks = [Network(Architecture(**described)) for described in header["networks"]]
        for at, network in enumerate(networks):
            network.to(hardware.device).eval().load_state_dict(under(f"{at}.", tensors))
        featurizer: Featurizer
        if "backbone" in header:
            backbone = open_backbone(header["backbone"], folder, hardware)
            featurizer = TextFeaturizer(backbone, Head(**under("reader.", tensors)))
        else:
            featurizer = ImageFeaturizer(header["image_size"])
        local, *others = networks
        count = len(header["shares"])
        specialists = dict(zip(header["specialists"], others[count:], strict=True))
        learnt = Ensemble(others[:count], header["shares"], specialists)
        return cls(header["owner"], header["labels"], featurizer, local, learnt)
