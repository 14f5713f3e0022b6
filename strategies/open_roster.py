"""The roster of any Flower app: whichever nodes are there, under the names that they give."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from flwr.common import GetPropertiesIns, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

from strategies.messages import Exchange
from strategies.roster import ExchangeError, Instruction, Roster

_SECONDS_TO_CONNECT = 600
_LONGEST_NAME = 64


class OpenRoster(Roster):
    """A node that gives no name goes by its id. Any two clients make a quorum."""

    def __init__(self) -> None:
        super().__init__([], quorum=2)
        self._node_of: dict[str, ClientProxy] = {}
        self._strangers: list[str] = []

    def gather(self, nodes: ClientManager, count: int) -> Exchange | None:
        """Wait for so many nodes, and learn their names. Return the terms that most give."""
        if not nodes.wait_for(count, _SECONDS_TO_CONNECT):
            raise ExchangeError(f"{nodes.num_available()} of {count} nodes have connected")
        online, terms = list(nodes.all().values()), dict[str, str]()
        with ThreadPoolExecutor() as executor:
            answers = list(executor.map(_properties, online))
        for node, answer in zip(online, answers, strict=True):
            name = str(answer.get("client", f"node-{node.cid}"))[:_LONGEST_NAME]
            if self._node_of.setdefault(name, node) is not node:
                raise ExchangeError(
                    f"two clients are named {name!r}; give each a folder of its own"
                )
            if "exchange" in answer:
                terms[name] = str(answer["exchange"])
        self.names = sorted(self._node_of)
        if not terms:
            return None
        [(commonest, _)] = Counter(terms[name] for name in sorted(terms)).most_common(1)
        self._strangers = [name for name in terms if terms[name] != commonest]
        return Exchange(**json.loads(commonest))

    def send(
        self, instructions: Mapping[str, Instruction], nodes: ClientManager
    ) -> list[tuple[ClientProxy, Instruction]]:
        """Leave out a client with other terms, which would misread its peers' claims."""
        sent = super().send(
            {n: one for n, one in instructions.items() if n not in self._strangers}, nodes
        )
        for name in self._strangers:
            self.leave_out(name, "its labels, public texts, probes or rounds are not its peers'")
        return sent

    def _nodes_by_name(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        return {name: node for name, node in self._node_of.items() if node.cid in nodes.all()}

    def _sender(self, node: ClientProxy, metrics: Mapping[str, Scalar]) -> str:
        return next(name for name, one in self._node_of.items() if one.cid == node.cid)

    def _silence(self, failures: Sequence[object]) -> str:
        return "the client failed, or has no such method; see its own log"


def _properties(node: ClientProxy) -> Mapping[str, Scalar]:
    try:
        return node.get_properties(GetPropertiesIns({}), None, 0).properties
    except ValueError:  # Flower's word for any failure of a node, which its round will name.
        return {}
