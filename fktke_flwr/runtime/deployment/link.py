"""Run the coordinator's SuperLink behind its proxy."""

import time
from collections.abc import Callable

from fktke_flwr.errors import FktkeError
from fktke_flwr.runtime.deployment import keys, proxy
from fktke_flwr.runtime.deployment.control import unregister_revoked
from fktke_flwr.runtime.deployment.coordinator import CONFIG_FILE, Coordinator
from fktke_flwr.runtime.environment import is_listening
from fktke_flwr.runtime.run_folder import FLOWER_LOG_FILE
from fktke_flwr.runtime.superlink import LOOK_EVERY_SECONDS, comes_up, superlink_at
from fktke_flwr.runtime.supervisor import supervised


def serve_link(coordinator: Coordinator, progress: Callable[[str], None]) -> None:
    """Serve until interrupted, and raise if either program stops."""
    with coordinator.serving():
        _serve(coordinator, progress)


def _serve(coordinator: Coordinator, progress: Callable[[str], None]) -> None:
    config, folder = coordinator.config, coordinator.folder
    nginx, log_path = proxy.find_nginx(), folder / FLOWER_LOG_FILE
    host, _, port = config.listen.rpartition(":")
    if is_listening(config.control_port) or is_listening(int(port), host):
        raise FktkeError(
            f"port {config.control_port} or {port} is taken;"
            f" give {folder / CONFIG_FILE} another `control_port` or `listen`"
        )
    options = ["--database", str(folder / "state.db"), *_security_options(coordinator)]
    command = [nginx, "-p", f"{folder}/", "-c", str(proxy.write_proxy_config(coordinator))]
    with (
        superlink_at(config.control_port, coordinator.authority, log_path) as superlink,
        superlink.running(options) as link_process,
    ):
        unregister_revoked(coordinator)  # Before the proxy lets anyone in.
        with supervised(command, superlink.environment, superlink.log) as proxy_process:
            if comes_up(proxy_process, lambda: is_listening(int(port), host)):
                progress(f"listening on {config.listen}, for sites that dial {config.address}")
                while link_process.poll() is None and proxy_process.poll() is None:
                    time.sleep(LOOK_EVERY_SECONDS)
        stopped = "nginx" if link_process.poll() is None else "Flower's SuperLink"
        raise FktkeError(f"{stopped} stopped; see {log_path}")


def _security_options(coordinator: Coordinator) -> list[str]:
    config, folder = coordinator.config, coordinator.folder
    if not config.tls:
        return ["--insecure"]
    certificate, key = folder / "link.crt", folder / "link.key"
    # Issued at every start, so that it follows a change of address.
    keys.issue_certificate(config.address.rpartition(":")[0], folder / "ca.key", certificate, key)
    return [
        f"--ssl-ca-certfile={coordinator.authority}",
        f"--ssl-certfile={certificate}",
        f"--ssl-keyfile={key}",
        *(["--enable-supernode-auth"] if config.authentication else []),
    ]
