"""The queue, with a stand-in for the model that a test can hold up."""

import asyncio
import threading

import pytest

from fktke_flwr import limits
from fktke_flwr.serving.batching import Batcher, BusyError

LARGE = ["x" * 3000] * 10


class Model:
    """It stalls on any slice that starts with `stall_on`, until it is released."""

    def __init__(self, stall_on):
        self.slices, self.stall_on = [], stall_on
        self.busy, self.release = threading.Event(), threading.Event()

    def __call__(self, texts):
        self.slices.append(texts)
        if texts[0] == self.stall_on:
            self.busy.set()
            assert self.release.wait(60)
        if "bad" in texts:
            raise ValueError("bad")
        return [text.upper() for text in texts]


def while_stalled(first, callers):
    """Return the slices, and what `callers` returns, given the batcher and the first request."""

    async def main():
        batcher = Batcher(model)
        worker = asyncio.create_task(batcher.work())
        stalled = asyncio.create_task(batcher.ask(first))
        await asyncio.to_thread(model.busy.wait)
        try:
            return await callers(batcher, stalled, model.release.set)
        finally:
            model.release.set()
            worker.cancel()

    model = Model(first[0])
    return asyncio.run(main()), model.slices


def test_requests_that_wait_together_share_one_pass():
    async def callers(batcher, first, release):
        later = [asyncio.create_task(batcher.ask(texts)) for texts in (["b", "c"], [], ["d"])]
        await asyncio.sleep(0)
        release()
        return await asyncio.gather(first, *later)

    assert while_stalled(["a"], callers) == (
        [["A"], ["B", "C"], [], ["D"]],
        [["a"], ["b", "c", "d"]],
    )


def test_a_short_request_passes_a_large_one_and_large_ones_take_turns():
    async def callers(batcher, first, release):
        second = asyncio.create_task(batcher.ask(["y" * 6000]))
        assert await batcher.ask(["a"]) == ["A"]
        release()
        return await first, await second

    (first, _), slices = while_stalled(LARGE, callers)
    assert first == [text.upper() for text in LARGE]
    assert [some[0][0] for some in slices] == list("xayxxxx")


def test_the_work_for_a_caller_who_left_is_dropped():
    async def callers(batcher, first, release):
        first.cancel()
        await asyncio.sleep(0)
        release()
        await batcher.ask(["y" * 6000])
        return batcher.waiting

    assert while_stalled(LARGE, callers) == (0, [LARGE[:2], ["y" * 6000]])


def test_a_full_queue_refuses_at_once_and_a_failure_ends_no_lane(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_REQUESTS", 1)

    async def callers(batcher, first, release):
        with pytest.raises(BusyError):
            await batcher.ask(["b"])
        release()
        await first
        with pytest.raises(ValueError, match="bad"):
            await batcher.ask(["bad"])
        return await batcher.ask(["c"])

    assert while_stalled(["a"], callers)[0] == ["C"]
