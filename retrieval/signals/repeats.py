"""What says that a user will come back to an item of their own. An occasion is a time with a target event."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from retrieval.kernels import NO_TIME, count_rebuys, read_only, repeat_signals
from retrieval.model.catalogue import Histories

# Each type of event is counted at these half-lives, as multiples of the horizon that the gains are learned on.
_SPEEDS = np.array([1 / 16, 1.0, 4.0])
# An item's rate and interval start from the log's, as if from this many occasions and rebuys.
_PRIOR_OCCASIONS, _PRIOR_REBUYS = 30, 3


@dataclass(frozen=True)
class Repeats:
    """Of each item, the share of its buyers' later occasions that had it, and the usual time between two."""

    rates: np.ndarray
    intervals: np.ndarray
    horizon: float
    types: int
    targets: int

    @classmethod
    def of(cls, events: Histories, item_count: int, horizon: float) -> Self:
        bought, known = events.select(events.is_target()), events.event_types
        rebuys, chances, log_gaps = count_rebuys(bought.offsets, bought.items, bought.times, item_count)
        rate = (rebuys.sum() + 1) / (chances.sum() + 2)
        log_gap = (log_gaps.sum() + np.log(horizon)) / (rebuys.sum() + 1)
        return cls(
            (rebuys + _PRIOR_OCCASIONS * rate) / (chances + _PRIOR_OCCASIONS),
            np.exp((log_gaps + _PRIOR_REBUYS * log_gap) / (rebuys + _PRIOR_REBUYS)),
            horizon,
            *((known.liked, known.targets) if known else (1, 1)),
        )

    def signals(self, items: np.ndarray, times: np.ndarray, types: np.ndarray, now: int) -> tuple[np.ndarray, ...]:
        """A history's distinct items, and `[those, habits]`, in the order of `Ranker.signals`."""
        events = read_only(items, np.int32), np.where(times == NO_TIME, now, times), read_only(types, np.int8)
        return repeat_signals(*events, now, self.rates, self.intervals, self.horizon, _SPEEDS, self.types, self.targets)
