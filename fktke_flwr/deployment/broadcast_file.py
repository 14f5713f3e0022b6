"""A broadcast as one signed file."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from flwr.common import NDArrays
from pydantic import AwareDatetime, ConfigDict, Field

from fktke_flwr.deployment.invitation import Edition, Invitation
from fktke_flwr.deployment.protocol import VERSION_WITH_PROBES, Sample, SiteName, VersionWithProbes
from fktke_flwr.deployment.signed_files import SignedFile
from fktke_flwr.errors import FktkeError
from strategies.messages import MOST_CENTRES, Broadcast, Exchange

_BYTES_BESIDE_CLAIMS = 2000


class BroadcastFile(SignedFile):
    """All that the file holds."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    kind: ClassVar[str] = "broadcast"

    version: VersionWithProbes = VERSION_WITH_PROBES
    """In version 1 each probe has a label, and the probes are made from the labels' names."""
    site: SiteName
    invitation: str
    """The checksum of the invitation, which names the federation and its terms."""
    time: AwareDatetime
    number: int = Field(default=0, ge=0)
    """It rises from each file of a site to the next."""
    releases: int = Field(default=0, ge=0)
    """How many releases the site had made."""
    encoder_sample: Sample = ""
    probes: str
    """A digest of the probes, or nothing if the site sends no claims on them."""
    centres: int = Field(ge=0)
    claims: list[bytes]

    @property
    def order(self) -> tuple[int, float]:
        """What sorts a site's files. Those of version 1 have only their time, and come first."""
        return self.number, self.time.timestamp()

    @property
    def has_named_probes(self) -> bool:
        """Whether the claims on probes are of release 0.2.0, and have to be migrated."""
        return self.version == 1 and self.centres > 0

    @classmethod
    def is_replaceable(cls, path: Path, site: str) -> bool:
        """Tell a broadcast of this site's, or an empty file, from anything else."""
        top = cls.top_of(path) if path.is_file() else b"a folder"
        return not top or (top.startswith(cls.opening()) and f'"site": "{site}"'.encode() in top)

    @classmethod
    def found_in(cls, folder: Path) -> list[Path]:
        """Return the files below a folder that are broadcasts, by their start or by their name."""
        files = sorted(
            one for one in folder.rglob("[!.]*") if one.is_file() and os.access(one, os.R_OK)
        )
        return [one for one in files if one.suffix == ".fktke" or cls.opening() in cls.top_of(one)]

    @staticmethod
    def top_of(path: Path) -> bytes:
        """Return the start of a file."""
        with path.open("rb") as file:
            return file.read(_BYTES_BESIDE_CLAIMS)

    @staticmethod
    def pack(arrays: NDArrays) -> dict[str, object]:
        """Return the fields that hold a broadcast's arrays."""
        claims = [one.astype(one.dtype.newbyteorder("<")).tobytes() for one in arrays]
        return {"claims": claims, "centres": len(arrays[3]) if arrays[3:] else 0}

    def broadcast(self, exchange: Exchange) -> Broadcast:
        """Return the claims, or raise a ValueError that says what is wrong with them."""
        layout = exchange.layout(1, self.centres if self.probes else None)
        if self.has_named_probes:
            layout[2:] = (layout[0][0], (-1,)), (layout[1][0], (self.centres, -1))
        arrays = [
            np.frombuffer(part, kind.newbyteorder("<")).astype(kind).reshape(shape)
            for part, (kind, shape) in zip(self.claims, layout, strict=True)
        ]
        if not self.has_named_probes:
            return exchange.read(arrays, 1)
        as_texts = replace(exchange, public_size=arrays[3].shape[1])
        on_probes = replace(
            as_texts.read([arrays[2], arrays[3][0]], 1), confidence_levels=arrays[3]
        )
        return replace(exchange.read(arrays[:2], 1), on_probes=on_probes)


class Verified(NamedTuple):
    """A file that its site has signed for this federation, and what it speaks of."""

    whole: bytes
    file: BroadcastFile
    edition: Edition
    said: Broadcast

    @classmethod
    def read(
        cls,
        path: Path,
        invitation: Invitation,
        probe_count: int,
        key_of: Callable[[str], str] | None,
    ) -> "Verified":
        """Read a file of any of the federation's invitations. `key_of` raises for a stranger.

        A file that the site has kept needs none, since it was verified when it came.
        """
        exchanges = {
            checksum: Exchange(1, one.public_size, len(one.labels), one.fingerprint, probe_count)
            for checksum, one in invitation.editions.items()
        }
        read = BroadcastFile.unverified(path, max(map(_most_bytes, exchanges.values())))
        file = read.content
        try:
            key = key_of and key_of(file.site)
        except FktkeError as error:
            raise FktkeError(f"{path} is from {file.site}, {error}") from error
        if key and not read.is_signed_by(key):
            raise FktkeError(
                f"{path} was changed, or is not signed with the key that is trusted for {file.site}"
            )
        if file.invitation not in exchanges:
            raise FktkeError(
                f"{path} is from another federation, or from a newer invitation of this one, which"
                " `fktke site accept` takes"
            )
        try:
            said = file.broadcast(exchanges[file.invitation])
        except ValueError as error:
            raise FktkeError(f"{path} holds malformed claims: {error}") from error
        return cls(read.whole, file, invitation.editions[file.invitation], said)


def _most_bytes(exchange: Exchange) -> int:
    layout = exchange.layout(1, MOST_CENTRES * exchange.label_count)
    return _BYTES_BESIDE_CLAIMS + 2 * sum(
        kind.itemsize * math.prod(shape) for kind, shape in layout
    )
