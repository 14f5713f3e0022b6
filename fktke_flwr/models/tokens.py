"""Texts as windows of tokens, in one tensor from which batches are cut with no work for each."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

_FIXED_ROWS, _WIDTH_STEP = 128, 16


@dataclass(frozen=True)
class Tokens:
    """Token ids, [texts, longest], padded on the right."""

    ids: Tensor
    lengths: Tensor
    """The lengths stay on the CPU, so that no batch's shape waits for the device."""

    @classmethod
    def of(cls, texts: Sequence[list[int]], device: str, filler: int) -> "Tokens":
        """Pad the texts' ids. A text with none gets the `filler`, or it would have no mean."""
        lengths = np.fromiter(map(len, texts), np.int64)
        ids = np.full((len(texts), lengths.max(initial=1)), filler)
        is_token = np.arange(ids.shape[1]) < lengths[:, None]
        ids[is_token] = np.fromiter(chain.from_iterable(texts), np.int64)
        return cls(torch.from_numpy(ids).to(device), torch.from_numpy(lengths).clamp(min=1))

    def __getitem__(self, rows: Tensor) -> "Tokens":
        lengths = self.lengths[rows]
        on_device = rows.to(self.ids.device, non_blocking=True)
        return Tokens(self.ids[on_device, : int(lengths.max())], lengths)

    def batches(self, most_tokens: int, prompt_tokens: int) -> Iterator[Tensor]:
        """Yield rows of like length, as many at a time as fit in `most_tokens` with padding."""
        lengths, order = (self.lengths + prompt_tokens).sort(stable=True)
        while len(order):
            padded = lengths[:most_tokens] * torch.arange(1, min(len(order), most_tokens) + 1)
            count = max(1, int((padded <= most_tokens).sum()))
            yield order[:count]
            lengths, order = lengths[count:], order[count:]


def fixed_shapes(tokens: Tokens, longest: int) -> Iterator[tuple[Tensor, Tokens]]:
    """Yield rows, and a batch that starts with them and whose shape each row's length decides."""
    widths = (-(-tokens.lengths // _WIDTH_STEP) * _WIDTH_STEP).clamp(max=longest)
    for width in widths.unique().tolist():
        # Every batch has some padding, since a model may take another path without any.
        for rows in (widths == width).nonzero()[:, 0].split(_FIXED_ROWS - 1):
            some, lacking = tokens[rows], _FIXED_ROWS - len(rows)
            ids = pad(some.ids, (0, width - some.ids.shape[1], 0, lacking))
            yield rows, Tokens(ids, pad(some.lengths, (0, lacking), value=1))


def mean_over_windows(features: Tensor, windows_by_text: Sequence[Sized]) -> Tensor:
    """Return a row for each text, given one for each window."""
    if len(features) == len(windows_by_text):
        return features
    counts = torch.tensor(list(map(len, windows_by_text))).to(features.device, non_blocking=True)
    return torch.segment_reduce(features, "mean", lengths=counts, unsafe=True)
