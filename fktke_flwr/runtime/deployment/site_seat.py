"""A site's SuperNode: it checks what is asked of it, and logs all that it sends."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from flwr.common import NDArrays, Scalar

from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.evaluation.results import read_scores
from fktke_flwr.files import write_json
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.deployment.protocol import VERSION, PublicSet, Terms, shared_scores
from fktke_flwr.runtime.deployment.site_folder import SiteFolder
from fktke_flwr.runtime.seat import Seat, Values

if TYPE_CHECKING:
    from fktke_flwr.clients.site import Site

SENT_FILE = "sent.jsonl"

_RECEIVED_FILE = "public_set.json"


class SiteSeat(Seat):
    """It reads nothing of Flower's run config, which is the server's to write."""

    def __init__(self, home: SiteFolder, run_id: int):
        self._home, self._run_id = home, run_id

    def get_properties(self, config: dict[str, Scalar]) -> dict[str, Scalar]:
        """Give the site's name, which a relay without authentication has to ask for."""
        return self._outgoing({}, [], {"client": self._home.config.name})

    @contextmanager
    def _site(self, config: Values) -> Iterator["Site"]:
        try:
            terms = self._accepted_terms(config)
            sent = config.get("public_set")
            offered = PublicSet.from_json(str(sent), "the run's public set") if sent else None
        except FktkeError as error:
            raise RefusalError(error) from error
        public_set = self._public_set(terms.fingerprint, offered)
        self._report(f"working on a message of run {self._run_id}")

        from fktke_flwr.runtime.deployment.site_store import working_site

        with working_site(self._home, terms.settings, public_set, self._report) as site:
            yield site

    def _accepted_terms(self, config: Values) -> Terms:
        own = self._home.config
        terms = Terms.from_json(str(config.get("terms")), "the run's terms")
        strategy, encoder = terms.settings.strategy, terms.settings.encoder
        if config.get("client") != own.name:
            raise FktkeError(f"it calls itself {own.name}, not {config.get('client')!r:.80}")
        if strategy not in own.strategies:
            raise FktkeError(f"it accepts only {', '.join(own.strategies)}, not {strategy!r:.80}")
        if encoder != own.encoder:
            raise FktkeError(f"the encoder {encoder!r:.200} is not the one that it agreed to")
        return terms

    def _public_set(self, fingerprint: str, offered: PublicSet | None) -> PublicSet:
        if (invited := self._home.invitation().public_set).fingerprint == fingerprint:
            return invited
        # Whoever chooses the public texts can question the site's model, so the site must agree.
        if not self._home.config.accept_public_sets:
            raise RefusalError(
                "the run's public set is not its invitation's; it needs a new invitation, or"
                " accept_public_sets = true"
            )
        kept = self._home.store / _RECEIVED_FILE
        if offered is None and kept.exists():
            offered = PublicSet.from_json(kept.read_bytes(), kept)
        if offered is None or offered.fingerprint != fingerprint:
            raise RefusalError("it has no public set of the run's hash; add --send-public-set")
        write_json(kept, offered.model_dump())
        return offered

    def _cause(self, error: Exception) -> str:
        if isinstance(error, RefusalError):
            self._report(f"refused run {self._run_id}: {error}")
            return f"it refuses the run: {error}"
        # Any other cause may quote the site's data.
        self._report(f"error: {super()._cause(error)}")
        return "it failed; the cause is in its own log"

    def _scores_to_share(self, site: "Site") -> dict[str, Scalar]:
        self._report(f"the classifier in {self._home.store / 'current'} has the peers' claims")
        # Scores depend on the examples, and have no noise.
        shares = self._home.config.share_scores and site.settings.epsilon is None
        scores = shared_scores(read_scores(site.folder)) if shares else {}
        return {key: value for key, value in scores.items() if value is not None}

    def _outgoing(self, config: Values, arrays: NDArrays, metrics: Values) -> dict[str, Scalar]:
        values = {**metrics, "ticket": str(config.get("ticket", "none"))}
        entry = {
            "version": VERSION,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "run": str(self._run_id),
            "round": str(config.get("round", "")),
            "values": values,
            "arrays": [array.tolist() for array in arrays],
        }
        # On disk first, so that nothing leaves that the log lacks.
        with (self._home.store / SENT_FILE).open("a", encoding="utf-8") as log:
            print(json.dumps(entry), file=log, flush=True)
            os.fsync(log.fileno())
        return values

    def _report(self, message: str) -> None:
        run_folder.report(self._home.store, message)
