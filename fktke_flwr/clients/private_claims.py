"""A broadcast under `epsilon`. It follows from the kept releases, and from nothing private."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.data.labels import spoken_names
from fktke_flwr.files import digest
from fktke_flwr.memory import migration
from fktke_flwr.method.claims import PrivateClaims, Said, surest
from fktke_flwr.method.probes import lengthened
from fktke_flwr.method.release import Release
from fktke_flwr.method.summaries import Summary
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.vocabulary import whole_words
from fktke_flwr.privacy.accounting import Guarantee
from fktke_flwr.privacy.ledger import Entry, Space
from strategies.messages import CONFIDENCE_LEVELS, MOST_CENTRES, label_type


@dataclass(frozen=True)
class KeptReleases:
    """A ledger's entries, read under the labels and the public set of today."""

    context: ClientContext
    encoder: Encoder
    entries: Sequence[Entry]
    asked: Guarantee

    def summary(self) -> Summary:
        """Return a centre for each label of each release. After years, the oldest are pooled."""
        width, count = len(self.encoder.offset), len(self.context.labels)
        releases = [Release(torch.zeros(0, dtype=torch.long), torch.zeros(0, width), 1)]
        releases += [release.narrowed(width) for _, release in self._releases]
        while (
            torch.cat([one.labels for one in releases]).bincount(minlength=1).max() > MOST_CENTRES
        ):
            releases[1:3] = [Release.pooled(releases[1:3], count)]
        return Summary.of_releases(releases, width)

    def on_public_texts(self) -> Said:
        """Return the claims. Of a release about other public texts, the embedding part is used."""
        context, width = self.context, len(self.encoder.offset)
        public, count = self.encoder.cached_embeddings(context.public), len(context.labels)
        said, whole, narrowed = [(torch.zeros(len(public)), torch.zeros(len(public)))], [], []
        for entry, space in self._placed:
            if entry.confidences and space.public_set == digest(context.public):
                labels, confidences = _older_claims(entry.labels, entry.confidences, space)
                labels = self._indices(space)[labels]
                said.append((labels.clamp(min=0), confidences * (labels >= 0)))
        for (entry, space), release in self._releases:
            if space.public_set != digest(context.public):
                narrowed.append(release.narrowed(width))
            elif not entry.confidences:
                whole.append(release)
        for releases, has_neighbours in ((whole, True), (narrowed, False)):
            if releases and len(public):
                claims = PrivateClaims(public, count, has_neighbours=has_neighbours)
                said.append(claims.of(Release.pooled(releases, count)))
        return surest(said[1:] or said)

    @property
    def unreadable(self) -> int:
        """How many releases were made with another encoder, or in a space that is not known."""
        return sum(bool(one.sums or one.labels is not None) for one in self.entries) - len(
            self._placed
        )

    @cached_property
    def _placed(self) -> list[tuple[Entry, Space]]:
        encoders = None, self.encoder.backbone.identity
        return [
            (one, one.space) for one in self.entries if one.space and one.space.encoder in encoders
        ]

    @cached_property
    def _releases(self) -> list[tuple[tuple[Entry, Space], Release]]:
        found = []
        for entry, space in self._placed:
            if release := self._as_made(entry, space):
                labels = self._indices(space)[release.labels]
                kept = Release(labels[labels >= 0], release.sums[labels >= 0], release.noise)
                found.append(((entry, space), kept))
        return found

    def _as_made(self, entry: Entry, space: Space) -> Release | None:
        if entry.sums:
            sums = torch.tensor(np.frombuffer(entry.sums, "<f4")).view(len(space.labels), -1)
            release = Release(torch.arange(len(sums)), sums, entry.noise)
            secret = hashlib.sha256(entry.sums + repr(self.asked.noise).encode()).digest()
            return release.veiled(self.asked.noise, secret) if entry.is_veiled else release
        if entry.probe_confidences:
            labels, confidences = _older_claims(entry.probe_labels, entry.probe_confidences, space)
            said = labels, confidences[None]
            old = from_named_probes(said, dict(space.labels), self.encoder, is_noisy=True)
            return Release(old.labels, lengthened(old.centres), 1)
        return None

    def _indices(self, space: Space) -> Tensor:
        return torch.tensor(self.context.indices_of([name for name, _ in space.labels]))


def from_named_probes(
    said: Said, labels: dict[str, str], encoder: Encoder, *, is_noisy: bool
) -> Summary:
    """Migrate claims of release 0.2.0. No private text has a part, so the result may be sent on."""
    texts = migration.named_probes(whole_words(encoder.backbone.checkpoint), labels)
    probes, names = map(encoder.cached_embeddings, (texts, spoken_names(labels)))
    prior = migration.prior_of_names(names, probes)
    return migration.decoded(*migration.by_centre(*said), probes, prior, is_noisy=is_noisy)


def _older_claims(labels: bytes | None, levels: bytes, space: Space) -> Said:
    indices = np.frombuffer(labels or b"", label_type(len(space.labels)).newbyteorder("<"))
    confidences = torch.tensor(np.frombuffer(levels, np.uint8)) / CONFIDENCE_LEVELS
    return torch.tensor(indices.astype(int)), confidences
