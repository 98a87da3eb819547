"""Filling each list's slots from its scored candidates, by the budget of each interest or by score alone."""

import numpy as np

from retrieval.kernels import budget
from retrieval.model.catalogue import Lists
from retrieval.pipeline.batch import Batch, Results, Scored


def allocate(batch: Batch, scored: Scored, lengths: np.ndarray, depths: np.ndarray) -> Results:
    """Fill each query's list from its `scored` candidates, with `lengths[query]` items at most.

    `depths[query]` is the length of list for which those candidates were fetched.

    Under the order `budget`, the interests take turns in proportion to their weights. Each takes the candidate with the
    highest *affinity* to it, which is the score plus the leaning towards that interest. `plan.shortlist` matters only
    for HieRec, where it limits how far down the scores an interest may reach.
    """
    plan = batch.snapshot.bundle.plan
    # `places` says which of the scored candidates fills each slot of the lists.
    offsets, places, owners, affinities = budget.allocate(
        scored.rows.offsets,
        scored.scores,
        scored.owners,
        scored.leanings,
        batch.interests.offsets,
        batch.interests.weights,
        lengths,
        batch.histories.options.by_budget(plan.order),
        depths,
        plan.shortlist,
    )
    return Results(batch, Lists(offsets, scored.rows.values[places]), affinities, owners, scored.followed[places])
