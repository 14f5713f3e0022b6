"""Make a site that was restored from a backup safe to release again."""

from collections import Counter
from pathlib import Path

from fktke_flwr.clients.private_claims import KeptReleases
from fktke_flwr.clients.releasing import all_records, as_stored, mark_all_spent
from fktke_flwr.deployment.broadcast_file import Verified
from fktke_flwr.deployment.peer_files import FileReader
from fktke_flwr.deployment.site_classifier import SiteClassifier
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.errors import FktkeError, Progress, counted
from fktke_flwr.method.probes import lengthened
from fktke_flwr.privacy.ledger import Space


def restore(site: SiteFolder, latest: Path | None, progress: Progress) -> str:
    """Catch up with the site's `latest` broadcast, and say what was done.

    Nobody knows which records a missed release has covered, so all that the site has are spent.
    """
    reader = FileReader(site, site.invitation())
    read = reader.read(latest) if latest else None
    if read and read.file.site != site.config.name:
        raise FktkeError(f"{latest} is from {read.file.site}; give the site's own latest broadcast")
    read = read if read and read.file.number else None  # Version 1 does not count its releases.
    with SiteClassifier.opened(site, progress, by_files=True) as classifier:
        context, inbox, missed = classifier.context, classifier.inbox, 1
        if read:
            missed = read.file.releases - len(context.ledger.releases)
            if read.file.number < inbox.last_sent or missed < 0:
                raise FktkeError(f"{latest} is older than the backup; give a later one, or none")
            inbox.changed(last_sent=read.file.number).saved()
            if classifier.invitation.address and not missed:  # A run may have carried a later one.
                read, missed = None, 1
        if not (missed and context.ledger.agreed):
            return "The backup has missed no release."
        mark_all_spent(context, missed, **_recovered(read, reader, classifier) if read else {})
        classifier.refresh()
        records = counted(len(all_records(context)), "record")
    what = f"had missed {counted(missed, 'release')}" if read else "may have missed a release"
    return f"The backup {what}, so all the site's {records} count as spent."


def _recovered(read: Verified, reader: FileReader, classifier: SiteClassifier) -> dict[str, object]:
    """Return what the file has and the ledger lacks, so that it goes on teaching."""
    context, encoder = classifier.context, classifier.participant.model.encoder
    labels, ledger = list(read.edition.labels.items()), context.ledger
    space = Space(
        labels=labels, public_set=read.edition.public_digest, encoder=encoder.backbone.identity
    )
    if not (summary := reader.summary(read, encoder)):
        return {"space": space, "labels": read.file.claims[0], "confidences": read.file.claims[1]}
    kept = KeptReleases(context, encoder, ledger.releases, ledger.next_release).summary()
    held, today, rows = Counter(kept.labels.tolist()), context.indices_of(read.edition.labels), []
    for row, label in enumerate(summary.labels.tolist()):  # A file has the oldest releases first.
        held[today[label]] -= 1
        if held[today[label]] < 0:
            rows.append(row)
    # Centres hold only the embedding part, which belongs to no public set.
    of_rows = {"labels": [labels[at] for at in summary.labels[rows]], "public_set": ""}
    sums = as_stored(ledger.next_release.noise * lengthened(summary.centres[rows]))
    return {"space": space.model_copy(update=of_rows), "sums": sums}
