"""Measures of ranked lists. Lists are catalogue rows `[users, k]`, padded with -1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.special import stdtrit

from retrieval.engine import Engine
from retrieval.model.catalogue import Lists
from retrieval.pipeline.history import History
from retrieval.pipeline.select import select
from retrieval.query import Query
from training.evaluation.figures import Estimate, Part

# A 95% interval reaches this many standard errors to either side.
_Z95 = 1.96


@dataclass(frozen=True)
class Hits:
    """The measures of some users' lists. Each array is `[users]`."""

    recall: np.ndarray
    """The share of the user's wanted items that their list holds."""
    ndcg: np.ndarray
    """The normalised discounted cumulative gain, in which a wanted item counts for more near the top."""
    hit_rate: np.ndarray
    """1 if the list holds any wanted item, and otherwise 0."""


def stack_lists(lists: Iterable[np.ndarray], count: int, k: int) -> np.ndarray:
    """Return `count` lists of at most `k` rows as one array `[count, k]`, padded with -1."""
    stacked = np.full((count, k), -1, np.int32)
    for row, items in enumerate(lists):
        stacked[row, : len(items)] = items
    return stacked


def served_lists(engine: Engine, users: np.ndarray, query: Query) -> np.ndarray:
    """Return the lists `[users, k]` that an `engine` serves when the `users` at these rows each ask the `query`."""
    histories = (History.stored(query, engine.bundle.histories, user) for user in users)
    lists = chain.from_iterable(select(batch).rows for batch in engine.batches(histories))
    return stack_lists(lists, len(users), query.k)


def hits_of(lists: np.ndarray, wanted: Sequence[np.ndarray]) -> Hits:
    """Measure `lists` `[users, k]` against the rows of the items that each user `wanted`."""
    wanted_lists = Lists.of(wanted)
    sizes = wanted_lists.lengths()
    # A user and an item are packed into one number, with the item in the low 32 bits.
    wanted_pairs = (wanted_lists.owners() << 32) + wanted_lists.values
    # Padding gives a number whose low 32 bits are all set, which is no item's.
    listed_pairs = (np.arange(len(lists))[:, None] << 32) + lists
    hit = np.isin(listed_pairs, wanted_pairs)
    # nDCG's discount, 1 / log2(rank + 1), with ranks from 1. These are not the gains of signals.
    gains = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    ideal = gains.cumsum()[sizes.clip(max=len(gains)) - 1]
    return Hits(recall=hit.sum(axis=1) / sizes, ndcg=hit @ gains / ideal, hit_rate=hit.any(axis=1).astype(float))


def list_figures(lists: np.ndarray, wanted: Sequence[np.ndarray], item_count: int) -> dict[str, Estimate]:
    """Return the mean recall, nDCG and hit rate of `lists`, and their coverage of `item_count` items, by name."""
    hits = hits_of(lists, wanted)
    k = lists.shape[1]
    return {
        f"recall@{k}": mean_of(hits.recall),
        f"ndcg@{k}": mean_of(hits.ndcg),
        f"hit_rate@{k}": mean_of(hits.hit_rate),
        "coverage": coverage_of(lists, item_count),
    }


def part_of(lists: dict[str, np.ndarray], wanted: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> Part:
    """Measure each recommender's recall of a part of the wanted items, over the users who want any of that part.

    Args:
        lists: Each recommender's lists `[users, k]`, by name.
        wanted: The rows of the items that each user is to find.
        masks: For each user, which of those belong to the part.
    """
    users = [number for number, mask in enumerate(masks) if mask.any()]
    wanted_in_part = [wanted[number][masks[number]] for number in users]
    recall = {name: mean_of(hits_of(rows[users], wanted_in_part).recall) for name, rows in lists.items()}
    return Part(len(users), recall)


def auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the chance that one of the scores `positives` beats one of the `negatives`. A tie counts half."""
    return float((np.sign(positives[:, None] - negatives).mean() + 1) / 2)


def mean_of(values: np.ndarray) -> Estimate:
    """Return the mean of `values` between 0 and 1, with its 95% confidence interval."""
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.inf
    return _estimate(values.mean(), error)


def paired(differences: np.ndarray) -> Estimate:
    """Return the mean of users' `differences` between two figures, with its 95% confidence interval.

    The interval is Student's, since a night's log may have few users.
    """
    count = len(differences)
    mean = float(differences.mean())
    if count <= 1:
        return Estimate(mean, -1, 1)
    # `stdtrit` gives a quantile of Student's t. This one leaves 2.5% on each side.
    margin = float(stdtrit(count - 1, 0.975) * differences.std(ddof=1) / np.sqrt(count))
    return Estimate(mean, max(mean - margin, -1), min(mean + margin, 1))


def coverage_of(lists: np.ndarray, item_count: int) -> Estimate:
    """Return the share of `item_count` items in anyone's list. The interval is a jackknife's over the users."""
    listed = lists >= 0
    shown = np.bincount(lists[listed], minlength=item_count)
    # `[users]`: how many items the coverage would lose without each user.
    only_theirs = (listed & (shown[lists] == 1)).sum(axis=1)
    error = np.sqrt((len(lists) - 1) * only_theirs.var())
    return _estimate(np.count_nonzero(shown) / item_count, error / item_count)


def _estimate(value: float, error: float) -> Estimate:
    return Estimate(float(value), float(max(value - _Z95 * error, 0)), float(min(value + _Z95 * error, 1)))
