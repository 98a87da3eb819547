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
_LENGTH = 2 * HALF
# An item needs this many events to be kept, which makes the log a "10-core".
_CORE = 10
# At most this many sequences are held out.
_MOST_HELD = 5000


def paper_cases(data: Dataset, seed: int, share: float = 0.1) -> tuple[Histories, list[Case]]:
    """Cut a log into sequences of 100 events, and hold some out.

    Args:
        data: The log. Items with fewer than 10 events are left out, as in the paper.
        seed: For the choice of the held-out sequences, and of their negatives.
        share: The share of the sequences to hold out, up to 5,000.

    Returns:
        The sequences to train on, each as a user of its own, and the held-out cases.
    """
    random = np.random.default_rng(seed)
    is_core = np.bincount(data.histories.items, minlength=len(data.catalogue)) >= _CORE
    histories = data.histories.select(is_core[data.histories.items] & data.histories.is_target())
    sequences = _whole_sequences(histories)
    if len(sequences) < 20:
        raise DataError(
            f"The paper's protocol needs 20 sequences of 100 events, and this log has {len(sequences)}. "
            "Use --protocol time or user."
        )
    held_out_count = min(int(len(sequences) * share), _MOST_HELD)
    held_out, to_train_on = np.split(random.permutation(sequences), [held_out_count])

    cases = []
    owners = histories.owners()
    core_items = np.flatnonzero(is_core)
    for sequence in held_out:
        user_items = histories[owners[sequence[0]]][0]
        other_items = np.setdiff1d(core_items, user_items)
        if len(other_items):
            history = History.of(histories.items[sequence[:HALF]], histories.times[sequence[:HALF]])
            negatives = random.choice(other_items, HALF, replace=len(other_items) < HALF)
            cases.append((history, np.append(histories.items[sequence[HALF:]], negatives)))
    if not cases:
        raise DataError("Every held-out user has had every item, so there are no negatives. Use --protocol time.")
    return _as_users(histories, to_train_on), cases


def sampled_figures(scores: Iterable[np.ndarray]) -> dict[str, Estimate]:
    """Return the mean AUC, recall and nDCG of some cases, by name.

    Each array of `scores` holds a case's 50 positives and then its 50 negatives. In a list, a tie goes to the negative.
    """
    table = np.array(list(scores))
    # A stable sort of the reversed columns puts a negative ahead of a positive with the same score.
    best_from_end = np.argsort(-table[:, ::-1], kind="stable")[:, :HALF]
    lists = _LENGTH - 1 - best_from_end
    # A list holds columns of the table, of which the first 50 are the positives.
    hits = hits_of(lists, [np.arange(HALF)] * len(lists))
    return {
        "auc": mean_of(np.array([auc(row[:HALF], row[HALF:]) for row in table])),
        f"recall@{HALF}": mean_of(hits.recall),
        f"ndcg@{HALF}": mean_of(hits.ndcg),
    }


def _whole_sequences(histories: Histories) -> np.ndarray:
    """Return the events of each sequence, `[sequences, 100]`. What is left at the end of a history is dropped."""
    owners = histories.owners()
    places = np.arange(len(owners)) - histories.offsets[owners]
    used_lengths = histories.lengths() // _LENGTH * _LENGTH
    return np.flatnonzero(places < used_lengths[owners]).reshape(-1, _LENGTH)


def _as_users(histories: Histories, sequences: np.ndarray) -> Histories:
    """Return histories in which each of the `sequences` is a user."""
    users = Ids.of(map(str, range(len(sequences))))
    events = sequences.ravel()
    owners = np.arange(len(events)) // _LENGTH
    return Histories.of(users, owners, histories.items[events], histories.times[events])
