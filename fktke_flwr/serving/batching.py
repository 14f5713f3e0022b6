"""Answer requests in slices, so that no caller waits for long behind another."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fktke_flwr import limits
from fktke_flwr.errors import FktkeError

_Answer = TypeVar("_Answer")

_SLICE_CHARACTERS = 6000
_SHORT_REQUEST_CHARACTERS = 2000


class BusyError(FktkeError):
    """The queue is full."""


@dataclass(eq=False)
class _Request(Generic[_Answer]):
    unread: deque[str]
    answered: asyncio.Future[list[_Answer]]
    answers: list[_Answer] = field(default_factory=list)


class Batcher(Generic[_Answer]):
    """Short and large requests each have a lane, since one long text cannot be sliced.

    While a slice runs, the next gathers. A lone request never waits for company.
    """

    def __init__(self, answer: Callable[[list[str]], list[_Answer]]):
        self._short, self._large = _Lane(answer), _Lane(answer)

    @property
    def waiting(self) -> int:
        """How many requests have no answer yet."""
        return self._short.requests + self._large.requests

    async def ask(self, texts: list[str]) -> list[_Answer]:
        """Return the answers to `texts`. Cancelling this drops what is left of the work."""
        size = sum(map(len, texts))
        return await (self._short if size <= _SHORT_REQUEST_CHARACTERS else self._large).ask(
            texts, size
        )

    async def work(self) -> None:
        """Run slices until cancelled."""
        await asyncio.gather(self._short.work(), self._large.work())


class _Lane(Generic[_Answer]):
    """Requests take turns: one that a slice has not finished goes to the back."""

    def __init__(self, answer: Callable[[list[str]], list[_Answer]]):
        self._answer, self._has_work = answer, asyncio.Event()
        self._queue: deque[_Request[_Answer]] = deque()
        self.requests = self._characters = 0

    async def ask(self, texts: list[str], size: int) -> list[_Answer]:
        if (
            self.requests >= limits.WAITING_REQUESTS
            or self._characters + size > limits.WAITING_CHARACTERS
        ):
            raise BusyError("the server's queue is full; try again in a moment")
        request = _Request[_Answer](deque(texts), asyncio.Future())
        self._queue.append(request)
        self._has_work.set()
        self.requests, self._characters = self.requests + 1, self._characters + size
        try:
            return await request.answered
        finally:
            self.requests, self._characters = self.requests - 1, self._characters - size
            if request.answered.cancelled() and request in self._queue:
                self._queue.remove(request)

    async def work(self) -> None:
        while True:
            await self._has_work.wait()
            taken = self._next_slice()
            try:
                texts = [text for some in taken.values() for text in some]
                answers = iter(await asyncio.to_thread(self._answer, texts) if texts else [])
            except Exception as error:
                for request in taken:
                    if not request.answered.done():
                        request.answered.set_exception(error)
            else:
                for request, some in taken.items():
                    request.answers += [next(answers) for _ in some]
                    self._pass_on(request)
            if not self._queue:
                self._has_work.clear()

    def _next_slice(self) -> dict[_Request[_Answer], list[str]]:
        taken: dict[_Request[_Answer], list[str]] = {}
        room = _SLICE_CHARACTERS
        while self._queue and room > 0:
            taken[request := self._queue.popleft()] = []
            while request.unread and room > 0:
                taken[request].append(text := request.unread.popleft())
                room -= len(text)
        return taken

    def _pass_on(self, request: _Request[_Answer]) -> None:
        if request.answered.done():  # Its caller has left.
            return
        if request.unread:
            self._queue.append(request)
        else:
            request.answered.set_result(request.answers)
