"""The clients of a deployment, each on a SuperNode of its own, of which some may fail."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from flwr.common import GetPropertiesIns, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

from strategies.roster import Roster

_LONGEST_CAUSE = 400
_LOOK_EVERY_SECONDS = 1
_SECONDS_TO_SAY_A_NAME = 120


class SiteRoster(Roster):
    """A site is known by the node that its key was registered as, whatever it calls itself.

    Every instruction bears a new secret ticket, and only a reply with that ticket counts. So none
    can come from another node, or from an earlier round.
    """

    def __init__(
        self,
        node_ids: Mapping[str, str | None],
        *,
        quorum: int,
        timeout: float,
        terms: Mapping[str, Scalar],
        until_answered: Mapping[str, Scalar],
        report: Callable[[str], None],
    ):
        """`terms` go with every instruction, and `until_answered` until a site has taken one.

        Without authentication the ids are `None`, and nodes are asked for their names.
        """
        super().__init__(sorted(node_ids), quorum)
        self._name_of = {node_id: name for name, node_id in node_ids.items() if node_id}
        self._takes_their_word = not self._name_of
        self._timeout, self._terms, self._until_answered = timeout, terms, until_answered
        self._report = report
        self._tickets: dict[str, str] = {}
        self._answered: set[str] = set()

    def leave_out(self, name: str, cause: str) -> None:
        """Keep the cause to one plain line: another organisation may have worded it."""
        plain = "".join(sign if sign.isprintable() else " " for sign in cause[:_LONGEST_CAUSE])
        super().leave_out(name, plain)

    def _nodes_by_name(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        deadline, node_of = time.monotonic() + self._timeout, self._connected(nodes)
        if len(node_of) < self.quorum:
            absent = ", ".join(name for name in self.names if name not in node_of)
            self._report(f"waiting up to {self._timeout:g} seconds for a quorum; absent: {absent}")
        while len(node_of) < self.quorum and time.monotonic() < deadline:
            time.sleep(_LOOK_EVERY_SECONDS)
            node_of = self._connected(nodes)
        return node_of

    def _connected(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        online = list(nodes.all().values())
        if self._takes_their_word:
            with ThreadPoolExecutor() as pool:
                pool.map(self._ask_name, [one for one in online if one.cid not in self._name_of])
        node_of = {self._name_of.get(node.cid): node for node in online}
        return {name: node_of[name] for name in self.names if name in node_of}

    def _ask_name(self, node: ClientProxy) -> None:
        with suppress(ValueError):  # Flower's word for any failure of a node.
            answer = node.get_properties(GetPropertiesIns({}), _SECONDS_TO_SAY_A_NAME, None)
            self._name_of[node.cid] = str(answer.properties.get("client"))

    def _envelope(self, name: str) -> dict[str, Scalar]:
        self._tickets[name] = secrets.token_hex(16)
        extras = {} if name in self._answered else self._until_answered
        return {**self._terms, **extras, "ticket": self._tickets[name]}

    def _sender(self, node: ClientProxy, metrics: Mapping[str, Scalar]) -> str:
        return self._name_of[node.cid]

    def _fault(self, name: str, metrics: Mapping[str, Scalar]) -> str:
        if metrics.get("ticket") != self._tickets[name]:
            return "its reply is not to this round's message"
        if failure := super()._fault(name, metrics):
            return failure
        self._answered.add(name)
        return ""

    def _silence(self, failures: Sequence[object]) -> str:
        return f"it crashed, was cut off, or took over round_timeout={self._timeout:g} seconds"

    def _shortfall(self, present: int) -> list[str]:
        return [f"no quorum: the run needs {self.quorum} sites and has {present}"]
