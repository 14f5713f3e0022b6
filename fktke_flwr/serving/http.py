"""Serve a classifier over HTTP: the listener and the routes."""

import asyncio
import ipaddress
import re
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fktke_flwr import limits
from fktke_flwr.data.inputs import check_texts
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.memory.traces import Trace
from fktke_flwr.predictor import Explanation, Predictor
from fktke_flwr.serving.answers import ANSWER_FIELDS, EXPLANATION_FIELDS, answer_fields
from fktke_flwr.serving.batching import Batcher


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
        config = uvicorn.Config(app, log_config=None, log_level="warning")
        uvicorn.Server(config).run([listener])


def create_app(predictor: Predictor, token: str | None, *, local_only: bool) -> FastAPI:
    """Return the application. With `local_only`, it answers only under this machine's names."""
    if predictor.takes_images:
        raise FktkeError("this classifier takes images, which only `fktke predict` can read")
    batcher = Batcher(predictor.explain, limits.REQUEST_TEXTS)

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

    @app.get("/health")
    def health() -> dict[str, str]:
        return {"status": "ok", "client": predictor.name}

    @app.post("/predict")
    async def predict(request: Request) -> JSONResponse:
        if token:
            _authorise(request, token)
        options = _parse(await _read_body(request))
        names = ANSWER_FIELDS + EXPLANATION_FIELDS if options.explain else ANSWER_FIELDS
        if options.abstain and not predictor.has_memory:
            raise HTTPException(422, "abstain needs the memory of fktke or fktke-paper")
        found = await batcher.ask(options.texts)
        answers = [answer_fields(_without_private_text(one), options.abstain) for one in found]
        predictions = [{name: fields.get(name) for name in names} for fields in answers]
        return JSONResponse({"predictions": predictions})

    return app


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    texts: list[str]
    explain: bool = False
    abstain: float = Field(default=0, ge=0, le=1)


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
    def shown(trace: Trace | None) -> Trace | None:
        if trace and trace.origin == "correction":
            return replace(trace, text="(a correction)")
        return trace

    return replace(answer, trace=shown(answer.trace), evidence=shown(answer.evidence))


def _authorise(request: Request, token: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), token.encode()):
        raise HTTPException(
            401, "send the header `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"}
        )


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.REQUEST_BYTES:
            raise HTTPException(413, f"a request may have {limits.REQUEST_BYTES:,} bytes at most")
    return bytes(body)


def _parse(body: bytes) -> _Request:
    """Refuse a bad request here, before it can spoil the batch that it would share."""
    try:
        options = _Request.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "body"
        raise HTTPException(422, f'{where}: {problem["msg"]}; send {{"texts": [...]}}') from error
    if len(options.texts) > limits.REQUEST_TEXTS:
        raise HTTPException(413, f"a request may have {limits.REQUEST_TEXTS:,} texts at most")
    try:
        check_texts(options.texts)
    except FktkeError as error:
        raise HTTPException(422, str(error)) from error
    return options
