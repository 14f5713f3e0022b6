"""Read broadcasts at a site, and decode them under the labels and the public texts of today."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from fktke_flwr.clients.broadcasting import unpacked
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.hearing import as_centres, decoded, with_claims
from fktke_flwr.clients.private_claims import from_named_probes
from fktke_flwr.deployment.broadcast_file import Verified
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import digest
from fktke_flwr.memory import migration
from fktke_flwr.memory.heard import Heard
from fktke_flwr.method.summaries import Summary
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.checks.samples import are_alike, sample_of
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.vocabulary import probe_texts, whole_words
from strategies.messages import CONFIDENCE_LEVELS


@dataclass(frozen=True)
class FileReader:
    """A site's reader of its own and its peers' files."""

    site: SiteFolder
    invitation: Invitation

    def read(self, path: Path, *, was_trusted: bool = False) -> Verified:
        """Return a file that a trusted site has signed, with the same encoder as this site's."""
        key_of = None if was_trusted else self.site.partners.key_of
        read = Verified.read(path, self.invitation, len(self._probes), key_of)
        file = read.file
        if (file.probes and file.probes != digest(self._probes_of(read))) or (
            file.encoder_sample and not are_alike(file.encoder_sample, self.encoder_sample)
        ):
            raise FktkeError(
                f"{path} was made with another encoder than this site's; {file.site} or this site"
                " has the wrong model in its encoder_folder"
            )
        return read

    def claims(self, read: Verified) -> Iterator[tuple[str, str, float]]:
        """Yield the text, the label and the confidence of every claim. A probe has one a centre."""
        said, labels, is_older = read.said, list(read.edition.labels), read.file.has_named_probes
        texts = [*self.invitation.public_set.texts, "(a text that is no longer public)"]
        on_texts = zip(self._rows(read), said.labels, said.confidences.tolist(), strict=True)
        yield from ((texts[row], labels[at], one) for row, at, one in on_texts)
        if said.on_probes:
            rows = unpacked(said.on_probes)
            centres, confidences = migration.by_centre(*rows) if is_older else rows
            levels = (CONFIDENCE_LEVELS * confidences).round().T.tolist()
            for text, column in zip(self._probes_of(read), levels, strict=True):
                for at, level in zip(centres.tolist(), column, strict=True):
                    if level or not is_older:
                        yield text, labels[at], level / CONFIDENCE_LEVELS

    def summary(self, read: Verified, encoder: Encoder) -> Summary | None:
        """Return a file's centres, under the labels that it was written with."""
        if not read.said.on_probes:
            return None
        said, edition = unpacked(read.said.on_probes), read.edition
        if read.file.has_named_probes:
            return from_named_probes(said, edition.labels, encoder, is_noisy=edition.is_private)
        return decoded({"": said}, encoder.cached_embeddings(self._probes))[""]

    def laid_over(
        self, heard: Heard, files: Iterable[Verified], context: ClientContext, encoder: Encoder
    ) -> Heard:
        """Put each file in place of all that its site had said."""
        embed, today = encoder.cached_embeddings, list(context.labels)
        row_of = {text: row for row, text in enumerate(context.public)}
        invited = [*(row_of.get(text, -1) for text in self.invitation.public_set.texts), -1]
        said, centres = {}, {}
        for read in files:
            peer, names = read.file.site, list(read.edition.labels)
            indices = torch.tensor(context.indices_of(names))
            (labels, confidences) = unpacked(read.said)
            rows = torch.tensor(invited)[self._rows(read)]
            is_kept = (rows >= 0) & (indices[labels] >= 0)
            said[peer] = (
                torch.zeros(len(context.public), dtype=torch.long),
                torch.zeros(len(context.public)),
            )
            for part, values in zip(said[peer], (indices[labels], confidences), strict=True):
                part[rows[is_kept]] = values[is_kept]
            if context.probes and (summary := self.summary(read, encoder)):
                as_sent = as_centres(
                    {peer: summary}, names, context, embed, is_noisy=read.edition.is_private
                )
                centres[peer] = as_sent.relabelled(names, indices.tolist(), today)
        heard = with_claims(heard.without(said), context, range(len(context.public)), said, embed)
        return replace(heard, centres=sum(centres.values(), heard.centres))

    @cached_property
    def encoder_sample(self) -> str:
        """A sample of what the site's encoder computes."""
        return sample_of(find_checkpoint(self.site.encoder))

    def _rows(self, read: Verified) -> list[int]:
        rows = read.edition.rows
        return list(range(read.edition.public_size)) if rows is None else rows

    def _probes_of(self, read: Verified) -> list[str]:
        if not read.file.has_named_probes:
            return self._probes
        words = whole_words(find_checkpoint(self.site.encoder))
        return migration.named_probes(words, read.edition.labels)

    @cached_property
    def _probes(self) -> list[str]:
        with suppress(
            FktkeError
        ):  # An encoder with no whole words serves a federation without them.
            return probe_texts(find_checkpoint(self.site.encoder))
        return []
