"""A model beside the baselines on a fit's test events, whole and in parts.

A `Split` has the users' `past`, the `users` who are scored, and the held-out items that each of them `wanted`. Here a
*budget* is the length of a whole list, and a *weighting* is a value of the query's option `weights`.
"""

from itertools import pairwise
from typing import Literal, get_args

import numpy as np

from retrieval.engine import Engine
from retrieval.live.snapshot import Snapshot
from retrieval.pipeline.batch import Batch
from retrieval.pipeline.history import History, HistoryBatch
from retrieval.pipeline.select import select
from retrieval.pipeline.weigh import read_interests
from retrieval.query import Query, Weighting
from retrieval.support.wire import batched
from training.data.dataset import Dataset
from training.data.splits import Split, usual_k
from training.evaluation import baselines
from training.evaluation.figures import Estimate, Part, Quality
from training.evaluation.metrics import hits_of, list_figures, mean_of, paired, part_of, served_lists, stack_lists
from training.evaluation.rules import rule_lists
from training.settings import Aims

# The budgets that recall is given for, as multiples of the usual k.
_BUDGETS = (0.1, 0.2, 0.4, 0.7, 1, 1.5, 2, 3, 4)
# Recall by budget takes six searches for each user, so a large catalogue measures it on fewer users.
_MOST_SCORES = 200_000_000
_FEWEST_USERS = 200
# The groups of items by popularity, each with the share of the ranking at which it ends.
_POPULARITY = {"the top 1%": 0.01, "the next 9%": 0.1, "the next 40%": 0.5, "the rarer half": 1}

Masks = list[np.ndarray]
"""For each user of a split, whether each of their wanted items belongs to a part."""


def measure_quality(
    engine: Engine, data: Dataset, split: Split, aims: Aims, held: Literal["user", "time", "newest"]
) -> Quality:
    """Measure the report's figures.

    Args:
        engine: The model, as it would be served after the split's past.
        data: The whole log, whose catalogue and features the baselines use.
        split: The test users, and the items that they went on to choose.
        aims: Whether a list may hold a user's own items.
        held: How the split was made.
    """
    item_count = len(data.catalogue)
    k = usual_k(item_count)  # 50, or less in a small catalogue.
    lists_by_name = {"model": served_lists(engine, split.users, Query(k=k))}
    for name, scorer in baselines.scorers(split.past, data, quick=True):
        lists_by_name[name] = baselines.baseline_lists(scorer, split.past, split.users, k, aims.repeats)
    lists_by_name |= rule_lists(split, k, aims, engine.bundle.plan.horizon or np.inf)

    recalls = {name: hits_of(lists, split.wanted).recall for name, lists in lists_by_name.items()}
    model_recalls = recalls.pop("model")
    affordable_split = split.sample(max(_MOST_SCORES // item_count, _FEWEST_USERS))
    return Quality(
        held=held,
        on_test_events=True,
        users=len(split.users),
        events=sum(len(items) for items in split.wanted),
        figures={name: list_figures(lists, split.wanted, item_count) for name, lists in lists_by_name.items()},
        by_history=_parts(lists_by_name, split, _masks_by_history(split)),
        by_popularity=_parts(lists_by_name, split, _masks_by_popularity(split, item_count)),
        by_budget=_recall_by_budget(engine, affordable_split, k),
        leads={name: paired(model_recalls - baseline_recalls) for name, baseline_recalls in recalls.items()},
    )


def _recall_by_budget(engine: Engine, split: Split, k: int) -> dict[str, dict[int, Estimate]]:
    """Return recall by weighting and then by the length of the list.

    Only lists of `k` items and of the longest length are served. The other lengths are cut from those.
    """
    sizes = sorted({max(int(k * multiple), 1) for multiple in _BUDGETS})
    longest = sizes[-1]
    lists_by_query = _lists_by_query(engine, split, budgets=(k, longest))

    def recall(weighting: str, size: int) -> Estimate:
        budget = k if size <= k else longest
        lists = lists_by_query[weighting, budget][:, :size]
        return mean_of(hits_of(lists, split.wanted).recall)

    return {weighting: {size: recall(weighting, size) for size in sizes} for weighting in get_args(Weighting)}


def _lists_by_query(engine: Engine, split: Split, budgets: tuple[int, int]) -> dict[tuple[str, int], np.ndarray]:
    """The users' lists under each weighting and budget. The networks run once for all of those."""
    snapshot = Snapshot.of(engine.bundle)
    queries = [Query(k=k, weights=weighting) for weighting in get_args(Weighting) for k in budgets]
    lists_of_queries: list[list[np.ndarray]] = [[] for _ in queries]
    for histories in batched(History.stored(Query(), split.past, user) for user in split.users):
        tensors = engine.tensors(HistoryBatch.of(histories))
        for query, lists in zip(queries, lists_of_queries, strict=True):
            history_batch = HistoryBatch.of([history._replace(query=query) for history in histories])
            interests = read_interests(engine.bundle, history_batch, tensors)
            lists += select(Batch(snapshot, history_batch, interests)).rows
    return {
        (query.weights, query.k): stack_lists(lists, len(lists), query.k)
        for query, lists in zip(queries, lists_of_queries, strict=True)
    }


def _parts(lists_by_name: dict[str, np.ndarray], split: Split, masks_by_part: dict[str, Masks]) -> dict[str, Part]:
    """Everyone's recall on each part of the wanted items that is not empty."""
    parts = {}
    for name, masks in masks_by_part.items():
        if any(mask.any() for mask in masks):
            parts[name] = part_of(lists_by_name, split.wanted, masks)
    return parts


def _masks_by_history(split: Split) -> dict[str, Masks]:
    """Divide the users into at most four groups of about one size, by the length of their history."""
    lengths = split.past.lengths()[split.users]
    edges = np.unique(np.quantile(lengths, [0.25, 0.5, 0.75, 1], method="lower"))
    masks_by_part = {}
    for low, high in pairwise([lengths.min() - 1, *edges]):
        name = f"{high:,}" if high == low + 1 else f"{low + 1:,} to {high:,}"
        is_in_group = (low < lengths) & (lengths <= high)
        masks_by_part[name] = [
            np.full(len(items), is_in) for items, is_in in zip(split.wanted, is_in_group, strict=True)
        ]
    return masks_by_part


def _masks_by_popularity(split: Split, item_count: int) -> dict[str, Masks]:
    """Divide the wanted items into groups by their rank in popularity."""
    ranks = np.argsort(-split.past.popularity(item_count), kind="stable").argsort()
    group_of_item = np.searchsorted(list(_POPULARITY.values()), ranks / item_count, side="right")
    masks_by_part = {}
    for group, name in enumerate(_POPULARITY):
        masks_by_part[name] = [group_of_item[items] == group for items in split.wanted]
    return masks_by_part
