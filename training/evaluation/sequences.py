"""The MIP paper's protocol (section 4.1): sequences of 100 events, whose last 50 are ranked against 50 others."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from retrieval.errors import DataError
from retrieval.model.catalogue import Histories, Ids
from retrieval.pipeline.history import History
from training.data.dataset import Dataset
from training.evaluation.figures import Estimate
from training.evaluation.metrics import auc, hits_of, mean_of

Case: TypeAlias = tuple[History, np.ndarray]
"""A sequence's first half, and its second half followed by the negatives."""

HALF = 50
_CORE = 10
_MOST_HELD = 5000


def paper_cases(data: Dataset, seed: int, share: float = 0.1) -> tuple[Histories, list[Case]]:
    """The sequences to train on, each as a user of its own, and the `share` that is held out."""
    random, count = np.random.default_rng(seed), len(data.catalogue)
    core = np.bincount(data.histories.items, minlength=count) >= _CORE
    histories = data.histories.select(core[data.histories.items] & data.histories.is_target())
    owners = histories.owners()
    places = np.arange(len(owners)) - histories.offsets[owners]
    sequences = np.flatnonzero(places < histories.lengths()[owners] // (2 * HALF) * 2 * HALF).reshape(-1, 2 * HALF)
    if len(sequences) < 20:
        raise DataError(
            f"The paper's protocol needs 20 sequences of 100 events, and this log has {len(sequences)}. "
            "Use --protocol time or user."
        )
    test, taught = np.split(random.permutation(sequences), [min(int(len(sequences) * share), _MOST_HELD)])
    names = Ids.of(map(str, range(len(taught))))
    events = taught.ravel()
    past = Histories.of(names, np.arange(len(events)) // (2 * HALF), histories.items[events], histories.times[events])

    cases, common = [], np.flatnonzero(core)
    for sequence in test:
        others = np.setdiff1d(common, histories[owners[sequence[0]]][0])
        if len(others):
            history = History.of(histories.items[sequence[:HALF]], histories.times[sequence[:HALF]])
            negatives = random.choice(others, HALF, replace=len(others) < HALF)
            cases.append((history, np.append(histories.items[sequence[HALF:]], negatives)))
    if not cases:
        raise DataError("Every held-out user has had every item, so there are no negatives. Use --protocol time.")
    return past, cases


def sampled_figures(scores: Iterable[np.ndarray]) -> dict[str, Estimate]:
    """Each array holds the positives' scores and then the negatives'. A tie goes to the negative."""
    table = np.array(list(scores))
    top = 2 * HALF - 1 - np.argsort(-table[:, ::-1], kind="stable")[:, :HALF]
    hits = hits_of(top, [np.arange(HALF)] * len(top))
    return {
        "auc": mean_of(np.array([auc(row[:HALF], row[HALF:]) for row in table])),
        f"recall@{HALF}": mean_of(hits.recall),
        f"ndcg@{HALF}": mean_of(hits.ndcg),
    }
