"""The server of the methods in which nothing travels."""

from collections.abc import Mapping, Sequence

from strategies.base import BaseStrategy, Config, Message, Replies


class Local(BaseStrategy):
    """The server only cues each client to start, which outside a simulation is not needed."""

    def select_clients(self, number: int) -> Sequence[str]:
        return []

    def aggregate(self, number: int, replies: Replies) -> None:
        """Do nothing: no client is asked."""

    def delivery(self, name: str) -> Message:
        return [], {}

    def _finish(self, metrics: Mapping[str, Config]) -> None:
        # That cue is the simulation's, and no part of the method.
        self.roster.bytes_up.clear()
        self.roster.bytes_down.clear()
        super()._finish(metrics)
