"""Remarks and progress on standard error, and ending cleanly when interrupted."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fktke_flwr.errors import Progress


def remark(message: str) -> None:
    """Show the user a line that is not a result."""
    print(message, file=sys.stderr, flush=True)


def stopwatch() -> Progress:
    """Return a function that shows each line with the time since now."""
    started = time.monotonic()

    def show(line: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - started), 60)
        remark(f"{minutes:2}:{seconds:02}  {line}")

    return show


@contextmanager
def serving() -> Iterator[Progress]:
    """Yield a function that shows lines with their date. Ctrl-C and SIGTERM end the block."""
    _interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        yield lambda line: remark(f"{time.strftime('%F %T')}  {line}")


@contextmanager
def running() -> Iterator[Progress]:
    """Yield a stopwatch for a run, and say how to go on if the run is interrupted."""
    _interrupt_on_signals()
    try:
        yield stopwatch()
    except KeyboardInterrupt:
        remark("Stopped. The same command resumes the run.")
        raise


def _interrupt_on_signals() -> None:
    """End on SIGTERM or a closed terminal as on Ctrl-C, which cleans up. Respect nohup."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
