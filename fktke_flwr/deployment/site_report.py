"""A site's report, for the person who approves the project. It quotes no text."""

from collections import Counter
from pathlib import Path
from statistics import NormalDist

import numpy as np

from fktke_flwr.deployment.sent_log import sent_messages
from fktke_flwr.deployment.site_classifier import SiteClassifier
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.deployment.site_status import SiteStatus
from fktke_flwr.errors import Progress
from fktke_flwr.evaluation.report.page import require_no_foreign_report, write_page
from fktke_flwr.memory.fitting import fit
from fktke_flwr.memory.traces import teachers_of
from fktke_flwr.privacy.accounting import Guarantee

_FALSE_ALARMS = 0.01


def write_site_report(site: SiteFolder, progress: Progress) -> Path:
    """Bring the classifier up to date, and write report.html into the site's folder."""
    require_no_foreign_report(site.folder)
    with SiteClassifier.opened(site, progress) as classifier:
        classifier.refresh()
        fitted, context = classifier.fitted(), classifier.context
        comparison = classifier.compare(fit(fitted.memory.without_peers()), fitted)
    status = SiteStatus.of(site)
    sent = [one for one in sent_messages(site.store) if one["arrays"]]
    return write_page(
        site.folder,
        "site.html",
        title=site.config.name,
        status=status,
        comparison=comparison,
        rows=Counter(comparison.truths if comparison else ()),
        labels=list(context.labels),
        examples=Counter(context.examples.labels),
        teachers=teachers_of(fitted),
        broadcasts=len(sent),
        last_sent=sent and sent[-1]["time"][:10],
        claims=sent and sum(np.size(one) for one in sent[-1]["arrays"][1::2]),
        shares_scores=site.config.share_scores and status.terms["epsilon"] is None,
        found=status.epsilon and _most_found(status.epsilon),
        false_alarms=_FALSE_ALARMS,
    )


def _most_found(epsilon: float) -> float:
    """Return how often the best possible attack finds a record, at so many false alarms."""
    return NormalDist().cdf(NormalDist().inv_cdf(_FALSE_ALARMS) + 1 / Guarantee(epsilon).noise)
