"""A model beside the baselines on a fit's validation events, whole and in parts."""

from collections.abc import Iterator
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
# Those take six searches for each user, so a large catalogue has them for fewer users.
_MOST_SCORES = 200_000_000
_FEWEST_USERS = 200
_POPULARITY = {"the top 1%": 0.01, "the next 9%": 0.1, "the next 40%": 0.5, "the rarer half": 1}


def measure_quality(
    engine: Engine, data: Dataset, split: Split, aims: Aims, held: Literal["user", "time", "newest"]
) -> Quality:
    count = len(data.catalogue)
    k = usual_k(count)
    lists = {"model": served_lists(engine, split.users, Query(k=k))}
    for name, scorer in baselines.scorers(split.past, data, quick=True):
        lists[name] = baselines.baseline_lists(scorer, split.past, split.users, k, aims.repeats)
    lists |= rule_lists(split, k, aims, engine.bundle.plan.horizon or np.inf)
    recalls = {name: hits_of(own, split.wanted).recall for name, own in lists.items()}
    return Quality(
        held=held,
        users=len(split.users),
        events=sum(map(len, split.wanted)),
        figures={name: list_figures(own, split.wanted, count) for name, own in lists.items()},
        by_history=_parts(lists, split, _by_history(split)),
        by_popularity=_parts(lists, split, _by_popularity(split, count)),
        by_budget=_by_budget(engine, split.sample(max(_MOST_SCORES // count, _FEWEST_USERS)), k),
        leads={name: paired(recalls["model"] - own) for name, own in recalls.items() if name != "model"},
    )


def _by_budget(engine: Engine, split: Split, k: int) -> dict[str, dict[int, Estimate]]:
    """Recall, by weighting and then by the length of the list."""
    sizes = sorted({max(int(k * share), 1) for share in _BUDGETS})
    served = _served(engine, split, (k, sizes[-1]))

    def recall(weights: str, size: int) -> Estimate:
        lists = served[weights, k if size <= k else sizes[-1]]
        return mean_of(hits_of(lists[:, :size], split.wanted).recall)

    return {weights: {size: recall(weights, size) for size in sizes} for weights in get_args(Weighting)}


def _served(engine: Engine, split: Split, budgets: tuple[int, int]) -> dict[tuple[str, int], np.ndarray]:
    """The lists under each weighting and budget. The networks run once."""
    queries = [Query(k=k, weights=weights) for weights in get_args(Weighting) for k in budgets]
    rows: list[list[np.ndarray]] = [[] for _ in queries]
    for some in batched(History.stored(Query(), split.past, user) for user in split.users):
        tensors = engine.tensors(HistoryBatch.of(some))
        for query, own in zip(queries, rows, strict=True):
            asked = HistoryBatch.of([history._replace(query=query) for history in some])
            own += select(Batch(Snapshot.of(engine.bundle), asked, read_interests(engine.bundle, asked, tensors))).rows
    return {(q.weights, q.k): stack_lists(own, len(own), q.k) for q, own in zip(queries, rows, strict=True)}


def _parts(
    lists: dict[str, np.ndarray], split: Split, masks: Iterator[tuple[str, list[np.ndarray]]]
) -> dict[str, Part]:
    return {name: part_of(lists, split.wanted, own) for name, own in masks if any(map(np.any, own))}


def _by_history(split: Split) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Up to four groups of users, about equal in size."""
    lengths = split.past.lengths()[split.users]
    edges = np.unique(np.quantile(lengths, [0.25, 0.5, 0.75, 1], method="lower"))
    for low, high in pairwise([lengths.min() - 1, *edges]):
        name = f"{high:,}" if high == low + 1 else f"{low + 1:,} to {high:,}"
        yield name, [np.full(len(own), low < length <= high) for own, length in zip(split.wanted, lengths, strict=True)]


def _by_popularity(split: Split, count: int) -> Iterator[tuple[str, list[np.ndarray]]]:
    places = np.argsort(-split.past.popularity(count), kind="stable").argsort() / count
    groups = np.searchsorted(list(_POPULARITY.values()), places, side="right")
    for number, name in enumerate(_POPULARITY):
        yield name, [groups[own] == number for own in split.wanted]
