"""Measures of ranked lists. Lists are catalogue rows `[users, k]`, padded with -1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from retrieval.engine import Engine
from retrieval.model.catalogue import Lists
from retrieval.pipeline.history import History
from retrieval.pipeline.select import select
from retrieval.query import Query
from training.evaluation.figures import Estimate, Part

_Z95 = 1.96


@dataclass(frozen=True)
class Hits:
    """One figure for each user."""

    recall: np.ndarray
    ndcg: np.ndarray
    hit_rate: np.ndarray


def stack_lists(lists: Iterable[np.ndarray], count: int, k: int) -> np.ndarray:
    stacked = np.full((count, k), -1, np.int32)
    for row, items in enumerate(lists):
        stacked[row, : len(items)] = items
    return stacked


def served_lists(engine: Engine, users: np.ndarray, query: Query) -> np.ndarray:
    batches = engine.batches(History.stored(query, engine.bundle.histories, user) for user in users)
    return stack_lists((rows for batch in batches for rows in select(batch).rows), len(users), query.k)


def hits_of(lists: np.ndarray, wanted: Sequence[np.ndarray]) -> Hits:
    """Of `lists` `[users, k]`, padded with -1, against each user's `wanted` items."""
    wanted_lists = Lists.of(wanted)
    sizes = wanted_lists.lengths()
    wanted_pairs = (wanted_lists.owners() << 32) + wanted_lists.values
    listed_pairs = (np.arange(len(lists))[:, None] << 32) + lists
    hit = np.isin(listed_pairs, wanted_pairs)
    gains = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    ideal = gains.cumsum()[sizes.clip(max=len(gains)) - 1]
    return Hits(hit.sum(axis=1) / sizes, hit @ gains / ideal, hit.any(axis=1).astype(float))


def list_figures(lists: np.ndarray, wanted: Sequence[np.ndarray], item_count: int) -> dict[str, Estimate]:
    hits, k = hits_of(lists, wanted), lists.shape[1]
    return {
        f"recall@{k}": mean_of(hits.recall),
        f"ndcg@{k}": mean_of(hits.ndcg),
        f"hit_rate@{k}": mean_of(hits.hit_rate),
        "coverage": coverage_of(lists, item_count),
    }


def part_of(lists: dict[str, np.ndarray], wanted: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> Part:
    """Each recommender's recall of the wanted items in the masks, over the users who have any."""
    users = [number for number, mask in enumerate(masks) if mask.any()]
    some = [wanted[number][masks[number]] for number in users]
    return Part(len(users), {name: mean_of(hits_of(own[users], some).recall) for name, own in lists.items()})


def auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive outscores a negative. A tie counts half."""
    return float((np.sign(positives[:, None] - negatives).mean() + 1) / 2)


def mean_of(values: np.ndarray) -> Estimate:
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.inf
    return _estimate(values.mean(), error)


def paired(differences: np.ndarray) -> Estimate:
    """Student's interval, since a night's log may have few users."""
    count, mean = len(differences), float(differences.mean())
    margin = float(stdtrit(count - 1, 0.975) * differences.std(ddof=1) / np.sqrt(count)) if count > 1 else 2
    return Estimate(mean, max(mean - margin, -1), min(mean + margin, 1))


def coverage_of(lists: np.ndarray, item_count: int) -> Estimate:
    """The share of the catalogue in anyone's list. The interval is the jackknife's, leaving out one user."""
    listed = lists >= 0
    shown = np.bincount(lists[listed], minlength=item_count)
    only_theirs = (listed & (shown[lists] == 1)).sum(axis=1)
    error = np.sqrt((len(lists) - 1) * only_theirs.var())
    return _estimate(np.count_nonzero(shown) / item_count, error / item_count)


def _estimate(value: float, error: float) -> Estimate:
    return Estimate(float(value), float(max(value - _Z95 * error, 0)), float(min(value + _Z95 * error, 1)))
