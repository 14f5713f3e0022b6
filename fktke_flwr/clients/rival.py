"""What the clients of all methods but FKT-KE have in common."""

from abc import ABC, abstractmethod

import torch
from flwr.client import NumPyClient
from flwr.common import NDArray, NDArrays, Scalar
from torch import Tensor

from fktke_flwr.clients.learner import Learner
from fktke_flwr.clients.scoring import score_locally
from fktke_flwr.clients.site import Site
from fktke_flwr.models.classifier import Classifier, Committee
from fktke_flwr.models.networks import Network
from fktke_flwr.records import RecordFormat
from strategies.rounds import Message
from strategies.sharing import unpack

_STATE = RecordFormat("fktke state", version=1)


class RivalClient(NumPyClient, ABC):
    """A method says what it sends in a round, and what it makes of the final delivery."""

    _tells_its_size = False

    def __init__(self, site: Site):
        self._site, self._settings = site, site.settings
        self._learner = Learner(site)
        self._ground = self._learner.ground
        self._state_path = site.folder / "state.safetensors"
        self._config: dict[str, Scalar] = {}
        self._state: dict[str, Tensor] = {}
        """What the client kept in an earlier round."""

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Do a round's work."""
        self._begin(config)
        arrays = self._reply((parameters, config))
        if arrays and not config.get("resume"):
            self._site.ledger.note_unprotected(self._settings.strategy)
        if self._state:
            _STATE.write(self._state_path, {}, self._state)
        return arrays, len(self._site.examples) if self._tells_its_size else 0, {}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """Take the final delivery, and leave a classifier with its scores in the folder."""
        site, reader = self._site, self._ground.reader
        self._begin(config)
        learnt = self._conclude((parameters, config))
        committee = learnt if isinstance(learnt, Committee) else Committee([learnt])
        local = self._learner.local_model()
        Classifier(site.spec.name, list(site.labels), reader, local, committee).save(site.folder)
        self._state_path.unlink(missing_ok=True)
        score_locally(site)
        return 0.0, 0, {}

    @property
    def _round(self) -> int:
        return int(self._config["round"])

    def _reply(self, message: Message) -> NDArrays:
        """Return what the client sends: unless the method says otherwise, its local model."""
        return [self._learner.local_model().vector()]

    @abstractmethod
    def _conclude(self, delivery: Message) -> Network | Committee:
        """Return the classifier that the client ends with."""

    def _task_model(self, weights: NDArray) -> Network:
        """Return the task model with these weights."""
        return self._ground.first_network(self._ground.architecture).with_vector(weights)

    def _peer_models(self, delivery: Message) -> dict[str, Network]:
        """Return the local models that peers sent."""
        return {peer: self._task_model(weights) for peer, (weights,) in unpack(delivery).items()}

    def _kept(self, otherwise: Network) -> Network:
        """Return the network that `_keep` was given in an earlier round, if there was one."""
        kept = self._state.get("network")
        return otherwise if kept is None else otherwise.with_vector(kept.numpy())

    def _keep(self, network: Network) -> None:
        self._state["network"] = torch.from_numpy(network.vector())

    def _begin(self, config: dict[str, Scalar]) -> None:
        self._config = config
        self._site.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if config.get("resume") and self._state_path.exists():
            self._state = _STATE.read(self._state_path)[1]
