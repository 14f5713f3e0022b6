"""A federation's claims and memories as numbers, for sweeps that take hundreds of exchanges.

The clients' own code makes both. The label that a memory names is scored, with no prompt.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from fktke_flwr.clients.hearing import relay_standings, shortlisted_claims, whole_claims
from fktke_flwr.clients.preparation import rehearse, untrained_models
from fktke_flwr.clients.remembering import own_anchors
from fktke_flwr.clients.site import Site
from fktke_flwr.data.queries import own_classes
from fktke_flwr.memory import evidence
from fktke_flwr.memory.contents import Memory, Rule
from fktke_flwr.memory.screening import screen
from fktke_flwr.memory.settling import screened, settle
from fktke_flwr.models.faults import faulty_claims
from fktke_flwr.models.rehearsal import Encoded, Rehearsal
from fktke_flwr.records import tensor_digest
from fktke_flwr.runtime.auditing import claimer
from fktke_flwr.runtime.faulty_peers import faulty_specs
from fktke_flwr.runtime.plan import draw_up_plan
from fktke_flwr.runtime.simulated_site import simulated_site
from fktke_flwr.settings import Settings
from strategies.broadcast import Broadcast
from strategies.shortlist import Contest

Figures = dict[str, float]


@dataclass(frozen=True)
class Exchange:
    """All broadcasts, stacked in the order of `clients`."""

    clients: list[str]
    labels: list[str]
    sent: Broadcast

    @cached_property
    def contest(self) -> Contest:
        """The claims as the sparse relay screens and ranks them."""
        labels, levels = (array.astype(int) for array in self.sent.arrays)
        return Contest(self.clients, self.labels, labels, levels, screen)


class Client:
    """One honest client, and how it does on the test set with a given memory."""

    def __init__(self, site: Site, rehearsal: Rehearsal, test: Encoded):
        self.site, self.rehearsal, self._test = site, rehearsal, test
        self._known: dict[object, Figures] = {}

    @cached_property
    def honest_claims(self) -> tuple[Tensor, Tensor]:
        """What it says with no privacy."""
        return self.rehearsal.claims()

    def outcome(self, exchange: Exchange, settings: Settings) -> Figures:
        """Return its figures. Most faults leave the same claims standing, which are scored once."""
        memory = screened(self.memory(exchange, settings))
        heard = memory.credible_claims
        key = *map(tensor_digest, (heard.labels, heard.confidences)), settings.harm_tolerance
        if key not in self._known:
            self._known[key] = self.score(*settle(memory))
        excluded = [n for n, one in memory.peer_standings.items() if one["standing"] == "excluded"]
        faulty = sum(name.startswith("faulty-") for name in excluded)
        return self._known[key] | {"faulty out": faulty, "honest out": len(excluded) - faulty}

    def memory(self, exchange: Exchange, settings: Settings) -> Memory:
        """Return its memory after the relay that the settings give it."""
        rule = Rule("fktke", 1, 1, 0, (), settings.screening, settings.harm_tolerance)
        blank, embeddings = replace(self._blank, rule=rule), self.rehearsal.public.embeddings
        name, texts = self.site.spec.name, self.site.public
        if settings.relay == "full" or not settings.screening:
            return blank.told(whole_claims(texts, exchange.clients, exchange.sent), embeddings)
        own = Broadcast(*(array[exchange.clients.index(name)] for array in exchange.sent.arrays))
        told = exchange.contest.shortlist(name)
        claims = shortlisted_claims(texts, name, own, told)
        return blank.told(claims, embeddings, relay_standings(told))

    @cached_property
    def _blank(self) -> Memory:
        site, labels = self.site, list(self.site.labels)
        anchors = own_anchors(site.examples, labels, self.rehearsal)
        return Memory.blank(site.spec.name, "", Rule("fktke", 1, 1, 0), labels, anchors)

    @cached_property
    def _alone(self) -> Tensor:
        return self.rehearsal.scores(self._test).argmax(dim=1)

    def score(self, memory: Memory, coefficients: Tensor) -> Figures:
        """Return how it does on the test set with a settled memory."""
        weighed = evidence.weigh(self._test.embeddings, memory, coefficients)
        edited = evidence.lead(weighed, self._alone) > memory.restraint.margin
        truths, own = self.site.test.labels, own_classes(self.site.examples.labels)
        wanted = torch.tensor([memory.labels.index(label) for label in truths])
        before = (self._alone == wanted).float()
        after = (weighed.argmax(dim=1).where(edited, self._alone) == wanted).float()
        losses = (before - after)[[label in own for label in truths]]
        return {
            "accuracy": after.mean().item(),
            "own loss": losses.mean().nan_to_num().item(),
            "restrained": float(memory.restraint.margin > 0),
        }


class Rehearsed:
    """All of a federation's clients speak. Every Nth is scored, starting at the seed."""

    def __init__(self, folder: Path, seed: int, every: int):
        self.plan, _ = draw_up_plan(folder, Settings(seed=seed), None)
        sites = [simulated_site(self.plan, name, folder, 1, print) for name in self.plan.clients]
        backbone, encoder = untrained_models(sites[0])
        test = Encoded.of(sites[0].test.texts, backbone, encoder)
        self._clients = [Client(one, rehearse(one, backbone, encoder), test) for one in sites]
        self.scored = self._clients[seed % every :: every]

    def claims(self, **changes: object) -> Exchange:
        """Return what would be broadcast under the changed settings."""
        settings = self.plan.settings.model_copy(update=changes)
        said = {
            one.site.spec.name: claimer(settings)(one.rehearsal)
            if settings.epsilon
            else one.honest_claims
            for one in self._clients
        }
        by_table = {one.site.spec.data: one.rehearsal for one in self._clients}
        for name, spec in faulty_specs(list(self.plan.clients.values()), settings).items():
            said[name] = faulty_claims(settings.fault, by_table[spec.data], name, settings.seed)
        labels, confidences = (torch.stack(side) for side in zip(*said.values(), strict=True))
        sent = Broadcast.encode(labels.numpy(), confidences.numpy(), len(self.plan.labels))
        return Exchange(list(said), list(self.plan.labels), sent)

    def outcome(self, exchange: Exchange, **changes: object) -> Figures:
        """Return the means over the scored clients, and the highest loss on own classes."""
        settings = self.plan.settings.model_copy(update=changes)
        each = [client.outcome(exchange, settings) for client in self.scored]
        means = {key: fmean(one[key] for one in each) for key in each[0]}
        return means | {"most own loss": max(one["own loss"] for one in each)}
