"""What the parties of a baseline all derive from the public set, with no message."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from fktke_flwr.cache import cached
from fktke_flwr.data.examples import Examples
from fktke_flwr.files import digest
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.baselines import vision
from fktke_flwr.models.baselines.featurizers import Featurizer, ImageFeaturizer, TextFeaturizer
from fktke_flwr.models.baselines.networks import Architecture, Network, in_batches
from fktke_flwr.models.checkpoints import Checkpoint, find_checkpoint
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.settings import IMAGE_MODELS
from fktke_flwr.texts.passages import Reading


@dataclass(frozen=True)
class SharedSetup:
    """The featurizer, the first weights and the frozen features that go with a model."""

    model: str
    labels: Mapping[str, str]
    read_public: Callable[[], Examples]
    image_size: int
    seed: int
    hardware: Hardware
    reading: Reading

    @property
    def label_count(self) -> int:
        """How many labels the federation has."""
        return len(self.labels)

    @cached_property
    def featurizer(self) -> Featurizer:
        """The step from examples to a network's inputs."""
        if self.model in IMAGE_MODELS:
            return ImageFeaturizer(self.image_size)
        checkpoint = find_checkpoint(self.model)
        backbone = _frozen_backbone(checkpoint, checkpoint.version, self.hardware)
        return TextFeaturizer.fitted(backbone.with_reading(self.reading), self.public, self.labels)

    @cached_property
    def public(self) -> Examples:
        """The public set."""
        return self.read_public()

    @cached_property
    def architecture(self) -> Architecture:
        """The task model's architecture: a whole network for images, and a head for texts."""
        if isinstance(self.featurizer, TextFeaturizer):
            return Architecture("none", self.featurizer.backbone.width, self.label_count)
        body = next(name for name in IMAGE_MODELS if name == self.model)
        return Architecture(body, vision.WIDTHS[body], self.label_count)

    @property
    def head_architecture(self) -> Architecture:
        """The architecture of a head on `frozen_features`."""
        if isinstance(self.featurizer, TextFeaturizer):
            return self.architecture
        return Architecture("none", vision.WIDTHS["patches"], self.label_count)

    def first_network(self, architecture: Architecture) -> Network:
        """Return the network that every client starts from."""
        return Network(architecture, self.seed).to(self.hardware.device)

    def frozen_features(self, examples: Examples) -> Tensor:
        """Return the features under the one encoder that all share and none trains."""
        if isinstance(self.featurizer, TextFeaturizer):
            return self.featurizer.transform(examples)
        return cached(
            digest("patch features", self._bank_key, examples.texts),
            lambda: {"features": in_batches(self._bank, self.featurizer.transform(examples))},
            examples.texts,
        )["features"]

    def on_frozen_encoder(self, network: Network) -> Network:
        """Turn a network on `frozen_features` into one on the featurizer's inputs."""
        if isinstance(self.featurizer, TextFeaturizer):
            return network
        whole = network.grown_into(replace(network.architecture, body="patches"))
        whole.extractor[0].load_state_dict(self._bank.state_dict())
        return whole

    @property
    def _bank_key(self) -> str:
        return digest(self.public.texts, self.image_size, self.seed, torch.__version__)

    @cached_property
    def _bank(self) -> vision.PatchBank:
        def fit() -> dict[str, Tensor]:
            public = self.featurizer.transform(self.public)
            return vision.PatchBank.fitted(public, self.seed).state_dict()

        bank = vision.PatchBank()
        bank.load_state_dict(cached(digest("patch bank", self._bank_key), fit))
        return bank


@lru_cache(maxsize=1)
def _frozen_backbone(checkpoint: Checkpoint, version: str, hardware: Hardware) -> Backbone:
    """Loading takes longer than a round does, so an actor keeps the last one."""
    return Backbone(checkpoint, hardware)
