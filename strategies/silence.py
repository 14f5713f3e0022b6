"""The server of the methods in which nothing travels."""

from collections.abc import Mapping, Sequence

from flwr.common import Scalar

from strategies.rounds import Message, Replies, Rounds


class Silence(Rounds):
    """It tells each client to start, which outside a simulation nobody would have to."""

    def _asked(self, number: int) -> Sequence[str]:
        return []

    def _take(self, number: int, replies: Replies) -> None:
        """Do nothing: no client is asked."""

    def _delivery(self, name: str) -> Message:
        return [], {}

    def _finish(self, metrics: Mapping[str, Mapping[str, Scalar]]) -> None:
        # That cue is the simulation's, and no part of the method.
        self._roster.bytes_up.clear()
        self._roster.bytes_down.clear()
        super()._finish(metrics)
