"""agreed.json: the terms that a site's operator has agreed to. No invitation can loosen them."""

from collections.abc import Iterator
from typing import Self

from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.protocol import Document
from fktke_flwr.privacy.ledger import Ledger

AGREEMENT_FILE = "agreed.json"


class Agreement(Document):
    """Those of an invitation's terms that decide how much leaves a site, and who can read it."""

    epsilon: float | None
    delta: float
    probe_centres: int
    tls: bool
    authentication: bool

    @classmethod
    def of(cls, invitation: Invitation) -> Self:
        """Return an invitation's terms. Files need neither TLS nor the server's authentication."""
        settings, by_files = invitation.terms.settings, not invitation.address
        return cls(
            epsilon=settings.epsilon,
            delta=settings.delta,
            probe_centres=settings.probe_centres,
            tls=by_files or invitation.authority is not None,
            authentication=by_files or invitation.authentication,
        )

    @classmethod
    def of_older_site(cls, invitation: Invitation, ledger: Ledger) -> Self:
        """Return what a site from before this file agreed to. Its invitation may be a new one."""
        invited = cls.of(invitation)
        if not (releases := ledger.releases) or ledger.spent() is None:
            return invited
        loosest = min(releases, key=lambda one: one.noise)
        return invited.model_copy(update={"epsilon": loosest.epsilon, "delta": loosest.delta})

    def differences(self, other: "Agreement") -> list[str]:
        """Say what the other terms change."""
        return [self._change(key, other) for key, value in self if getattr(other, key) != value]

    def looser_in(self, other: "Agreement") -> list[str]:
        """Say in what the other terms give more away."""
        return [self._change(key, other) for key in self._looser_keys(other)]

    def _looser_keys(self, other: "Agreement") -> Iterator[str]:
        if self.epsilon and (other.epsilon is None or other.epsilon > self.epsilon):
            yield "epsilon"
        if self.epsilon and other.epsilon and other.delta > self.delta:
            yield "delta"
        # Under epsilon, claims on probes follow from the same release as all others.
        if other.epsilon is None and other.probe_centres > self.probe_centres:
            yield "probe_centres"
        yield from (
            key for key in ("tls", "authentication") if getattr(self, key) > getattr(other, key)
        )

    def _change(self, key: str, other: "Agreement") -> str:
        return f"{key}: {_shown(getattr(self, key))} -> {_shown(getattr(other, key))}"


def _shown(term: float | bool | None) -> str:
    if term is None or isinstance(term, bool):
        return "on" if term else "off"
    return f"{term:g}"
