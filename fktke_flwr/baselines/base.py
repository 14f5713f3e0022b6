"""What the clients of all methods but FKT-KE have in common."""

from abc import ABC, abstractmethod
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from flwr.client import NumPyClient
from flwr.common import NDArray, NDArrays
from torch import Tensor

from fktke_flwr.baselines.learner import Learner
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.scoring import interim_scores, is_interim, keep_own_names, score_locally
from fktke_flwr.files import private_folder
from fktke_flwr.models.baselines.classifier import Classifier, Ensemble
from fktke_flwr.models.baselines.networks import Network
from fktke_flwr.tensor_files import TensorFormat
from strategies.all_to_all import unpack
from strategies.base import Config, Message

_STATE = TensorFormat("fktke state", version=1)


class BaselineClient(NumPyClient, ABC):
    """A baseline overrides `local_update` for what it sends, and `finalize` for what it keeps."""

    sends_its_size = False

    def __init__(self, context: ClientContext):
        self.context, self.settings, self.options = context, context.settings, context.options
        self.learner = Learner(context)
        self.setup = self.learner.setup
        self._state_path = context.folder / "state.safetensors"
        self.config: Config = {}
        self.state: dict[str, Tensor] = {}
        """The tensors that the client kept from an earlier round."""

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Do a round's work."""
        self._begin(config)
        arrays = self.local_update((parameters, config))
        if arrays and not config.get("resume"):
            self.context.ledger.note_unprotected(self.settings.strategy)
        if self.state:
            _STATE.write(self._state_path, {}, self.state)
        return arrays, len(self.context.examples) if self.sends_its_size else 0, {}

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Take the final delivery, and leave a classifier with its scores in the folder."""
        context, featurizer = self.context, self.setup.featurizer
        self._begin(config)
        learnt = self.finalize((parameters, config))
        ensemble = learnt if isinstance(learnt, Ensemble) else Ensemble([learnt])
        local, labels = self.learner.local_model(), list(context.labels)
        classifier = Classifier(context.spec.name, labels, featurizer, local, ensemble)
        if is_interim(context, config):
            with TemporaryDirectory() as scratch:
                classifier.save(Path(scratch))
                return 0.0, 0, interim_scores(context, Path(scratch))
        classifier.save(context.folder)
        self._state_path.unlink(missing_ok=True)
        keep_own_names(context)
        score_locally(context)
        return 0.0, 0, {}

    def warm_up(self) -> None:
        """Do the work that comes before any message, and that all baselines share."""
        self.learner.local_model()

    @property
    def round(self) -> int:
        """The number of the step that is being answered, from 1."""
        return int(self.config["round"])

    def local_update(self, message: Message) -> NDArrays:
        """Return what the client sends: unless the method says otherwise, its local model."""
        return [self.learner.local_model().vector()]

    @abstractmethod
    def finalize(self, delivery: Message) -> Network | Ensemble:
        """Return the classifier that the client ends with."""

    def task_model(self, weights: NDArray) -> Network:
        """Return the task model with these weights."""
        return self.setup.first_network(self.setup.architecture).with_vector(weights)

    def peer_models(self, delivery: Message) -> dict[str, Network]:
        """Return the local models that peers sent."""
        return {peer: self.task_model(weights) for peer, (weights,) in unpack(delivery).items()}

    def kept_network(self, otherwise: Network) -> Network:
        """Return the network that `keep_network` was given in an earlier round, if any."""
        kept = self.state.get("network")
        return otherwise if kept is None else otherwise.with_vector(kept.numpy())

    def keep_network(self, network: Network) -> None:
        """Keep a network at the client until its next round."""
        self.state["network"] = torch.from_numpy(network.vector())

    def _begin(self, config: Config) -> None:
        self.config = config
        private_folder(self.context.folder)
        if config.get("resume") and self._state_path.exists():
            self.state = _STATE.read(self._state_path)[1]
