"""How centres travel as confidences on the probes, and the one decoder that gives them back."""

import torch
from torch import Tensor

_AT_A_RIGHT_ANGLE = 0.2  # The confidence for a cosine of 0, since cosines go below that.
_RIDGE = 1e-3  # It keeps a byte's rounding from growing in directions that no probe has.
_CLEAR_OF_NOISE = 3  # Noise's length has a deviation of 0.7, whatever the width.


def confidences_of(centres: Tensor, probes: Tensor) -> Tensor:
    """Return the confidence that each centre gives each probe, [centres, probes]."""
    return (_AT_A_RIGHT_ANGLE + (1 - _AT_A_RIGHT_ANGLE) * centres @ probes.T).clamp(0, 1)


def cosines_of(confidences: Tensor) -> Tensor:
    """Return the cosines that confidences stand for."""
    return (confidences - _AT_A_RIGHT_ANGLE) / (1 - _AT_A_RIGHT_ANGLE)


def decoder(probes: Tensor) -> Tensor:
    """Return the map, [probes, width], from a centre's cosines to the centre, by least squares.

    What all probes have in common is left out, so adding to every confidence gains a peer nothing.
    """
    centred = (probes - probes.mean(dim=0)).double()
    system = centred.T @ centred + _RIDGE * torch.eye(probes.shape[1])
    decoding: Tensor = torch.linalg.solve(system, centred.T).T.float()
    return decoding


def shortened(sums: Tensor) -> Tensor:
    """Return noisy sums, given in deviations of their noise, as centres shorter than 1.

    So a sum's length travels as the scale of its confidences. Noise alone gets a length of a half.
    """
    centres: Tensor = sums / (sums.norm(dim=1, keepdim=True) + sums.shape[1] ** 0.5)
    return centres


def longest_noise(width: int) -> float:
    """Return a length that noise with a deviation of 1 hardly ever has, even after rounding."""
    return float(width**0.5 + _CLEAR_OF_NOISE)


def lengthened(centres: Tensor) -> Tensor:
    """Undo `shortened`. A length that rounding has taken to 1 stands for a very large class."""
    width = centres.shape[1]
    sums: Tensor = centres * width**0.5 / (1 - centres.norm(dim=1, keepdim=True)).clamp(1 / width)
    return sums
