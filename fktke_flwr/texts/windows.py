"""How a text's tokens are cut into a model's windows."""

from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Windows:
    """The size of a model's window, and the special tokens that open and close each one."""

    size: int
    opening: int
    closing: int

    def start(self, ids: list[int], most: int) -> list[int]:
        """Cut a text's tokens after `most`, of which the closing ones stay."""
        return (
            ids if len(ids) <= most else ids[: most - self.closing] + ids[len(ids) - self.closing :]
        )

    def of(self, ids: list[int], max_tokens: int) -> list[list[int]]:
        """Cut a text's tokens into windows of equal length, so that none is a mere stub."""
        if len(ids) <= min(self.size, max_tokens or self.size):
            return [ids]
        marks, end = self.opening + self.closing, len(ids) - self.closing
        words = ids[self.opening : end][: max(1, max_tokens - marks) if max_tokens else None]
        count = -(-len(words) // (self.size - marks))
        cuts = [len(words) * at // count for at in range(count + 1)]
        return [ids[: self.opening] + words[a:b] + ids[end:] for a, b in pairwise(cuts)]
