"""Serve a classifier over HTTP: the listener and the routes."""

import asyncio
import base64
import hashlib
import ipaddress
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import ClientDisconnect

from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.predictors.base import Explanation, Predictor
from fktke_flwr.serving.answers import AnswerOptions, Row
from fktke_flwr.serving.batching import Batcher, BusyError
from fktke_flwr.serving.monitoring import Metrics
from fktke_flwr.serving.requests import read_question

if TYPE_CHECKING:  # An export is served without torch.
    from fktke_flwr.memory.traces import Trace

_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_SECONDS_TO_STOP = 5
_CALLER_LEFT = 499  # nginx's status for this. Only the metrics show it.


def serve(
    predictor: Predictor,
    host: str,
    port: int,
    token: str | None,
    progress: Progress,
    *,
    behind_proxy: bool = False,
) -> None:
    """Serve `predictor`, and show the address once it takes connections."""
    if token is not None and not (token.strip() and token.isascii()):
        raise FktkeError("the token must be ASCII, and not empty")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FktkeError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    with listener:
        address, port = listener.getsockname()[:2]
        if not (token or behind_proxy or _is_loopback(address)):
            raise FktkeError(
                f"anybody who can reach {host} could use the classifier; set FKTKE_TOKEN, or add"
                " --behind-proxy if a proxy guards the port"
            )
        app = create_app(predictor, token, local_only=_is_loopback(address) and not behind_proxy)
        shown = f"[{address}]" if family == socket.AF_INET6 else address
        progress(f"Serving {predictor.name} on http://{shown}:{port}")
        config = uvicorn.Config(
            app, log_config=None, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_STOP
        )
        uvicorn.Server(config).run([listener])


def create_app(predictor: Predictor, token: str | None, *, local_only: bool) -> FastAPI:
    """Return the application. With `local_only`, it answers only under this machine's names."""
    if predictor.takes_images:
        raise FktkeError("this classifier takes images, which only `fktke predict` can read")
    batcher = Batcher(predictor.explain)
    metrics = Metrics(lambda: batcher.waiting)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work())
        yield
        worker.cancel()

    # FastAPI's documentation pages would load their scripts from another host.
    guards = [Depends(_require_local_host)] if local_only else []
    app = FastAPI(lifespan=lifespan, openapi_url=None, dependencies=guards)

    @app.exception_handler(FktkeError)
    def unavailable(_: Request, error: FktkeError) -> JSONResponse:
        # Not the memory as it was: that may still hold what an operator has taken back.
        return JSONResponse({"detail": str(error)}, status_code=503)

    @app.get("/")
    def page(request: Request) -> Response:
        return _page(predictor, is_let_in=_has_token(request, token))

    @app.get("/health")
    def health() -> dict[str, str]:
        return {"status": "ok", "client": predictor.name}

    @app.get("/labels")
    def labels(request: Request) -> dict[str, list[str]]:
        _authorise(request, token)
        return {"labels": predictor.labels}

    @app.get("/metrics")
    def show_metrics(request: Request) -> Response:
        _authorise(request, token)
        return Response(metrics.page(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        started = time.monotonic()
        try:
            _authorise(request, token)
            predictions = await _predictions(request, predictor, batcher)
        except (Exception, asyncio.CancelledError) as error:
            refusal = _refusal(error)
            metrics.ended(refusal.status_code if refusal else 500)
            raise refusal or error from None
        metrics.answered((one["label"] for one in predictions), time.monotonic() - started)
        return JSONResponse({"predictions": predictions})

    return app


async def _predictions(
    request: Request, predictor: Predictor, batcher: Batcher[Explanation]
) -> list[Row]:
    question = await read_question(request)
    options = AnswerOptions(**question.model_dump(exclude={"texts"}))
    labels = predictor.labels  # A memory that cannot be read is no fault of the request.
    try:
        options.require_offered(predictor)
    except FktkeError as error:
        raise HTTPException(422, str(error)) from error
    found = await _while_connected(request, batcher.ask(question.texts))
    answers = [options.of(_without_private_text(one), labels) for one in found]
    return [{name: fields.get(name) for name in options.fields} for fields in answers]


def _page(predictor: Predictor, *, is_let_in: bool) -> HTMLResponse:
    """A browser sends no token unasked, so its refusal holds the empty form, which asks."""
    page = Path(__file__).with_name("page.html.md").read_text(encoding="utf-8")
    facts = {"needs-token": not is_let_in, "is-export": predictor.is_export}
    page = page.replace("<form>", f"<form {' '.join(name for name in facts if facts[name])}>")
    script = page.partition("<script>")[2].partition("</script>")[0]
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{allowed}'; connect-src 'self'; img-src data:"
    headers = {
        "Content-Security-Policy": f"{policy}; style-src 'unsafe-inline'; frame-ancestors 'none'"
    }
    return HTMLResponse(
        page, 200 if is_let_in else 401, headers | ({} if is_let_in else _CHALLENGE)
    )


def _refusal(error: BaseException) -> HTTPException | None:
    match error:
        case HTTPException():
            return error
        case ClientDisconnect():
            return HTTPException(_CALLER_LEFT, "the caller has left")
        case asyncio.CancelledError():
            return HTTPException(503, "the server is stopping")
        case FktkeError():
            return HTTPException(
                503, str(error), {"Retry-After": "1"} if isinstance(error, BusyError) else None
            )
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _require_local_host(request: Request) -> None:
    """Otherwise any web page could reach the server, by pointing its own name at loopback."""
    host = re.sub(r":\d*$", "", request.headers.get("host", "")).strip("[]").lower()
    if not _is_loopback(host):
        raise HTTPException(
            400, "the Host header must name this machine, unless the server has --behind-proxy"
        )


def _without_private_text(answer: Explanation) -> Explanation:
    def shown(trace: "Trace | None") -> "Trace | None":
        if trace and trace.origin == "correction":
            return replace(trace, text="(a correction)")
        return trace

    return replace(answer, trace=shown(answer.trace), evidence=shown(answer.evidence))


def _has_token(request: Request, token: str | None) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return not token or (
        scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), token.encode())
    )


def _authorise(request: Request, token: str | None) -> None:
    if not _has_token(request, token):
        raise HTTPException(401, "send the header `Authorization: Bearer TOKEN`", _CHALLENGE)


async def _while_connected(
    request: Request, work: Awaitable[list[Explanation]]
) -> list[Explanation]:
    """Return the work's result, or drop the work once its caller has left."""
    answer, departure = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, departure], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        departure.cancel()
