"""What serving counts from a bundle's histories, each when it is first needed."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from retrieval.kernels import read_only
from retrieval.model.catalogue import Histories
from retrieval.model.clock import Clock
from retrieval.signals.protocol import Signal


@dataclass(frozen=True)
class Counts:
    """The counts over a bundle's `histories`.

    None of them depends on the items' texts or vectors, or on the gains, so they outlast a change to those.
    """

    histories: Histories
    popularity: np.ndarray
    """How many users had each item."""
    signals: dict[str, Signal | None] = field(default_factory=dict)
    """By name, the signals that have been counted so far."""

    @cached_property
    def by_popularity(self) -> np.ndarray:
        """The rows, the most popular first."""
        return read_only(np.argsort(-self.popularity, kind="stable"))

    @cached_property
    def clock(self) -> Clock:
        """When the log ends, and when each item was first seen in it."""
        return Clock.of(self.histories, len(self.popularity))

    @cached_property
    def usual_gap(self) -> float:
        """The mean time from one event to the next, in the last tenth of the log."""
        times = self.histories.times[self.histories.times <= self.clock.end]
        count = max(len(times) // 10, min(len(times), 100))  # At least 100 events, if the log has them.
        start = np.partition(times, -count)[-count]  # The time of the first of the last `count` events.
        return (self.clock.end - start) / count
