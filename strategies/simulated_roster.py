"""The clients of a simulation, which all have to finish."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from flwr.common import Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

from strategies.roster import Roster


class SimulatedRoster(Roster):
    """A simulated node can play any client, so the clients are dealt to the nodes that there are.

    That lets a bare `flwr run`, which starts two, run a federation of any size.
    """

    def __init__(self, names: Sequence[str]):
        super().__init__(names, quorum=len(names))

    def _nodes_by_name(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        nodes.wait_for(1, timeout=600)
        return dict(zip(self.names, cycle(list(nodes.all().values()))))

    def _sender(self, node: ClientProxy, metrics: Mapping[str, Scalar]) -> str:
        return str(metrics.get("client"))

    def _silence(self, failures: Sequence[object]) -> str:
        gist = str(failures[0]).partition("\n")[0][:300] if failures else "no reply"
        return f"it crashed or ran out of memory ({gist})"
