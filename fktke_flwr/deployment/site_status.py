"""How a site stands: its terms, what it has spent, and whom it hears. No model is loaded."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.releasing import all_records, waiting_records
from fktke_flwr.deployment.agreement import Agreement
from fktke_flwr.deployment.inbox import Inbox
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.site_classifier import latest_terms, state_of
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.deployment.site_store import locked_context
from fktke_flwr.errors import counted, name_some
from fktke_flwr.memory.store import CURRENT, MemoryStore
from fktke_flwr.memory.traces import teachers_of


@dataclass(frozen=True)
class PeerStatus:
    """What the site holds of one peer."""

    standing: str
    reason: str
    age_days: int | None
    """How old the peer's word is, by the peer's clock if it came in a file."""
    teaches: list[str]


@dataclass(frozen=True)
class SiteStatus:
    """What `site status` prints. docs/formats.md explains each field."""

    site: str
    invitation: str
    terms: dict[str, object]
    needs_accepting: list[str]
    epsilon: float | None
    releases: list[str]
    records_sent: int
    records_waiting: int
    peers: dict[str, PeerStatus]
    untaught_labels: list[str]
    is_up_to_date: bool

    @classmethod
    def of(cls, site: SiteFolder) -> Self:
        """Read a site's state."""
        invitation = site.invitation()
        with locked_context(site, *latest_terms(site, invitation), lambda line: None) as context:
            return cls._of(site, invitation, context)

    @classmethod
    def _of(cls, site: SiteFolder, invitation: Invitation, context: ClientContext) -> Self:
        inbox = Inbox.of(site.store)
        ledger = context.ledger
        invited = Agreement.of(invitation)
        store = MemoryStore(site.store / CURRENT)
        peers, teachers = {}, dict[str, list[str]]()
        if store.path.exists():
            fitted, taught = store.read_fitted(), defaultdict(list)
            for label, names in teachers_of(fitted).items():
                teachers[now := context.spec.former_labels.get(label, label)] = names
                for name in names:
                    taught[name].append(now)
            for name, one in fitted.standings.items():
                heard = inbox.heard_at(name)
                age = max(0, (datetime.now(UTC) - heard).days) if heard else None
                standing = "blocked" if name in context.spec.block else one["standing"]
                peers[name] = PeerStatus(standing, one["reason"], age, taught[name])
        own = set(context.examples.labels)
        terms = invited.model_dump(include={"epsilon", "delta", "probe_centres"}) | {
            "max_epsilon": site.config.max_epsilon,
            "record": "person" if site.config.person_column else "text",
            "labels": len(context.labels),
            "public_texts": len(context.public),
        }
        return cls(
            site=site.config.name,
            invitation=invitation.checksum,
            terms=terms,
            needs_accepting=site.agreement(invitation).looser_in(invited),
            epsilon=ledger.spent(),
            releases=[f"{one.time:%F}" for one in ledger.releases],
            records_sent=len(ledger.sent(all_records(context))),
            records_waiting=len(waiting_records(context)) if ledger.agreed else 0,
            peers=peers,
            untaught_labels=[
                one for one in context.labels if one not in own and one not in teachers
            ],
            is_up_to_date=store.path.exists()
            and inbox.built_from == state_of(site, context, inbox),
        )

    def lines(self) -> list[str]:
        """Say the same in words."""
        terms = ", ".join(
            f"{key}={'off' if one is None else one}" for key, one in self.terms.items()
        )
        cost = (
            "Some data was sent with no guarantee."
            if self.epsilon is None
            else f"No record has cost more than epsilon={self.epsilon:.2f}."
        )
        latest = f", the latest on {self.releases[-1]}" if self.releases else ""
        lines = [
            f"{self.site} has the invitation {self.invitation}, with {terms}.",
            f"{cost} The site has made {counted(len(self.releases), 'release')}{latest}.",
            f"Records sent: {self.records_sent:,}. Records waiting: {self.records_waiting:,}.",
        ]
        if self.needs_accepting:
            looser = "; ".join(self.needs_accepting)
            lines.append(f"The invitation is looser than agreed ({looser}); see `site accept`.")
        for name, one in self.peers.items():
            age = "" if one.age_days is None else f", {counted(one.age_days, 'day')} old"
            reason = f": {one.reason}" if one.reason else ""
            labels = counted(len(one.teaches), "label")
            lines.append(f"Peer {name}: {one.standing}{age}, teaches {labels}{reason}.")
        if not self.peers:
            lines.append("No peer has been heard.")
        if self.untaught_labels:
            lines.append(f"Nobody teaches {name_some(self.untaught_labels, 50)}.")
        if not self.is_up_to_date:
            lines.append("The classifier is not up to date; `fktke site prepare` builds it.")
        return lines
