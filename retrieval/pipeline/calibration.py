"""Calibration: each interest favours the items that have the traits which set it apart."""

import numpy as np

from retrieval import kernels
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Lists
from retrieval.pipeline.history import HistoryBatch
from retrieval.pipeline.names import Kinds
from retrieval.pipeline.weigh import InterestBatch


def calibrate(
    bundle: Bundle, histories: HistoryBatch, interests: InterestBatch, rows: Lists, leanings: np.ndarray
) -> None:
    """Raise each candidate's leaning towards the interests whose kind it is.

    Args:
        rows: Each query's candidates.
        leanings: `[candidates, most interests of a query]`, which is changed in place.
    """
    traits = bundle.traits
    if traits is None or bundle.plan.combine != "mixture":
        return
    calibrations = histories.options.calibration_or(bundle.plan.calibration)
    if np.count_nonzero(calibrations) == 0:
        return
    kinds = Kinds.of(traits, interests.offsets, interests.membership, interests.windows)
    kernels.favour_kinds(
        traits.codes,
        traits.calibrating,
        kinds.traits,
        kinds.strengths,
        calibrations,
        interests.offsets,
        rows.offsets,
        rows.values,
        leanings,
    )
