"""QKT's thrifty variant: answers to the noise travel first, and only chosen teachers' weights."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import compress

from flwr.common import NDArrays

from strategies.roster import Roster
from strategies.rounds import Exchange, Log, Message, Replies, Rounds, arrays_of
from strategies.sharing import pack


class Step(IntEnum):
    """What a client is asked for in each of Flower's rounds."""

    ANSWERS = 1
    CHOICE = 2
    WEIGHTS = 3


class ProbeFirst(Rounds):
    """Relays answers, then weights. The clients choose."""

    def __init__(self, roster: Roster, exchange: Exchange, log: Log):
        super().__init__(roster, exchange, log)
        self._sent: dict[int, dict[str, NDArrays]] = {}

    @property
    def steps(self) -> int:
        """How many rounds Flower has to run."""
        return len(Step)

    def _asked(self, number: int) -> Sequence[str]:
        if number == Step.ANSWERS:
            return super()._asked(number)
        if number == Step.CHOICE:
            return self._roster.names
        wanted = {teacher for name in self._roster.names for teacher in self._teachers(name)}
        return [name for name in self._roster.names if name in wanted]

    def _message(self, name: str, number: int) -> Message:
        return pack(self._offered(name)) if number == Step.CHOICE else ([], {})

    def _take(self, number: int, replies: Replies) -> None:
        self._sent[number] = arrays_of(replies)

    def _delivery(self, name: str) -> Message:
        return pack({peer: self._sent[Step.WEIGHTS][peer] for peer in self._teachers(name)})

    def _offered(self, name: str) -> dict[str, NDArrays]:
        return {peer: said for peer, said in self._sent[Step.ANSWERS].items() if peer != name}

    def _teachers(self, name: str) -> list[str]:
        [is_chosen] = self._sent[Step.CHOICE][name]
        return list(compress(self._offered(name), is_chosen))
