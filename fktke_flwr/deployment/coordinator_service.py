"""Run the coordinator's SuperLink behind nginx, since its control API asks for no credentials."""

import os
import shutil
import time
from pathlib import Path

from fktke_flwr.deployment import keys
from fktke_flwr.deployment.control import unregister_revoked
from fktke_flwr.deployment.coordinator import CONFIG_FILE, Coordinator
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.files import write_atomically
from fktke_flwr.processes.environment import is_listening
from fktke_flwr.processes.failures import failure
from fktke_flwr.processes.superlink import LOOK_EVERY_SECONDS, comes_up, superlink_at
from fktke_flwr.processes.supervisor import supervised
from fktke_flwr.runs.run_folder import FLOWER_LOG_FILE

# Paths are relative to the coordinator's folder, so that no name of it needs quoting.
_NGINX_CONFIG = """\
# Written by `fktke coordinator start`, which overwrites it.
daemon off;
pid nginx/pid;
error_log stderr;
events {{}}
http {{
    # Sites poll every three seconds, so only what fails is logged.
    map $status $failed {{
        200 0;
        default 1;
    }}
    access_log nginx/access.log combined if=$failed;
    server_tokens off;
    # Nothing is buffered on disk, but nginx wants these folders.
    client_body_temp_path nginx/scratch;
    proxy_temp_path nginx/scratch;
    fastcgi_temp_path nginx/scratch;
    uwsgi_temp_path nginx/scratch;
    scgi_temp_path nginx/scratch;
    proxy_request_buffering off;
    proxy_buffering off;
    client_max_body_size 64m;

    upstream superlink {{
        server 127.0.0.1:{control_port};
    }}
    server {{
        {listen}
        location /v1/fleet/ {{
            # With a path here, nginx passes on the normalised path that it matched.
            proxy_pass {scheme}://superlink/v1/fleet/;
            proxy_http_version 1.1;
        }}
        location / {{
            return 404;
        }}
    }}
}}
"""
_LISTEN_WITH_TLS = """\
listen {address} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate link.crt;
        ssl_certificate_key link.key;
        proxy_ssl_protocols TLSv1.3;
        proxy_ssl_verify on;
        proxy_ssl_name localhost;
        proxy_ssl_trusted_certificate ca.crt;"""


def serve_link(coordinator: Coordinator, progress: Progress) -> None:
    """Serve until interrupted, and raise if either program stops."""
    with coordinator.serving():
        _serve(coordinator, progress)


def _serve(coordinator: Coordinator, progress: Progress) -> None:
    config, folder = coordinator.config, coordinator.folder
    address, listen = coordinator.addresses
    nginx, log_path = _find_nginx(), folder / FLOWER_LOG_FILE
    host, _, port = listen.rpartition(":")
    if is_listening(config.control_port) or is_listening(int(port), host):
        raise FktkeError(
            f"port {config.control_port} or {port} is taken;"
            f" give {folder / CONFIG_FILE} another `control_port` or `listen`"
        )
    options = ["--database", str(folder / "state.db"), *_security_options(coordinator)]
    command = [nginx, "-p", f"{folder}/", "-c", str(_write_proxy_config(coordinator))]
    with (
        superlink_at(config.control_port, coordinator.authority, log_path) as superlink,
        superlink.running(options) as link_process,
    ):
        unregister_revoked(coordinator)  # Before the proxy lets anyone in.
        with supervised(command, superlink.environment, superlink.log) as proxy_process:
            if comes_up(proxy_process, lambda: is_listening(int(port), host)):
                progress(f"listening on {listen}, for sites that dial {address}")
                while link_process.poll() is None and proxy_process.poll() is None:
                    time.sleep(LOOK_EVERY_SECONDS)
        stopped = "nginx" if link_process.poll() is None else "Flower's SuperLink"
        raise failure(f"{stopped} stopped", log_path)


def _security_options(coordinator: Coordinator) -> list[str]:
    config, folder = coordinator.config, coordinator.folder
    if not config.tls:
        return ["--insecure"]
    certificate, key = folder / "link.crt", folder / "link.key"
    # Issued at every start, so that it follows a change of address.
    keys.issue_certificate(
        coordinator.addresses[0].rpartition(":")[0], folder / "ca.key", certificate, key
    )
    return [
        f"--ssl-ca-certfile={coordinator.authority}",
        f"--ssl-certfile={certificate}",
        f"--ssl-keyfile={key}",
        *(["--enable-supernode-auth"] if config.authentication else []),
    ]


def _find_nginx() -> str:
    """Return nginx's path. Debian keeps the program off an ordinary user's PATH."""
    if nginx := shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"):
        return nginx
    raise FktkeError("nginx is not installed; on Debian, run `apt-get install nginx-light`")


def _write_proxy_config(coordinator: Coordinator) -> Path:
    """Write a configuration that publishes the fleet API and nothing else."""
    config, path = coordinator.config, coordinator.folder / "nginx.conf"
    listen = _LISTEN_WITH_TLS if config.tls else "listen {address};"
    content = _NGINX_CONFIG.format(
        control_port=config.control_port,
        listen=listen.format(address=coordinator.addresses[1]),
        scheme="https" if config.tls else "http",
    )
    (coordinator.folder / "nginx").mkdir(exist_ok=True)
    write_atomically(path, content.encode())
    return path
