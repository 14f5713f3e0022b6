"""Who said what about which public text."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

SILENT = -1


@dataclass(frozen=True)
class Claims:
    """A label and a confidence for each text and client. Both tensors are [texts, clients]."""

    texts: list[str] = field(default_factory=list)
    clients: list[str] = field(default_factory=list)
    labels: Tensor = field(default_factory=lambda: torch.empty(0, 0, dtype=torch.long))
    confidences: Tensor = field(default_factory=lambda: torch.empty(0, 0))

    def merged(self, newer: "Claims") -> "Claims":
        """Lay `newer` over these claims. Hearing the same thing twice changes nothing.

        Texts keep their rows, and new ones follow in their own order.
        """
        texts = list(dict.fromkeys([*self.texts, *newer.texts]))
        clients = sorted({*self.clients, *newer.clients})
        row_of = {text: row for row, text in enumerate(texts)}
        labels = torch.full((len(texts), len(clients)), SILENT)
        confidences = torch.zeros(len(texts), len(clients))
        for claims in (self, newer):
            last_said = {row_of[text]: at for at, text in enumerate(claims.texts)}
            rows, sources = list(last_said), list(last_said.values())
            for column, client in enumerate(claims.clients):
                labels[rows, clients.index(client)] = claims.labels[sources, column]
                confidences[rows, clients.index(client)] = claims.confidences[sources, column]
        return Claims(texts, clients, labels, confidences)

    def without(self, clients: Collection[str]) -> "Claims":
        """Return the claims of everybody else."""
        kept = [column for column, client in enumerate(self.clients) if client not in clients]
        names = [self.clients[column] for column in kept]
        return Claims(self.texts, names, self.labels[:, kept], self.confidences[:, kept])

    def muting(self, muted: Mapping[str, Sequence[int]]) -> "Claims":
        """Return the claims with some clients silent wherever they gave certain labels."""
        labels = self.labels.clone()
        for client, indices in muted.items():
            said = labels[:, self.clients.index(client)]
            said[torch.isin(said, torch.tensor(indices, dtype=torch.long))] = SILENT
        return Claims(self.texts, self.clients, labels, self.confidences)

    def relabelled(self, new_indices: Sequence[int]) -> "Claims":
        """Return the same claims under another numbering of the labels."""
        renumber = torch.tensor([*new_indices, SILENT])  # SILENT indexes the last entry.
        return Claims(self.texts, self.clients, renumber[self.labels], self.confidences)
