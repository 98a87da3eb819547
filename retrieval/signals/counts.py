"""What serving counts from a bundle's histories, each when it is first needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retrieval.kernels import read_only
from retrieval.model.catalogue import Histories
from retrieval.model.spec import Ranker
from retrieval.signals.clock import Clock
from retrieval.signals.repeats import Repeats
from retrieval.signals.trends import Trends


@dataclass(frozen=True)
class Counts:
    """None of it depends on the items' texts or vectors, so it outlasts a change to those."""

    histories: Histories
    popularity: np.ndarray
    ranker: Ranker | None

    @cached_property
    def by_popularity(self) -> np.ndarray:
        """The rows, the most popular first."""
        return read_only(np.argsort(-self.popularity, kind="stable"))

    @cached_property
    def clock(self) -> Clock:
        """At the end of the log."""
        return Clock.of(self.histories, len(self.popularity))

    @cached_property
    def repeats(self) -> Repeats | None:
        """None unless the ranker scores a user's own items."""
        if self.ranker is None or not self.ranker.revisits:
            return None
        return Repeats.of(self.histories, len(self.popularity), self.ranker.horizon)

    @cached_property
    def trends(self) -> Trends | None:
        """At the end of the log, after which every item fades alike. None unless the ranker has trends."""
        if self.ranker is None or self.ranker.half_life is None:
            return None
        clock = self.clock
        return Trends.of(self.histories.accepted(), self.popularity, clock.first_seen, self.ranker.half_life, clock.end)

    @cached_property
    def usual_gap(self) -> float:
        """The mean time from one event to the next, in the last tenth of the log."""
        times = self.histories.times[self.histories.times <= self.clock.end]
        count = max(len(times) // 10, min(len(times), 100))
        return (self.clock.end - np.partition(times, -count)[-count]) / count
