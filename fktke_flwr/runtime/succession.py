"""Several simulated runs in one of Flower's, whose start takes longer than many a method."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from flwr.server import History, Server, SimpleClientManager

from strategies.roster import ExchangeError
from strategies.rounds import Rounds


class Succession(Server):
    """Flower's server, with one strategy after another. One that fails does not stop the rest.

    The nodes look for their run at `link`, which is pointed at each folder in turn.
    """

    def __init__(self, folders: Sequence[Path], link: Path, strategy_for: Callable[[Path], Rounds]):
        super().__init__(client_manager=SimpleClientManager())
        self._folders, self._link, self._strategy_for = folders, link, strategy_for

    def fit(self, num_rounds: int, timeout: float | None) -> tuple[History, float]:
        """Run each folder's plan, for as many rounds as its strategy needs."""
        failures, seconds = [], 0.0
        for folder in self._folders:
            self._link.unlink(missing_ok=True)
            self._link.symlink_to(folder)
            try:
                self.set_strategy(strategy := self._strategy_for(folder))
                seconds += super().fit(strategy.steps, timeout)[1]
            except Exception as error:
                traceback.print_exc()
                failures.append(f"{folder}:\n{error}" if len(self._folders) > 1 else str(error))
        if failures:
            raise ExchangeError("\n".join(failures))
        return History(), seconds
