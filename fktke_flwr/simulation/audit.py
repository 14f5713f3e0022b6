"""Audit a federation's clients, or a site, with nothing sent and nothing of theirs changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import joblib
from rich import box
from rich.table import Table
from rich.text import Text

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.coverage import warn_of_poor_coverage
from fktke_flwr.clients.training import encode_client, head_backbone, untrained_models
from fktke_flwr.errors import FktkeError, Progress, name_some
from fktke_flwr.method.claims import PrivateClaims, Said, guarded_claims, unguarded_claims
from fktke_flwr.method.probes import confidences_of
from fktke_flwr.method.release import Release
from fktke_flwr.method.summaries import Summary, guarded_summary
from fktke_flwr.models.encoded import Encoded, EncodedClient
from fktke_flwr.models.vocabulary import whole_words
from fktke_flwr.privacy.accounting import Guarantee
from fktke_flwr.privacy.membership_attacks import (
    FEWEST_EXAMPLES,
    Claimer,
    Estimate,
    Leak,
    Leaks,
    audit_membership,
)
from fktke_flwr.privacy.record_attacks import (
    ADDED_CANDIDATES,
    WORD_CANDIDATES,
    added_attack,
    word_attack,
)
from fktke_flwr.runs.plan import make_plan
from fktke_flwr.runs.registry import find_method
from fktke_flwr.simulation.client import simulated_context

_Channel = tuple[EncodedClient, Claimer]
_VALUE = attrgetter("value")


class Findings(NamedTuple):
    """What the attacks found of one client, or `None` where its classes are too small for one."""

    membership: Leaks
    added: Estimate | None
    word: Estimate | None


def audit(contexts: Sequence[ClientContext], client: str | None) -> dict[str, Findings]:
    """Attack trial broadcasts of each client, or only of the one named."""
    if client is not None and client not in (names := [one.spec.name for one in contexts]):
        raise FktkeError(
            f"the folder has no client {client!r}; its clients are {name_some(names, most=50)}"
        )
    if not find_method(strategy := contexts[0].settings.strategy).is_fktke:
        raise FktkeError(f"only fktke and fktke-paper can be audited, not {strategy}")
    findings = {}
    for context in [one for one in contexts if client in (None, one.spec.name)]:
        if len(context.examples) < FEWEST_EXAMPLES:
            context.progress(
                f"warning: the client is skipped, as an audit needs {FEWEST_EXAMPLES} examples"
            )
        else:
            findings[context.spec.name] = _audit_client(context)
    if not findings:
        raise FktkeError(f"an audit needs {FEWEST_EXAMPLES} examples or more")
    return findings


def federation_contexts(
    folder: Path, settings: Mapping[str, object], progress: Progress
) -> list[ClientContext]:
    """Return the contexts of a federation folder's honest clients, for an audit."""
    plan, _ = make_plan(folder.resolve(), settings, sending=False)
    honest = [name for name in plan.clients if name not in plan.faulty]
    return [simulated_context(plan, name, folder, joblib.cpu_count(), progress) for name in honest]


def findings_table(findings: Mapping[str, Findings]) -> Table:
    """Return a row for each client and attack."""
    caption = "A membership attack may accuse 1% of the other texts. In brackets: the 95% interval."
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption=caption)
    for heading in ("client", "attack", "AUC", "success", "by chance"):
        table.add_column(heading, overflow="fold")
    for name, (leaks, added, word) in findings.items():
        for attack, leak in zip(("ordinary", "worst case", "member"), leaks, strict=True):
            table.add_row(Text(name), attack, f"{leak.auc:.2f}", f"{leak.true_positives:.0%}", "1%")
        for attack, found, among in (
            ("added", added, ADDED_CANDIDATES),
            ("word", word, WORD_CANDIDATES),
        ):
            success = f"{found:.0%}" if found else "too few examples"
            table.add_row(Text(name), attack, "", success, f"{1 / among:.0%}")
    return table


def _channels(context: ClientContext, client: EncodedClient, probes: Encoded) -> Iterator[_Channel]:
    """Yield the texts that the client would label, each with what makes its claims on them."""
    settings, most = context.settings, context.probe_centres
    noise = Guarantee(settings.epsilon, settings.delta).noise if settings.epsilon else 0

    private_claims = lru_cache(2)(partial(PrivateClaims, label_count=client.label_count))

    def release(public: Encoded, one: EncodedClient) -> Release:
        return private_claims(public.embeddings).release(one, noise)

    def on_probes(one: EncodedClient) -> Said:
        texts = one.public.embeddings
        labels, centres = (
            Summary.of_releases([release(client.public, one)], texts.shape[1])
            if noise
            else guarded_summary(one, most)
        )
        return labels, confidences_of(centres, texts)

    def on_public_texts(one: EncodedClient) -> Said:
        if noise:
            return private_claims(one.public.embeddings).of(release(one.public, one))
        claims = unguarded_claims if settings.is_as_printed else guarded_claims
        return claims(one, settings.sent_confidence)

    if context.public:
        yield client, on_public_texts
    if most:
        yield replace(client, public=probes), on_probes


def _worst(findings: Sequence[Findings]) -> Findings:
    """Return each attack's best success on any of the texts."""

    def best(estimates: Iterable[Estimate | None]) -> Estimate | None:
        return max(filter(None, estimates), key=_VALUE, default=None)

    def leak(alike: Sequence[Leak]) -> Leak:
        aucs, found = [one.auc for one in alike], [one.true_positives for one in alike]
        return Leak(max(aucs, key=_VALUE), max(found, key=_VALUE))

    memberships, added, word = zip(*findings, strict=True)
    return Findings(Leaks(*map(leak, zip(*memberships, strict=True))), best(added), best(word))


def _audit_client(context: ClientContext) -> Findings:
    context.progress(f"auditing {len(context.examples):,} examples")
    spec, settings = context.spec, context.settings
    if (spec.brought or (spec.finetune_epochs and settings.is_as_printed)) and not settings.epsilon:
        context.progress("warning: a linear head stands in for the real model, which may leak more")
    backbone, encoder = untrained_models(context)
    encoded = encode_client(context, backbone, encoder)
    warn_of_poor_coverage(context, encoded)

    words, texts = whole_words(encoder.backbone.checkpoint), context.examples.texts
    encode = partial(
        Encoded.of, backbone=head_backbone(context, backbone, encoder), encoder=encoder
    )
    findings = [
        Findings(
            audit_membership(*channel, settings.seed),
            added_attack(*channel, settings.seed),
            word_attack(*channel, settings.seed, texts, words[len(words) // 2 :], encode),
        )
        for channel in _channels(context, encoded, encode(context.probes))
    ]
    if not findings:
        raise FktkeError(f"{spec.name} sends neither probes nor claims on a public set")
    return _worst(findings)
