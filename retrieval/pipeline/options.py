"""What the queries of a batch ask for, gathered once, so that the later steps need not visit each query."""

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from retrieval.kernels import DECAY, EQUAL, LEARNED
from retrieval.query import Clustering, Query

_WEIGHTINGS = {"learned": LEARNED, "equal": EQUAL, "decay": DECAY}


class Options(NamedTuple):
    """Each array is `[queries]`. A rare option is a dict of just the queries that use it, by their number."""

    k: np.ndarray
    has_history: np.ndarray
    """Whether the query has any event."""
    interests: np.ndarray
    """How many interests it asks for, or 0 to leave that to the model."""
    weightings: np.ndarray
    """`LEARNED`, `EQUAL` or `DECAY`."""
    calibration: np.ndarray
    """NaN where it leaves that to the model."""
    clustering: dict[int, Clustering]
    """The methods other than Ward's."""
    about: dict[int, list[str]]

    @classmethod
    def of(cls, queries: Sequence[Query], has_history: np.ndarray) -> "Options":
        ks = []
        interests = []
        weightings = []
        calibrations = []
        clustering: dict[int, Clustering] = {}
        about = {}
        for number, query in enumerate(queries):
            ks.append(query.k)
            interests.append(query.interests or 0)
            weightings.append(_WEIGHTINGS[query.weights])
            calibrations.append(nan if query.calibration is None else query.calibration)
            if query.clustering != "ward":
                clustering[number] = query.clustering
            if query.about:
                about[number] = query.about
        return cls(
            k=np.array(ks, np.int64),
            has_history=has_history,
            interests=np.array(interests, np.int64),
            weightings=np.array(weightings, np.int8),
            calibration=np.array(calibrations, np.float64),
            clustering=clustering,
            about=about,
        )

    def calibration_or(self, default: float) -> np.ndarray:
        """`[queries]`: each one's calibration, which is the model's `default` unless it asks for another."""
        calibrations = self.calibration.copy()
        calibrations[np.isnan(calibrations)] = default
        return calibrations
