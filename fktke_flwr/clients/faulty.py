"""A simulated peer that lies or is broken. It keeps no memory, and is not scored."""

from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fktke_flwr.clients.preparation import rehearse, untrained_models
from fktke_flwr.clients.site import Site
from fktke_flwr.data.federation import exchange_fingerprint
from fktke_flwr.models.faults import faulty_claims
from strategies.broadcast import Broadcast, rows_of_round


class FaultyClient(NumPyClient):
    """Its broadcasts are well formed, so only screening can tell them from honest ones."""

    def __init__(self, site: Site):
        self._site = site

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Make this round's broadcast."""
        site, spec = self._site, self._site.spec
        assert spec.fault, "only a faulty peer gets this client"
        honest = rehearse(site, *untrained_models(site))
        labels, sureness = faulty_claims(spec.fault, honest, spec.name, site.settings.seed)
        rows = rows_of_round(int(config["round"]), site.settings.rounds, len(site.public))
        broadcast = Broadcast.encode(labels[rows].numpy(), sureness[rows].numpy(), len(site.labels))
        return broadcast.arrays, 0, {"fingerprint": exchange_fingerprint(site.public, site.labels)}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """Ignore the delivery."""
        return 0.0, 0, {}
