"""Run a site's SuperNode."""

import http.client
import re
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import closing
from email.utils import parsedate_to_datetime
from pathlib import Path

from fktke_flwr.deployment import keys
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.site_folder import KEY_FILE, SiteFolder
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.files import lock_or_refuse, open_privately
from fktke_flwr.processes.environment import free_port, private_home
from fktke_flwr.processes.failures import failure
from fktke_flwr.processes.superlink import LOOK_EVERY_SECONDS
from fktke_flwr.processes.supervisor import supervised
from fktke_flwr.runs import run_folder

_EXECUTOR = "fktke_flwr.app.executor"
_SECONDS_TO_SIGN_OFF = 10
_SECONDS_TO_LAPSE = 75  # Until then, the SuperLink counts a killed node as still connected.
_SECONDS_BETWEEN_TRIES = 3
_MOST_SECONDS_AHEAD, _MOST_SECONDS_BEHIND = 5, 300  # Flower checks the time of each signature.
_LAST_CONNECTED_FILE = ".last_connected"
# What a SuperNode's log says. Its exit code tells none of these apart.
_CONNECTED = "SuperNode ID:"
_NOT_LET_IN = "Failed to activate SuperNode"
_SIGNED_OFF = "terminated gracefully"  # As it does after any request that fails to authenticate.
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"
_STATES = {
    _CONNECTED: "connected as {name}",
    "Connection successful": "connected as {name}",
    "Connection attempt failed": "the site cannot reach the coordinator, and keeps trying",
}
_PHRASES = re.compile("|".join([*_STATES, _NOT_LET_IN, _SIGNED_OFF, _UNTRUSTED]))


def serve_node(site: SiteFolder, progress: Progress) -> None:
    """Serve until interrupted, and raise if the coordinator refuses the site's key."""
    invitation = site.invitation()
    if not invitation.address:
        raise FktkeError("the invitation names no server; use `fktke site broadcast` and `receive`")
    site.require_agreed(invitation.terms.settings, invitation)
    for warning in site.check(invitation):
        progress(f"warning: {warning}")
    with (
        lock_or_refuse(site.folder / ".node.lock", f"the site in {site.folder} is running already"),
        run_folder.following_progress(site.store, progress) as show_new_lines,
    ):
        progress(f"connecting to {invitation.address}")
        while True:
            said = _run_once(site, invitation, progress, show_new_lines)
            progress(_reason_to_try_again(site, invitation, said))
            time.sleep(_SECONDS_BETWEEN_TRIES)


def _run_once(
    site: SiteFolder, invitation: Invitation, progress: Progress, meanwhile: Callable[[], None]
) -> set[str]:
    """Run a SuperNode until it stops, and return the telling phrases of its log."""
    log_path, said, state = site.folder / run_folder.FLOWER_LOG_FILE, set(), ""
    port = free_port()
    with (
        private_home() as (scratch, environment),
        open_privately(log_path, "ab") as log,
        log_path.open("a+", errors="replace") as new_lines,
        supervised(
            _command(site, invitation, scratch, port), environment, log, _SECONDS_TO_SIGN_OFF
        ) as node,
        supervised(
            [sys.executable, "-P", "-m", _EXECUTOR, f"127.0.0.1:{port}"], environment, log
        ) as executor,
    ):
        while node.poll() is None:
            if executor.poll() is not None:
                raise failure("the program that answers the SuperNode's tasks stopped", log_path)
            time.sleep(LOOK_EVERY_SECONDS)
            for phrase in _PHRASES.findall(new_lines.read()):
                said.add(phrase)
                if _STATES.get(phrase, state) != state:
                    state = _STATES[phrase]
                    progress(state.format(name=site.config.name))
            if _CONNECTED in said:
                (site.folder / _LAST_CONNECTED_FILE).touch()
            meanwhile()
        return said.union(_PHRASES.findall(new_lines.read()))


def _reason_to_try_again(site: SiteFolder, invitation: Invitation, said: set[str]) -> str:
    """Say why a SuperNode that stopped is worth starting again, or raise."""
    if _CONNECTED not in said:
        _require_a_right_clock(invitation)
    # The SuperLink gives one answer to an unknown key and to a node that it counts as connected.
    stamp = site.folder / _LAST_CONNECTED_FILE
    may_still_count = stamp.exists() and time.time() - stamp.stat().st_mtime < _SECONDS_TO_LAPSE
    if _NOT_LET_IN in said and may_still_count:
        return "waiting for the site's last connection to lapse, which takes a minute"
    if _NOT_LET_IN in said:
        raise FktkeError(
            "the coordinator refuses this key, which is unregistered, revoked or in use elsewhere"
        )
    if _UNTRUSTED in said:
        raise FktkeError("the server's certificate is not from the invitation's authority")
    if _CONNECTED not in said:
        log_path = site.folder / run_folder.FLOWER_LOG_FILE
        raise failure("Flower's SuperNode could not connect", log_path)
    if _SIGNED_OFF in said:
        stamp.unlink(missing_ok=True)
    return "the connection ended; connecting again"


def _require_a_right_clock(invitation: Invitation) -> None:
    """Compare this machine's time with the date in a reply of the coordinator's proxy."""
    connection = http.client.HTTPConnection(address := str(invitation.address), timeout=10)
    if invitation.authority:
        trust = ssl.create_default_context(cadata=invitation.authority)
        connection = http.client.HTTPSConnection(address, timeout=10, context=trust)
    try:
        with closing(connection):
            connection.request("HEAD", "/")
            date = parsedate_to_datetime(connection.getresponse().getheader("Date", ""))
    except (OSError, ValueError, http.client.HTTPException):
        return
    ahead = time.time() - date.timestamp()
    if not -_MOST_SECONDS_BEHIND <= ahead <= _MOST_SECONDS_AHEAD:
        side = "ahead of" if ahead > 0 else "behind"
        raise FktkeError(
            f"this machine's clock is {abs(ahead):.0f} seconds {side} the coordinator's, so Flower"
            " refuses its signatures; set both clocks, as NTP does"
        )


def _command(site: SiteFolder, invitation: Invitation, scratch: Path, port: int) -> list[str]:
    # Flower's parser of the node config cannot take every character that a path may hold.
    (scratch / "site").symlink_to(site.folder)
    # The configuration is the one that was checked, whatever is edited meanwhile.
    site.with_full_paths().write_config(scratch / "site.toml")
    command = ["flower-supernode", "--superlink", str(invitation.address), "--port", str(port)]
    command += ["--isolation", "process"]  # So it starts no app by itself, sent or not.
    command += ["--node-config", f'site="{scratch}/site" config="{scratch}/site.toml"']
    if invitation.authority is None:
        return [*command, "--insecure"]
    (scratch / "ca.crt").write_text(invitation.authority)
    command += ["--root-certificates", str(scratch / "ca.crt")]
    if invitation.authentication:
        key = keys.require_private(site.folder / KEY_FILE)
        command += ["--auth-supernode-private-key", str(key)]
    return command
