"""QKT with less traffic: answers to the noise travel first, then the chosen teachers' weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import compress

from flwr.common import NDArrays

from strategies.all_to_all import pack
from strategies.base import BaseStrategy, Message, Replies, arrays_of


class Step(IntEnum):
    """What a client is asked for in each of Flower's rounds."""

    ANSWERS = 1
    CHOICE = 2
    WEIGHTS = 3


@dataclass
class QktProbeFirst(BaseStrategy):
    """The server relays answers to the noise, and then the weights that the clients chose."""

    _sent: dict[int, dict[str, NDArrays]] = field(default_factory=dict, init=False)

    @property
    def steps(self) -> int:
        return len(Step)

    def select_clients(self, number: int) -> Sequence[str]:
        if number == Step.ANSWERS:
            return super().select_clients(number)
        if number == Step.CHOICE:
            return self.roster.names
        wanted = {teacher for name in self.roster.names for teacher in self._teachers(name)}
        return [name for name in self.roster.names if name in wanted]

    def instruction(self, name: str, number: int) -> Message:
        return pack(self._offered(name)) if number == Step.CHOICE else ([], {})

    def aggregate(self, number: int, replies: Replies) -> None:
        self._sent[number] = arrays_of(replies)

    def delivery(self, name: str) -> Message:
        return pack({peer: self._sent[Step.WEIGHTS][peer] for peer in self._teachers(name)})

    def _offered(self, name: str) -> dict[str, NDArrays]:
        return {peer: said for peer, said in self._sent[Step.ANSWERS].items() if peer != name}

    def _teachers(self, name: str) -> list[str]:
        [is_chosen] = self._sent[Step.CHOICE][name]
        return list(compress(self._offered(name), is_chosen))
