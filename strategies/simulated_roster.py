"""The clients of a simulation, of which all that are asked have to answer."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from flwr.common import Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

from strategies.roster import Roster


class SimulatedRoster(Roster):
    """A simulated node can play any client, so the clients are dealt to the nodes that there are.

    That lets a bare `flwr run`, which starts two, run a federation of any size.
    """

    def __init__(self, names: Sequence[str], participation: float = 1.0, seed: int = 0):
        super().__init__(names, quorum=len(names))
        self._participation, self._seed = participation, seed

    def participants(self, number: int) -> list[str]:
        """Draw a round's clients: at least two, and the same ones under every method."""
        count = max(2, round(self._participation * len(self.names)))
        order = np.random.default_rng([self._seed, number]).permutation(len(self.names))
        return [self.names[at] for at in sorted(order[:count])]

    def _is_too_few(self, present: int) -> bool:
        return bool(self.left_out)

    def _nodes_by_name(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        nodes.wait_for(1, timeout=600)
        return dict(zip(self.names, cycle(list(nodes.all().values()))))

    def _sender(self, node: ClientProxy, metrics: Mapping[str, Scalar]) -> str:
        return str(metrics.get("client"))

    def _silence(self, failures: Sequence[object]) -> str:
        gist = str(failures[0]).partition("\n")[0][:300] if failures else "no reply"
        return f"it crashed or ran out of memory ({gist})"
