"""A broadcast as one signed file: a line with the signature, and then the JSON that it covers."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from flwr.common import NDArrays
from pydantic import AwareDatetime, ConfigDict, Field

from fktke_flwr.deployment import keys
from fktke_flwr.deployment.protocol import (
    VERSION_WITH_PROBES,
    Document,
    SiteName,
    VersionWithProbes,
)
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import write_atomically
from strategies.messages import MOST_CENTRES, Broadcast, Exchange

_OPENING = b"fktke broadcast, signed "
_FIRST_LINE = re.compile(re.escape(_OPENING) + rb"((?:[0-9a-f]{2}){1,200})\n")
_BYTES_BESIDE_CLAIMS = 2000


class BroadcastFile(Document):
    """All that the file holds."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: VersionWithProbes = VERSION_WITH_PROBES
    """In version 1 each probe has a label, and the probes are made from the labels' names."""
    site: SiteName
    invitation: str
    """The checksum of the invitation, which names the federation and its terms."""
    time: AwareDatetime
    probes: str
    """A digest of the probes, or nothing if the site sends no claims on them."""
    centres: int = Field(ge=0)
    claims: list[bytes]

    @staticmethod
    def is_replaceable(path: Path, site: str) -> bool:
        """Tell a broadcast of this site's, or an empty file, from anything else."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            top = file.read(_BYTES_BESIDE_CLAIMS)
        return not top or (top.startswith(_OPENING) and f'"site": "{site}"'.encode() in top)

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

    @property
    def has_named_probes(self) -> bool:
        """Whether the claims on probes are of release 0.2.0, and have to be migrated."""
        return self.version == 1 and self.centres > 0

    def write(self, path: Path, key_file: Path) -> None:
        """Sign the file, and write it."""
        content = self.model_dump_json(indent=2).encode() + b"\n"
        signature = keys.sign(_OPENING + content, key_file).hex().encode()
        write_atomically(path, _OPENING + signature + b"\n" + content)

    @classmethod
    def read(
        cls, path: Path, invitation: str, exchange: Exchange, key_of: Callable[[str], Path | None]
    ) -> Self:
        """Return the content of a file that a trusted site has signed for this very invitation."""
        layout = exchange.layout(1, MOST_CENTRES * exchange.label_count)
        most = _BYTES_BESIDE_CLAIMS + 2 * sum(
            kind.itemsize * math.prod(shape) for kind, shape in layout
        )
        try:
            with path.open("rb") as file:
                whole = file.read(most + 1)
        except OSError as error:
            raise FktkeError(f"{path}: {error.strerror}") from error
        if len(whole) > most:
            raise FktkeError(
                f"{path} is too large: a broadcast of this federation has {most:,} bytes at most"
            )
        if not (first := _FIRST_LINE.match(whole)):
            raise FktkeError(
                f"{path} is no broadcast of fktke, or has new line endings or other damage;"
                " ask for it again, as an attachment"
            )
        content = whole[first.end() :]
        try:
            read = cls.from_json(content, path)
        except FktkeError as error:
            raise FktkeError(
                f"{path} was changed or cut short, or has a newer format: {error!s:.300}"
            ) from error
        if not (key := key_of(read.site)):
            raise FktkeError(
                f"{path} is from {read.site}, whose key is not trusted; see `fktke site trust`"
            )
        if not keys.is_signed(_OPENING + content, bytes.fromhex(first[1].decode()), key):
            raise FktkeError(
                f"{path} was changed, or is not signed with the key that is trusted for {read.site}"
            )
        if read.invitation != invitation:
            raise FktkeError(
                f"{path} is from another federation, or from another invitation of this one"
            )
        try:
            read.broadcast(exchange)
        except ValueError as error:
            raise FktkeError(f"{path} holds malformed claims: {error}") from error
        return read
