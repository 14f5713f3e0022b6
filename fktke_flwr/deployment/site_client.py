"""A site's Flower client, which checks what is asked of the site and logs all that it sends."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flwr.common import NDArrays

from fktke_flwr.data.checks import check_site_tables
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.protocol import (
    FAILED,
    VERSION_OF_MESSAGES,
    PublicSet,
    Terms,
    shared_scores,
)
from fktke_flwr.deployment.sent_log import log_sent
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.errors import FktkeError, Progress, RefusalError
from fktke_flwr.evaluation.results import read_scores
from fktke_flwr.files import write_json
from fktke_flwr.runs.dispatch import DispatchingClient
from fktke_flwr.runs.run_folder import progress_log, to_flowers_log
from strategies.base import Config
from strategies.messages import peers_in

if TYPE_CHECKING:
    from fktke_flwr.clients.context import ClientContext


class SiteClient(DispatchingClient):
    """The client reads nothing of Flower's run config, which is the server's to write."""

    def __init__(self, site: SiteFolder, run_id: int | str, echo: Progress = to_flowers_log):
        self._site, self._run_id, self._echo = site, run_id, echo

    def get_properties(self, config: Config) -> Config:
        """Give the site's name, which a relay without authentication has to ask for."""
        return self._outgoing({}, [], {"client": self._site.config.name})

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Take the final delivery, and say so once the new classifier is the one in use."""
        loss, count, metrics = super().evaluate(parameters, config)
        if "failure" not in metrics:
            self._progress(
                f"the classifier in {self._site.store / 'current'} has the peers' claims"
            )
        return loss, count, metrics

    @contextmanager
    def _open_context(self, config: Config) -> Iterator["ClientContext"]:
        invitation = self._site.invitation()
        try:
            terms = self._accepted_terms(config, invitation)
            sent = config.get("public_set")
            offered = PublicSet.from_json(str(sent), "the run's public set") if sent else None
        except FktkeError as error:
            raise RefusalError(error) from error
        public_set = self._public_set(terms.fingerprint, invitation.public_set, offered)
        self._progress(f"working on the run {self._run_id}")

        from fktke_flwr.clients.participant import Participant
        from fktke_flwr.deployment.inbox import Run
        from fktke_flwr.deployment.site_classifier import SiteClassifier
        from fktke_flwr.deployment.site_store import within_invitation, working_context

        run = Run(id=str(self._run_id), invitation=invitation.checksum, terms=terms)
        with working_context(self._site, terms.settings, public_set, self._progress) as whole:
            context = within_invitation(whole, invitation)
            tables = whole.given_tables or whole.tables
            for fault in check_site_tables(tables, public_set.texts, whole.labels).errors:
                self._progress(f"warning: left out: {fault}")  # Only the operator hears of it.
            classifier = SiteClassifier(self._site, invitation, Participant(context))
            with classifier.in_a_run(run, peers_in(str(config.get("deliveries", "[]")))):
                yield context

    def _accepted_terms(self, config: Config, invitation: Invitation) -> Terms:
        terms = Terms.from_json(str(config.get("terms")), "the run's terms")
        name = self._site.config.name
        if terms.version < VERSION_OF_MESSAGES:
            raise FktkeError(
                "the coordinator runs an older fktke than the site, and has to upgrade"
            )
        if config.get("client") != name:
            raise FktkeError(f"the site calls itself {name}, not {config.get('client')!r:.80}")
        self._site.require_agreed(terms.settings, invitation)
        return terms

    def _public_set(
        self, fingerprint: str, invited: PublicSet, offered: PublicSet | None
    ) -> PublicSet:
        if invited.fingerprint == fingerprint:
            return invited
        # Whoever chooses the public texts can question the site's model, so the site must agree.
        if not self._site.config.accept_public_sets:
            raise RefusalError(
                "the run's public set is not the invitation's; the site needs a new invitation, or"
                " accept_public_sets = true"
            )
        kept = self._site.received_public_set
        if offered is None and kept.exists():
            offered = PublicSet.from_json(kept.read_bytes(), kept)
        if offered is None or offered.fingerprint != fingerprint:
            raise RefusalError(
                "no public set at the site has the run's hash; add --send-public-set"
            )
        write_json(kept, offered.model_dump())
        return offered

    def _cause(self, error: Exception) -> str:
        if isinstance(error, RefusalError):
            self._progress(f"refused run {self._run_id}: {error}")
            return f"the site refuses the run: {error}"
        # Any other cause may quote the site's data.
        self._progress(f"error: {super()._cause(error)}")
        return FAILED

    def _scores_to_share(self, context: "ClientContext") -> Config:
        # Scores depend on the examples, and have no noise.
        shares = self._site.config.share_scores and context.settings.epsilon is None
        scores = shared_scores(read_scores(context.folder)) if shares else {}
        return {key: value for key, value in scores.items() if value is not None}

    def _outgoing(self, config: Config, arrays: NDArrays, metrics: Config) -> Config:
        values = {**metrics, "ticket": str(config.get("ticket", "none"))}
        log_sent(self._site.store, str(self._run_id), str(config.get("round", "")), arrays, values)
        return values

    def _progress(self, line: str) -> None:
        progress_log(self._site.store, self._echo)(line)
