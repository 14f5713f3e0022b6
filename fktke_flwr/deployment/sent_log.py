"""sent.jsonl: every message that has left a site, in full."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flwr.common import NDArrays

from fktke_flwr.deployment.protocol import VERSION
from fktke_flwr.files import append_line
from strategies.base import Config

SENT_FILE = "sent.jsonl"


def log_sent(store: Path, run: str, number: str, arrays: NDArrays, values: Config) -> None:
    """Log a message. It is on disk first, so that nothing leaves that the log lacks."""
    entry = {
        "version": VERSION,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "run": run,
        "round": number,
        "values": values,
        "arrays": [array.tolist() for array in arrays],
    }
    append_line(store / SENT_FILE, json.dumps(entry))


def sent_messages(store: Path) -> Iterator[dict[str, Any]]:
    """Yield the messages, the oldest first. Older releases could leave a line that is not whole."""
    with suppress(FileNotFoundError), (store / SENT_FILE).open("rb") as log:
        for line in log:
            with suppress(ValueError):
                yield json.loads(line)


def fingerprint_sent_after(store: Path, time: datetime) -> str | None:
    """Return the public set and labels that the first broadcast from that second on was about."""
    for one in sent_messages(store):
        if one["arrays"] and datetime.fromisoformat(one["time"]) >= time.replace(microsecond=0):
            return str(one["values"].get("fingerprint"))
    return None
