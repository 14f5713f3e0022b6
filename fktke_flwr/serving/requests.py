"""Read a request to /predict, and refuse a bad one before it can spoil the batch it would share."""

import asyncio

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fktke_flwr import limits
from fktke_flwr.data.inputs import check_texts
from fktke_flwr.errors import FktkeError

_SECONDS_TO_SEND = 60


class Question(BaseModel):
    """A request's body."""

    # To forbid unknown keys, pydantic would describe every one of them, however many.
    model_config = ConfigDict(extra="allow", strict=True)

    texts: list[str] = Field(max_length=limits.REQUEST_TEXTS, fail_fast=True)
    explain: bool = False
    abstain: float = Field(default=0, ge=0, le=1)
    min_confidence: float = Field(default=0, ge=0, le=1)
    top: int = Field(default=1, ge=1)


async def read_question(request: Request) -> Question:
    """Return the request's body, or raise the HTTP error that names its fault."""
    try:
        async with asyncio.timeout(_SECONDS_TO_SEND):
            question = Question.model_validate_json(await _body(request))
        check_texts(question.texts)
    except TimeoutError as error:
        raise HTTPException(
            408, f"the body did not arrive in {_SECONDS_TO_SEND} seconds"
        ) from error
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        if problem["type"] == "too_long":
            raise HTTPException(
                413, f"a request may have {limits.REQUEST_TEXTS:,} texts at most"
            ) from error
        where = ".".join(map(str, problem["loc"])) or "body"
        raise HTTPException(422, f'{where}: {problem["msg"]}; send {{"texts": [...]}}') from error
    except FktkeError as error:
        raise HTTPException(422, str(error)) from error
    if question.model_extra:
        known = ", ".join(Question.model_fields)
        raise HTTPException(
            422, f"{next(iter(question.model_extra))!r:.80} is unknown; the keys are {known}"
        )
    return question


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.REQUEST_BYTES:
            raise HTTPException(413, f"a request may have {limits.REQUEST_BYTES:,} bytes at most")
    return bytes(body)
