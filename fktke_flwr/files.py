"""Atomic writes, locks, content digests and the cache's location."""

import codecs
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import platformdirs
from filelock import FileLock, Timeout

from fktke_flwr.errors import FktkeError

CACHE_VARIABLE = "FKTKE_CACHE"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` so that a reader, or a crash, finds the old content or the new.

    Only the owner can read the file. Writers of one path must take turns: they share a draft, so a
    killed one leaves no litter.
    """
    draft = path.with_name(f".{path.name}.draft")
    try:
        with open_privately(draft, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # A full disk names none.
    finally:
        draft.unlink(missing_ok=True)


def append_line(path: Path, line: str) -> None:
    """Add a whole line to a file on disk, or none. Half a line that a crash has left is dropped."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        open_privately(path, "ab").close()
        with path.open("r+b", buffering=0) as file:
            whole = path.read_bytes().rfind(b"\n") + 1
            try:
                file.truncate(file.seek(whole))
                rest = f"{line}\n".encode()
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError as error:
                file.truncate(whole)
                raise OSError(error.errno, error.strerror, str(path)) from error


def read_small(path: Path, most_bytes: int) -> bytes:
    """Return a file's content without a byte-order mark, or refuse one that is too large."""
    try:
        with path.open("rb") as file:
            content = b"" if path.stat().st_size > most_bytes else file.read(most_bytes + 1)
        if max(len(content), path.stat().st_size) > most_bytes:
            raise FktkeError(f"{path} is too large: such a file has {most_bytes:,} bytes at most")
    except OSError as error:
        raise FktkeError(f"{path}: {error.strerror}") from error
    return content.removeprefix(codecs.BOM_UTF8)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a private draft that becomes `folder`, so that the folder is whole or absent.

    The folder has to be new or empty. A draft that a killed process has left is cleared away.
    """
    is_there = folder.exists()  # Then it may be a mount or somebody's working folder, so it stays.
    draft = folder / ".draft" if is_there else folder.with_name(f".{folder.name}.draft")
    if is_there and set(folder.iterdir()) - {draft}:
        raise FktkeError(f"{folder} is not empty; name a new folder")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        yield private_folder(draft)
        for path in list(draft.iterdir()) if is_there else [draft]:
            path.rename(private_folder(folder) / path.name if is_there else folder)
    except OSError as error:
        raise FktkeError(f"cannot write {folder}: {error.strerror}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def written_once(folder: Path, write: Callable[[Path], None]) -> Path:
    """Return `folder`, which `write` fills on first use. The folder is whole or absent."""
    if not folder.exists():
        with new_folder(folder) as draft:
            write(draft)
    return folder


def open_privately(path: Path, mode: str) -> IO[Any]:
    """Open a file for writing, which from then on only its owner can read. Text is UTF-8."""
    _require_posix()
    encoding = None if "b" in mode else "utf-8"
    file = open(path, mode, encoding=encoding, opener=partial(os.open, mode=0o600))  # noqa: SIM115
    os.fchmod(file.fileno(), 0o600)  # The file may be older.
    return file


def private_folder(folder: Path) -> Path:
    """Return a folder that only its owner can open, whether it is new or was there already.

    A folder that belongs to everybody, such as /tmp, stays open. Our files in it do not.
    """
    _require_posix()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if (
        status.st_mode & 0o077
        and status.st_uid == os.getuid()
        and not status.st_mode & stat.S_ISVTX
    ):
        folder.chmod(0o700)
    return folder


def write_json(path: Path, content: object) -> None:
    """Replace `path` atomically with JSON that a person can read."""
    write_atomically(path, f"{json.dumps(content, indent=2)}\n".encode())


def read_json(path: Path, version: int) -> dict[str, Any]:
    """Read a stored JSON object, whose format has to be this `version` or an earlier one."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = content["version"] > version
    except OSError as error:
        raise FktkeError(f"{path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise FktkeError(f"{path} is damaged, or not fktke's: {error!r}") from error
    if is_newer:
        raise FktkeError(f"{path} has a newer format than this program reads; upgrade fktke")
    return content


def digest(*parts: object) -> str:
    """Return a short fingerprint of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def seed_from(*parts: object) -> int:
    """Return a seed that depends on these values, and on nothing that was drawn before."""
    return int(digest(*parts)[:15], 16)


def _require_posix() -> None:
    """Files are kept private by their owners and modes, which Windows does not have."""
    if not hasattr(os, "getuid"):
        raise FktkeError("on Windows fktke can only answer; for all else, run it under WSL")


def cache_folder() -> Path:
    """Return the cache. Only its owner may open it: it holds features of private texts."""
    folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("fktke"))
    return private_folder(folder).resolve()


def lock_or_refuse(path: Path, refusal: str, seconds: float = 0) -> AbstractContextManager[object]:
    """Take a lock until a `with` block ends, or raise `refusal` after waiting so many seconds."""
    try:
        return FileLock(path).acquire(timeout=seconds)
    except Timeout:
        raise FktkeError(refusal) from None
