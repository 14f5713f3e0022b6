"""A coordinator and its sites on this machine, driven through the commands that operators type."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from fktke_flwr.data.listing import Listing
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import CACHE_VARIABLE
from fktke_flwr.processes.environment import free_port

COORDINATOR = "coordinator"

_FKTKE = str(Path(sys.executable).with_name("fktke"))
_PATIENCE_SECONDS = 600


class LocalDeployment:
    """Each party has a folder and a cache of its own. Leaving a `with` block stops them all."""

    def __init__(
        self,
        folder: Path,
        federation: Path,
        wrapper: Callable[[str], list[str]] = lambda _: [],
        cache: Path | None = None,
    ):
        """`wrapper` gives what goes before a party's commands, such as `ip netns exec`.

        With `cache`, all parties share that one, which saves time.
        """
        self._cache = cache
        self.folder, self.names = folder.resolve(), list(Listing(federation).clients)
        self._federation, self._wrapper = federation.resolve(), wrapper
        self.services: dict[str, subprocess.Popen[bytes]] = {}
        self.folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*(self.services.keys() - {COORDINATOR}))
        self.stop(*self.services)

    def bring_up(
        self, address: str, options: Sequence[str], site_options: Sequence[str] = ()
    ) -> None:
        """Create and start the coordinator, then create, register and start every site."""
        shared = [
            f"--public={self._federation}/public.csv",
            f"--labels={self._federation}/labels.txt",
        ]
        ports = [f"--address={address}", f"--control-port={free_port()}"]
        self.fktke(COORDINATOR, "init", *shared, *ports, *options)
        self.start(COORDINATOR)
        self.for_each_site(lambda name: self.create_site(name, name, *site_options))
        self.await_line(COORDINATOR, "listening on")
        for name in self.names:
            self.fktke(COORDINATOR, "register", name, str(self.folder / name / "site.pub"))
            self.start(name)
        for name in self.names:
            self.await_line(name, "connected as")

    def create_site(self, name: str, data_of: str, *options: str) -> None:
        """Make a site's folder, with the data of one of the federation's clients."""
        self.fktke(
            name,
            "init",
            f"--invitation={self.folder / COORDINATOR / 'invitation.json'}",
            f"--name={name}",
            f"--data={self._federation}/clients/{data_of}.csv",
            f"--test={self._federation}/test.csv",
            *options,
        )

    def for_each_site(self, work: Callable[[str], object]) -> None:
        """Let the sites work at the same time."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(work, self.names))

    def classifier(self, name: str) -> Path:
        """Return the folder that a site predicts with."""
        return self.folder / name / "store" / "current"

    def fktke(self, party: str, verb: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run one of a party's commands, and raise with its message if it fails."""
        done = subprocess.run(
            self.command(party, verb, *arguments),
            env=self._environment(party),
            capture_output=True,
            text=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
        if done.returncode:
            raise FktkeError(done.stderr)
        return done

    def command(self, party: str, verb: str, *arguments: str) -> list[str]:
        """Return one of a party's commands."""
        group = COORDINATOR if party == COORDINATOR else "site"
        return [*self._wrapper(party), _FKTKE, group, verb, str(self.folder / party), *arguments]

    def start(self, party: str) -> None:
        """Start a party's service, with a new log."""
        with self._log(party).open("wb") as log:
            self.services[party] = subprocess.Popen(
                self.command(party, "start"), env=self._environment(party), stdout=log, stderr=log
            )

    def stop(self, *parties: str) -> None:
        """Stop services as systemd would."""
        for party in parties:
            self.services[party].terminate()
        for party in parties:
            self.services.pop(party).wait()

    def said(self, party: str) -> str:
        """Return what a party's service has printed since its last start."""
        return self._log(party).read_text()

    def await_line(self, party: str, words: str, times: int = 1) -> None:
        """Wait until a party's service has printed some words."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            is_hopeless = self.services[party].poll() is not None or time.monotonic() > deadline
            if self.said(party).count(words) >= times:
                return
            if is_hopeless:
                raise FktkeError(f"{party} never said {words!r}:\n{self.said(party)}")
            time.sleep(0.1)

    def _log(self, party: str) -> Path:
        return self.folder / f"{party}.log"

    def _environment(self, party: str) -> dict[str, str]:
        return {**os.environ, CACHE_VARIABLE: str(self._cache or self.folder / f"{party}-cache")}
