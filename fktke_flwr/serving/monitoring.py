"""What a server counts about itself, for Prometheus. No text is ever part of it."""

from collections import Counter as Tally
from collections.abc import Callable, Iterable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    """The metrics of one server."""

    def __init__(self, waiting: Callable[[], int]):
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "fktke_requests", "Requests to /predict.", ["status"], registry=registry
        )
        self._answers = Counter("fktke_answers", "Texts answered.", ["label"], registry=registry)
        self._seconds = Histogram(
            "fktke_request_seconds", "Time to answer.", buckets=_SECONDS, registry=registry
        )
        Gauge("fktke_waiting_requests", "Requests in the queue.", registry=registry).set_function(
            waiting
        )

    def answered(self, labels: Iterable[object], seconds: float) -> None:
        """Count a request that was answered. An abstention counts under the empty label."""
        self.ended(200)
        self._seconds.observe(seconds)
        for label, count in Tally(labels).items():
            self._answers.labels(label or "").inc(count)

    def ended(self, status: int) -> None:
        """Count a request by its status."""
        self._requests.labels(status).inc()

    def page(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self._registry)
