"""The bias with which new items reach answers as often as the average item does.

A learned id lets a popular item stand far out, so without it no new item would ever be retrieved.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import Lists
from retrieval.pipeline.select import Batch, overall_scores, score, select
from retrieval.signals import NO_SIGNALS

_NEW = 0.1


def fair_lifts(
    batches: Iterable[Batch], rows: np.ndarray, tables: Sequence[np.ndarray], rates: Sequence[float]
) -> list[float]:
    """One for each table of vectors that these rows might have had as new items, at its multiple of that rate.

    The batches are real users' queries by `score`, to a bundle without a ranker.
    """
    margins = [list[np.ndarray]() for _ in tables]
    for batch in batches:
        bundle, histories, best = batch.snapshot.bundle, batch.histories, select(batch).rows
        least = np.array([own.min(initial=np.inf) for own in overall_scores(batch, best)])
        seen, count = np.array([np.isin(rows, own.items) for own in histories.each]), len(least)
        alone = batch._replace(snapshot=Snapshot.of(replace(bundle, signals=NO_SIGNALS)))
        for own, table in zip(margins, tables, strict=True):
            scores = score(alone, Lists.of([rows] * count), np.tile(table, (count, 1))).overall.reshape(count, -1)
            own.append(np.where(seen, -np.inf, scores - least[:, None]))
    if not margins[0]:
        return [0.0] * len(tables)
    each = len(bundle.catalogue) / len(rows) / histories.queries[0].k
    return [_lift(np.concatenate(own), each, rate) for own, rate in zip(margins, rates, strict=True)]


def _lift(margins: np.ndarray, each: float, rate: float) -> float:
    """`margins` `[users, rows]` are over the last score of a list. `each` is the part of a list that a row stands for.

    It supposes that a tenth of the items are new. They compete too, or a few users would be flooded with them all.
    """
    low, high = -50.0, 50.0
    for _ in range(20):
        lift = (low + high) / 2
        entering = _NEW * each * np.count_nonzero(margins > -lift, axis=1)
        too_few = np.mean(entering / (1 + entering)) < _NEW * rate / (1 + _NEW * rate)
        low, high = (lift, high) if too_few else (low, lift)
    return low
