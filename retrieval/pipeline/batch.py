"""What the later steps hand to one another. Each type holds a whole batch, and one query is a batch of one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import Lists
from retrieval.pipeline.history import HistoryBatch
from retrieval.pipeline.weigh import InterestBatch
from retrieval.signals import SIGNALS

GROUPS = tuple(sorted(kind.group for kind in SIGNALS if kind.group is not None))
"""A query with n interests numbers them from 0, and these from n."""


class Batch(NamedTuple):
    """Some queries, once the networks have run."""

    snapshot: Snapshot
    histories: HistoryBatch
    interests: InterestBatch


class Pool(NamedTuple):
    """Each query's candidates."""

    rows: Lists
    """Distinct, in ascending order."""
    claims: Mapping[str, np.ndarray] = {}
    """For each of `GROUPS` that has any, its pairs `query << 32 | row`."""


class Scored(NamedTuple):
    """Candidates, with an entry for each in the arrays."""

    rows: Lists
    scores: np.ndarray
    owners: np.ndarray
    """The number of the interest that suits each best, or of its group."""
    leanings: np.ndarray
    """`[candidates, interests]`: what its affinity to each interest adds to its score.

    It has no columns where only its owner can take a candidate.
    """
    values: dict[str, np.ndarray]
    """By signal, `[candidates, columns]`."""
    cases: np.ndarray
    """Which gains each has got, as `kernels.sums` numbers them."""


class Results(NamedTuple):
    """Each query's page of distinct rows, with the interest or group that supplied each, and its affinity to that."""

    batch: Batch
    rows: Lists
    scores: np.ndarray
    owners: np.ndarray
    notes: Mapping[int, list[str]] = {}
