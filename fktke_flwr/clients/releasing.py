"""Make a client's releases, and read the kept ones. Only this adds to what a record has cost."""

import hmac
import secrets
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

import numpy as np
import torch
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.remembering import changed_memories
from fktke_flwr.errors import RefusalError
from fktke_flwr.files import digest
from fktke_flwr.method.release import Release, ReleaseSpace
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.privacy.accounting import Guarantee
from fktke_flwr.privacy.ledger import Entry, Space, release_inputs
from fktke_flwr.privacy.records import Record, records_of
from fktke_flwr.texts.copies import copy_key


def all_records(context: ClientContext) -> list[Record]:
    """Return the records of the client's table, and at a site those of its corrections too."""
    spec, table = context.spec, (context.given_tables or context.tables).private
    latest = changed_memories(context)[-1:] if context.ledger.agreed else []
    corrections = [
        (one.text, one.label)
        for memory in latest
        for one in memory.changes.following(spec.labels, spec.former_labels).corrections.items
    ]
    return records_of(table.renamed(spec.labels), spec.person_column, corrections)


def waiting_records(context: ClientContext) -> list[Record]:
    """Return what the next release would cover. A public text would be sent with its label."""
    public, ledger = set(map(copy_key, context.public)), context.ledger
    records = [
        one.keeping(lambda row: row[1] in context.labels and copy_key(row[0]) not in public)
        for one in all_records(context)
    ]
    return [one for one in (ledger.waiting(records) if ledger.agreed else records) if one.rows]


def make_release(context: ClientContext, encoder: Encoder, asked: Guarantee) -> None:
    """Sum the waiting records, add noise, and book that. The task model has no part in it."""
    if context.spec.predictions:
        raise RefusalError("epsilon cannot cover the client's predictions")
    ledger, records = context.ledger, waiting_records(context)
    terms = ledger.next_release if ledger.agreed else asked
    exact = exact_sums(records, list(context.labels), encoder, context.public)
    secret = None
    if ledger.secret:  # Sums that differ by a digit, or in their turn, must not share their noise.
        turn = digest([str(one.time) for one in ledger.releases], terms.noise, exact.shape)
        secret = hmac.digest(ledger.secret, turn.encode() + exact.numpy().tobytes(), "sha256")
    entry = Entry(
        inputs=secrets.token_hex(8) if ledger.agreed else inputs_of_release(context),
        epsilon=terms.epsilon,
        delta=terms.delta,
        noise=terms.noise,
        space=space_of(context, encoder),
        sums=as_stored(Release.of(exact, terms.noise, secret).sums),
        is_veiled=asked.noise > terms.noise or None,
    )
    ledger.book(entry, records)


def exact_sums(
    records: Sequence[Record], labels: Sequence[str], encoder: Encoder, public: Sequence[str]
) -> Tensor:
    """Return the records' sums before any noise."""
    index_of = {label: index for index, label in enumerate(labels)}
    rows = [
        (at, text, index_of[label]) for at, one in enumerate(records) for text, label in one.rows
    ]
    return ReleaseSpace(encoder.cached_embeddings(public), len(labels)).sums(
        encoder.independent_embeddings([text for _, text, _ in rows]),
        torch.tensor([label for _, _, label in rows], dtype=torch.long),
        [record for record, _, _ in rows],
    )


def kept_entries(context: ClientContext) -> list[Entry]:
    """Return the releases to send: all of a site's, or in a simulation the one of this table."""
    if context.ledger.agreed:
        return context.ledger.releases
    inputs, space = inputs_of_release(context), space_of(context)
    made = [one for one in context.ledger.releases if one.inputs == inputs]
    return [one.model_copy(update={"space": one.space or space}) for one in made[:1]]


def adopt_older_releases(
    context: ClientContext,
    spaces: Mapping[str, Space],
    fingerprint_sent_after: Callable[[datetime], object] = lambda time: None,
) -> None:
    """Migrate a ledger of version 2, which knows neither its records nor what its claims mean.

    `spaces` has those that a release may have been made in, by their exchange's fingerprint.
    """
    ledger = context.ledger

    def placed(entry: Entry) -> Entry:
        if entry.space or entry.confidences is None:
            return entry
        settings = context.settings.model_copy(update={"epsilon": entry.epsilon})
        inputs = {
            release_inputs(one, settings, context.examples, with_probes=with_probes): one
            for one in spaces
            for with_probes in (False, True)
        }
        fingerprint = inputs.get(entry.inputs) or fingerprint_sent_after(entry.time)
        return entry.model_copy(update={"space": spaces.get(str(fingerprint))})

    if not (ledger.agreed and (releases := list(map(placed, ledger.releases)))):
        return
    if not ledger.knows_records:
        ledger.presume(all_records(context), releases, lost=False)
    elif releases != ledger.releases:
        ledger.revise(releases)


def mark_all_spent(context: ClientContext, missed: int, **recovered: object) -> None:
    """Book releases that a backup has missed, and that any record may have been in."""
    ledger, terms = context.ledger, context.ledger.next_release
    lost = [
        Entry(inputs=secrets.token_hex(8), **terms._asdict(), noise=terms.noise)
        for _ in range(missed)
    ]
    lost[0] = lost[0].model_copy(update=recovered)
    ledger.presume(all_records(context), [*ledger.releases, *lost], lost=True)


def inputs_of_release(context: ClientContext) -> str:
    """Return the digest under which the ledger books a broadcast of the whole table."""
    fingerprint, with_probes = context.exchange.fingerprint, context.probe_centres > 0
    return release_inputs(fingerprint, context.settings, context.examples, with_probes=with_probes)


def space_of(context: ClientContext, encoder: Encoder | None = None) -> Space:
    """Return the space in which the client would make a release now."""
    return Space(
        labels=list(context.labels.items()),
        public_set=digest(context.public),
        encoder=encoder.backbone.identity if encoder else None,
        offset=tuple(encoder.offset.tolist()) if encoder else None,
    )


def as_stored(sums: Tensor) -> bytes:
    """Return sums as the ledger keeps them."""
    return np.asarray(sums, "<f4").tobytes()
