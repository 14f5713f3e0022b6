"""Answer the requests that arrive together in one pass."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

_Answer = TypeVar("_Answer")


class Batcher(Generic[_Answer]):
    """While one batch runs, the next gathers. A lone request never waits for company."""

    def __init__(self, answer: Callable[[list[str]], list[_Answer]], most_texts: int):
        self._answer, self._most_texts = answer, most_texts
        self._waiting: asyncio.Queue[tuple[list[str], asyncio.Future[list[_Answer]]]]
        self._waiting = asyncio.Queue()

    async def ask(self, texts: list[str]) -> list[_Answer]:
        """Return the answers to `texts`, once their batch has run."""
        answered: asyncio.Future[list[_Answer]] = asyncio.Future()
        self._waiting.put_nowait((texts, answered))
        return await asyncio.shield(answered)  # A caller that leaves must not upset its batch.

    async def work(self) -> None:
        """Run batches until cancelled."""
        while True:
            requests = [await self._waiting.get()]
            texts = list(requests[0][0])
            while len(texts) < self._most_texts and not self._waiting.empty():
                requests.append(self._waiting.get_nowait())
                texts += requests[-1][0]
            try:
                answers = iter(await asyncio.to_thread(self._answer, texts))
            except Exception as error:
                for _, answered in requests:
                    answered.set_exception(error)
            else:
                for asked, answered in requests:
                    answered.set_result([next(answers) for _ in asked])
