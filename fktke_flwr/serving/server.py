"""Listen, and serve until interrupted."""

import ipaddress
import socket
from collections.abc import Callable

import uvicorn

from fktke_flwr.errors import FktkeError
from fktke_flwr.predictor import Predictor
from fktke_flwr.serving.app import create_app


def serve(
    predictor: Predictor, host: str, port: int, token: str | None, report: Callable[[str], None]
) -> None:
    """Serve `predictor`, and report the address once it takes connections."""
    if token is not None and not (token.strip() and token.isascii()):
        raise FktkeError("the token must be ASCII, and not empty")
    app = create_app(predictor, token)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FktkeError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    with listener:
        address, port = listener.getsockname()[:2]
        if not token and not ipaddress.ip_address(address).is_loopback:
            report("warning: anybody who can reach this port can use it; set FKTKE_TOKEN")
        shown = f"[{address}]" if family == socket.AF_INET6 else address
        report(f"Serving {predictor.name} on http://{shown}:{port}")
        config = uvicorn.Config(app, log_level="warning")
        uvicorn.Server(config).run([listener])
