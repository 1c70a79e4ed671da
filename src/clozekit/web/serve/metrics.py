"""What `/metrics` shows. No label comes from a request, so none can hold a user's text."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from clozekit.web.serve.questions import Record

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_TEXTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
_CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Metrics:
    def __init__(self, classes: Iterable[object]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "clozekit_requests_total", "Requests answered.", ["route", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "clozekit_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.batch_texts = Histogram(
            "clozekit_batch_texts", "Texts in each batch.", buckets=_TEXTS, registry=registry
        )
        self.batch_seconds = Histogram(
            "clozekit_batch_seconds", "The model's time for each batch.", buckets=_SECONDS, registry=registry
        )
        self.queue = Gauge("clozekit_queue_texts", "Texts that wait for the model.", registry=registry)
        self.confidence = Histogram(
            "clozekit_confidence", "Each prediction's confidence.", buckets=_CONFIDENCES, registry=registry
        )
        predictions = Counter(
            "clozekit_predictions_total", "Predictions of each class.", ["class"], registry=registry
        )
        reviews = Counter(
            "clozekit_needs_review_total", "Predictions marked for review.", ["reason"], registry=registry
        )
        # Every series is there from the start, or Prometheus would miss its first increase.
        self._predictions = {label: predictions.labels(label) for label in classes}
        self._reviews = {reason: reviews.labels(reason) for reason in ("unsure", "novel")}

    def count(self, records: Iterable[Record]) -> None:
        for record in records:
            self.confidence.observe(record["confidence"])
            predicted = record["prediction"]
            for label in predicted if isinstance(predicted, list) else [predicted]:
                self._predictions[label].inc()
            if record.get("needs_review"):
                self._reviews[record["reason"]].inc()
