"""What a client can find out before it sends anything: which classes it cannot teach."""

from fktke_flwr.clients.site import Site
from fktke_flwr.data.queries import own_classes
from fktke_flwr.models.coverage import is_covered
from fktke_flwr.models.rehearsal import Rehearsal
from fktke_flwr.phrases import name_some


def warn_of_poor_coverage(site: Site, rehearsal: Rehearsal) -> None:
    """Name the client's classes that its peers cannot learn, since no public text shows them."""
    own, labels = own_classes(site.examples.labels), list(site.labels)
    public, examples = rehearsal.public.embeddings, rehearsal.examples.embeddings
    uncovered = [
        label
        for label in sorted(own)
        if not is_covered(public, examples[rehearsal.labels == labels.index(label)])
    ]
    if uncovered:
        site.report(
            f"warning: the public set has hardly any text like {len(uncovered)} of its {len(own)}"
            f" classes, so it cannot teach {name_some(uncovered, most=len(uncovered))}"
        )
