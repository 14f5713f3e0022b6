"""Run a command, and end all that it started once our standard input closes.

Flower and Ray leave their process groups, and some of Ray's processes outlast SIGTERM. The pipe
closes however the launcher ends, so not even `kill -9` leaves one behind.
"""

import select
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import psutil

_LOOK_EVERY_SECONDS = 0.5


@contextmanager
def supervised(
    command: Sequence[str], environment: Mapping[str, str], log: IO[bytes], grace: float = 0
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` for the length of a `with` block. The process ends when the command does.

    With `grace`, the command gets SIGTERM and that many seconds before it is killed.
    """
    supervisor = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(grace), *command],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,  # Ctrl-C is for the launcher, which then closes the pipe.
    )
    try:
        yield supervisor
    finally:
        supervisor.communicate()


def _supervise(grace: float, command: Sequence[str]) -> None:
    child = psutil.Popen(command, stdin=subprocess.DEVNULL)
    # Noted as they appear, because an orphan can no longer be traced to us.
    family: set[psutil.Process] = {child}
    traced: list[int] = []
    while child.poll() is None and not select.select([sys.stdin], [], [], _LOOK_EVERY_SECONDS)[0]:
        if (alive := psutil.pids()) != traced:  # Tracing reads a file of every process.
            family.update(psutil.Process().children(recursive=True))
            traced = alive

    if grace:
        with suppress(psutil.Error):
            child.terminate()
            child.wait(grace)

    # Frozen first, so that none starts another while they are being ended.
    frozen: set[psutil.Process] = set()
    while running := family.union(psutil.Process().children(recursive=True)) - frozen:
        for process in running:
            with suppress(psutil.Error):
                process.suspend()
        frozen |= running
    for process in frozen:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(list(frozen), timeout=3)


if __name__ == "__main__":
    _supervise(float(sys.argv[1]), sys.argv[2:])
