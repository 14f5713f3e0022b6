"""A signed file: a line with the signature, and then the JSON that it covers."""

import re
import time
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

from fktke_flwr.deployment import keys
from fktke_flwr.deployment.protocol import Document
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import read_small, write_atomically

_Content = TypeVar("_Content")


class Unverified(NamedTuple, Generic[_Content]):
    """What a file says, before anybody knows whose key must have signed it."""

    content: _Content
    whole: bytes
    signed: bytes
    signature: bytes

    def is_signed_by(self, public_key: str) -> bool:
        """Tell whether the holder of this key has signed exactly the content."""
        return keys.is_signed(self.signed, self.signature, public_key)


class SignedFile(Document):
    """The signature covers the kind too, so that no file passes for one of another kind."""

    kind: ClassVar[str]

    @classmethod
    def opening(cls) -> bytes:
        """Return the bytes with which every such file starts."""
        return f"fktke {cls.kind}, signed ".encode()

    def write(self, path: Path, key_file: Path) -> None:
        """Sign the file, and write it."""
        content = self.model_dump_json(indent=2).encode() + b"\n"
        signature = keys.sign(self.opening() + content, key_file).hex().encode()
        write_atomically(path, self.opening() + signature + b"\n" + content)

    @staticmethod
    def as_written(content: bytes) -> bytes:
        """Undo what may have happened to such a file on its way."""
        return content

    @classmethod
    def unverified(cls, path: Path, most_bytes: int) -> Unverified[Self]:
        """Read such a file, or refuse it by name."""
        whole = cls.as_written(read_small(path, most_bytes))
        if not (first := re.match(cls.opening() + rb"((?:[0-9a-f]{2}){1,200})\n", whole)):
            raise FktkeError(
                f"{path} is no {cls.kind} of fktke, or has new line endings or other damage;"
                " ask for it again, as an attachment"
            )
        try:
            content = cls.from_json(whole[first.end() :], path)
        except FktkeError as error:
            raise FktkeError(
                f"{path} was changed or cut short, or has a newer format: {error!s:.300}"
            ) from error
        signed = cls.opening() + whole[first.end() :]
        return Unverified(content, whole, signed, bytes.fromhex(first[1].decode()))


def next_number(last: int) -> int:
    """Number a file. It follows the last whatever the clock says, and the clock after a restore."""
    return max(last + 1, time.time_ns() // 1000)
