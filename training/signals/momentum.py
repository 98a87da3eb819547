"""How far each item's popularity lies at the end of the log. The network, which never sees a date, cannot know."""

import numpy as np

from retrieval.model.catalogue import Histories

# As a share of the log's events.
_HALF_LIFE = 0.15


def momentum(histories: Histories, item_count: int) -> np.ndarray:
    """The log of each item's decayed count over its whole count, less the log's mean. 0 without times."""
    firsts = histories.firsts(histories.is_target())
    items, times = histories.items[firsts], histories.times[firsts]
    if not histories.timed or not len(items):
        return np.zeros(item_count, np.float32)
    weights = np.exp2((np.sort(times).searchsorted(times, side="right") / len(times) - 1) / _HALF_LIFE)
    recent, whole = np.bincount(items, weights, item_count), np.bincount(items, minlength=item_count)
    ratios = np.log1p(recent) - np.log1p(whole)
    return (ratios - ratios[items].mean()).astype(np.float32)
