"""`fktke serve`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import ClientOrExport, DeviceOption, PrecisionOption, SharedLabels
from fktke_flwr.cli.progress import remark


def serve(
    client: ClientOrExport,
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="P", help="Listen on this port. 0 takes a free one."
        ),
    ] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Listen here.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(
            envvar="FKTKE_TOKEN", metavar="SECRET", help="Require `Authorization: Bearer SECRET`."
        ),
    ] = None,
    behind_proxy: Annotated[
        bool,
        typer.Option(
            "--behind-proxy", help="A proxy guards the port, so need no token and take any Host."
        ),
    ] = False,
    shared_labels: SharedLabels = False,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Serve a client's classifier over HTTP."""
    from fktke_flwr.predictors.loading import load
    from fktke_flwr.serving import http

    predictor = load(client, shared_labels=shared_labels, device=device, precision=precision)
    http.serve(predictor, host, port, token, remark, behind_proxy=behind_proxy)
