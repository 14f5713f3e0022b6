"""Why one of Flower's or Ray's processes failed, read from its log so that no user has to."""

import os
import re
from pathlib import Path

from fktke_flwr.errors import FktkeError

_LOOKED_AT_BYTES = 200_000
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_CAUSE = re.compile(
    r"^(?:[\w.]*(?:Error|Exception): .*|.*\[emerg\] .*|ERROR\W+\w.*)$", re.MULTILINE
)
# Flower says one of these whatever has gone wrong.
VAGUE = re.compile("An error was encountered|unknown error|Simulation (Engine|Runtime) crashed|^$")
_REMEDIES = {
    "timed out during startup|Timed out waiting": "the machine is too busy for Ray; try again",
    "MemoryError|out of memory|low on memory": "free some memory, or set actors=1",
    "No space left": "free some space on the disk",
    "ImportError|ModuleNotFoundError": "install fktke again, with all of its dependencies",
    "Address already in use": "try again, or choose another port",
    "ActorPool is empty": "ask for fewer CPUs or GPUs for each client",
}


def failure(what: str, log: str | Path) -> FktkeError:
    """Return the error that says what failed, with the log's last cause and what to do about it."""
    with Path(log).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOOKED_AT_BYTES))
        text = _COLOURS.sub("", file.read().decode(errors="replace"))
    lines = [line for line in _CAUSE.findall(text) if not VAGUE.search(line)]
    # An exception's own line says more than the logged lines that follow from it.
    cause = next(reversed([one for one in lines if not one.startswith("ERROR")] or lines), "")
    remedies = [remedy for sign, remedy in _REMEDIES.items() if re.search(sign, cause)]
    said = "; ".join([cause[:400] or "it gave no cause, so it may have been killed", *remedies[:1]])
    return FktkeError(f"{what}: {said}\nThe whole log is {log}")
