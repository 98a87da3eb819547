"""What the service counts, and the ids that tie an event to an answer.

A *placement* is the caller's name for where an answer will be shown, such as `home`. Each of the service's processes
counts in a *table* of its own in shared memory, and a report adds the tables up. A *series* is a metric's name with the
values of its labels.
"""

import random
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from client.service.bodies import UserEvent
from client.service.counts import OTHER, Counts, Series, Tables, read_tables

MAX_LABELS = 50

_BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_BUCKETS = (*map(str, _BUCKET_SECONDS), "+Inf")
# Each counter's description and labels.
_COUNTERS = {
    "answers": ("Lists of items that were given.", ["bundle", "placement"]),
    "fallbacks": ("Answers for a user of whom nothing was known.", ["bundle", "placement"]),
    "degraded": ("Answers that were given without the store.", ["bundle", "placement"]),
    "answer_events": ("Recorded events that quoted an answer's id.", ["bundle", "placement", "type"]),
    "events": ("Events that were recorded through the service.", []),
    "refused_bundles": ("Times that a worker could not take a new bundle.", []),
}


class BundleInfo(NamedTuple):
    """The id of the bundle that recommends, and when it was written in epoch seconds, as far as those are known."""

    id: str | None
    written: float | None


class _Labels:
    """Limits the values of one label. Callers choose them, and each would be a time series of its own."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def bounded(self, value: str) -> str:
        """The `value` if it is among the first `MAX_LABELS` that were seen, and otherwise `other`."""
        if len(self._values) < MAX_LABELS:
            self._values.add(value)
        return value if value in self._values else OTHER


class Metrics:
    """Counts for one process, in the table that has this `number` among `tables`, and reports for them all."""

    def __init__(self, tables: Tables, number: int) -> None:
        self._tables = tables
        self._counts = Counts(tables, number)
        self._placements = _Labels()
        self._types = _Labels()
        # An event may quote any bundle's id, so those that this process has not answered from are limited as labels
        # are.
        self._bundles_served: set[str] = set()
        self._other_bundles = _Labels()

    def replied(self, route: str, status: int, seconds: float) -> None:
        """Count a request on this `route`, which got this `status` after so many `seconds`."""
        bucket = _BUCKETS[bisect_left(_BUCKET_SECONDS, seconds)]
        # A request counts in one bucket alone. `_latency` makes the buckets cumulative, as Prometheus wants them.
        self._counts.add(("request_seconds", route, str(status), bucket))
        self._counts.add(("request_seconds", route, str(status), "sum"), seconds)

    def answered(self, bundle: str, placement: str, *, fallback: bool = False, degraded: bool = False) -> str:
        """Count an answer that `bundle` gave for `placement`, and return its id.

        The id holds the bundle and the placement, so that any replica can count the events that quote it.
        """
        self._bundles_served.add(bundle)
        label = self._placements.bounded(placement)
        self._counts.add(("answers", bundle, label))
        # Adding 0 makes these series exist from the first answer on, so that Prometheus can give each a rate.
        self._counts.add(("fallbacks", bundle, label), 1 if fallback else 0)
        self._counts.add(("degraded", bundle, label), 1 if degraded else 0)
        return f"{bundle}.{placement}.{random.getrandbits(64):016x}"

    def recorded(self, new_events: Sequence[UserEvent]) -> None:
        """Count each of `new_events` as one. They are those that the store did not have already."""
        self._counts.add(("events",), len(new_events))
        for event in new_events:
            if event.answer is None:
                continue
            bundle, placement, _ = event.answer.split(".")  # Parsing the body has checked the id's form.
            if bundle not in self._bundles_served:
                bundle = self._other_bundles.bounded(bundle)
            event_type = self._types.bounded(str(event.type or "").lower())
            self._counts.add(("answer_events", bundle, self._placements.bounded(placement), event_type))

    def refused_bundle(self) -> None:
        """Count a new bundle that could not be served."""
        self._counts.add(("refused_bundles",))

    def saw_event(self, moment: float) -> None:
        """Note that the store gained an event at this `moment`, in epoch seconds."""
        self._counts.set(("last_event",), moment)

    def report(self, bundle: BundleInfo) -> bytes:
        """The counts of all processes, with the `bundle` that is served, in Prometheus's text format."""
        return generate_latest(_Report(self._tables, bundle))


class _Report:
    """A collector, as prometheus_client takes one."""

    def __init__(self, tables: Tables, bundle: BundleInfo) -> None:
        self._bundle = bundle
        self._last_event = 0.0
        self._totals: dict[str, dict[Series, float]] = defaultdict(lambda: defaultdict(float))
        for (metric, *labels), value in read_tables(tables):
            if metric == "last_event":
                self._last_event = max(self._last_event, value)
            else:
                self._totals[metric][tuple(labels)] += value

    def collect(self) -> Iterator[Metric]:
        """Yield each metric, added up over all the processes."""
        yield self._latency()
        yield from map(self._counter, _COUNTERS)
        now = time.time()
        if self._last_event:
            age = now - self._last_event
            yield GaugeMetricFamily("polyrec_last_event_age_seconds", "Since the store gained one.", age)
        if self._bundle.id is not None:
            info = GaugeMetricFamily("polyrec_bundle_info", "The bundle that is served.", labels=["bundle"])
            info.add_metric([self._bundle.id], 1)
            yield info
        if self._bundle.written is not None:
            yield GaugeMetricFamily("polyrec_bundle_age_seconds", "Since it was written.", now - self._bundle.written)

    def _counter(self, metric: str) -> Metric:
        description, label_names = _COUNTERS[metric]
        family = CounterMetricFamily(f"polyrec_{metric}", description, labels=label_names)
        totals = self._totals[metric]
        if not label_names:
            totals.setdefault((), 0)
        for labels, total in totals.items():
            family.add_metric(labels, total)
        return family

    def _latency(self) -> Metric:
        family = HistogramMetricFamily("polyrec_request_seconds", "The time to reply.", labels=["route", "status"])
        totals = self._totals["request_seconds"]
        for route, status in sorted({labels[:2] for labels in totals}):
            at_most = accumulate(totals[route, status, bucket] for bucket in _BUCKETS)
            buckets = list(zip(_BUCKETS, at_most, strict=True))
            family.add_metric([route, status], buckets, sum_value=totals[route, status, "sum"])
        return family
