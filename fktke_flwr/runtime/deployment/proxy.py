"""nginx in front of the SuperLink, whose control API asks for no credentials."""

import os
import shutil
from pathlib import Path

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import write_atomically
from fktke_flwr.runtime.deployment.coordinator import Coordinator

# Paths are relative to the coordinator's folder, so that no name of it needs quoting.
_CONFIG = """\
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


def find_nginx() -> str:
    """Return the program. Debian keeps it off an ordinary user's PATH."""
    if nginx := shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"):
        return nginx
    raise FktkeError("nginx is not installed; on Debian, run `apt-get install nginx-light`")


def write_proxy_config(coordinator: Coordinator) -> Path:
    """Write a configuration that publishes the fleet API and nothing else."""
    config, path = coordinator.config, coordinator.folder / "nginx.conf"
    listen = _LISTEN_WITH_TLS if config.tls else "listen {address};"
    content = _CONFIG.format(
        control_port=config.control_port,
        listen=listen.format(address=config.listen),
        scheme="https" if config.tls else "http",
    )
    (coordinator.folder / "nginx").mkdir(exist_ok=True)
    write_atomically(path, content.encode())
    return path
