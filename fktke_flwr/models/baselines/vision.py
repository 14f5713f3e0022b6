"""Bodies that turn pixels, [images, side, side, 3] in 0 to 255, into features."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, conv2d, normalize

_CNN_CHANNELS = (3, 16, 32, 64)
_CNN_GRID = 4
_PATCHES, _PATCH_SIDE, _PATCH_GRID = 64, 5, 2
_SAMPLED_PATCHES = 20_000
_WHITENING_FLOOR = 0.1
_IMAGES_TO_STANDARDISE = 500

WIDTHS = {"cnn": 128, "resnet18": 512, "patches": 2 * _PATCHES * _PATCH_GRID**2}


def body(name: str) -> nn.Module:
    """Return an untrained body, whose output has `WIDTHS[name]` features."""
    return {"cnn": _SmallCnn, "resnet18": _ResNet18, "patches": PatchBank}[name]()


class PatchBank(nn.Module):
    """A frozen encoder that needs no label: filters cut from the public images, and whitened.

    The bank stands in for a pretrained encoder, after Coates, Lee and Ng (2011).
    """

    filters: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(_PATCHES, 3, _PATCH_SIDE, _PATCH_SIDE))
        self.register_buffer("mean", torch.zeros(WIDTHS["patches"]))
        self.register_buffer("spread", torch.ones(WIDTHS["patches"]))

    @classmethod
    def fitted(cls, public: Tensor, seed: int) -> "PatchBank":
        """Return the bank that every client derives from the public images."""
        generator = torch.Generator().manual_seed(seed)
        windows = public.unfold(1, _PATCH_SIDE, 1).unfold(2, _PATCH_SIDE, 1)
        places = [
            torch.randint(n, (_SAMPLED_PATCHES,), generator=generator) for n in windows.shape[:3]
        ]
        patches = _centred(windows[*places]).flatten(1)
        patches -= patches.mean(dim=0)
        variances, axes = torch.linalg.eigh(patches.T.cov())
        whitening = axes * (variances + _WHITENING_FLOOR).rsqrt() @ axes.T
        bank = cls()
        bank.filters = (normalize(patches[:_PATCHES] @ whitening) @ whitening).view_as(bank.filters)
        features = bank(public[:_IMAGES_TO_STANDARDISE])
        bank.mean, bank.spread = features.mean(dim=0), features.std(dim=0, correction=0) + 1e-3
        return bank

    def forward(self, pixels: Tensor) -> Tensor:
        """Return each filter's mean response, of either sign, in each quarter of an image."""
        responses = conv2d(_channels_first(pixels), self.filters)
        means = [adaptive_avg_pool2d(one.relu(), _PATCH_GRID) for one in (responses, -responses)]
        return (torch.cat(means, dim=1).flatten(1).sqrt() - self.mean) / self.spread


class _SmallCnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in pairwise(_CNN_CHANNELS):
            convolution = nn.Conv2d(before, after, kernel_size=3, padding=1)
            self.layers += nn.Sequential(
                convolution, nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU()
            )
        dense = nn.Linear(_CNN_CHANNELS[-1] * _CNN_GRID**2, WIDTHS["cnn"])
        self.layers += nn.Sequential(
            nn.AdaptiveAvgPool2d(_CNN_GRID), nn.Flatten(), dense, nn.ReLU()
        )

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.layers(_channels_first(pixels))
        return features


class _ResNet18(nn.Module):
    def __init__(self) -> None:
        from transformers import ResNetConfig, ResNetModel

        super().__init__()
        config = ResNetConfig(
            layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
        )
        self.model = ResNetModel(config)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.model(_channels_first(pixels)).pooler_output
        return features.flatten(1)


def _centred(pixels: Tensor) -> Tensor:
    return (pixels.float() - 128) / 64


def _channels_first(pixels: Tensor) -> Tensor:
    return _centred(pixels).permute(0, 3, 1, 2)
