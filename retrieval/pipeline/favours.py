"""What calibration has each interest favour: the items with the traits that set it apart.

An interest's *category* is its strongest trait that could head a row. It counts for more than the others, and the
interest proposes items that have it, so that three westerns bring westerns even where few users watch those.

An interest's *kinds* are the traits that set it apart from the log at large. A kind's *strength* grows with its share
of the interest's items, and with how far that exceeds its share of the log. An interest has up to `KEPT` kinds that are
values of attributes, and as many that are words. A kind's *bonus* is added to the *affinity* of an item that has it,
which is the item's score under that interest.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import Array, inner, kernel
from retrieval.kernels.traits import TraitTable, kinds_of
from retrieval.kernels.window import Clusters
from retrieval.model.bundle import Bundle

# From the calibration `_FIRM_FROM` on, a category adds at least `_FIRMNESS` times its strength, up to `_MOST_FIRM`.
_FIRM_FROM = 0.25
_FIRMNESS = 1.5
_MOST_FIRM = 2.0
# An interest proposes items of a category of this strength or more. The signals propose enough of a commoner one.
_PROPOSING_STRENGTH = 0.5


class Favours(NamedTuple):
    """Each array has a line for each interest of a batch, or no line where nothing is favoured."""

    kinds: np.ndarray
    """`[interests, 2 × KEPT]`: the traits that set each apart, padded with 0."""
    bonuses: np.ndarray
    """`[interests, 2 × KEPT]`: what having each of those adds to an item's affinity."""
    top_ups: np.ndarray
    """`[interests]`: the part of the category's bonus that it gets for being the category, and not just a kind.

    An item without any attribute gets this part too, since it may well be of the category.
    """
    proposed: np.ndarray
    """The category whose items the interest proposes, or 0."""


NO_FAVOURS = Favours(
    kinds=np.zeros((0, 0), np.int32),
    bonuses=np.zeros((0, 0), np.float32),
    top_ups=np.zeros(0, np.float32),
    proposed=np.zeros(0, np.int32),
)


def favours_of(bundle: Bundle, clusters: Clusters) -> Favours:
    """Work out what each interest in `clusters` favours, at its query's calibration."""
    traits = bundle.traits
    if traits is None or not np.count_nonzero(clusters.calibrations) or bundle.labels is None:
        return NO_FAVOURS
    kinds, bonuses, top_ups, proposed = _favours(traits.table, traits.calibrating, bundle.labels.is_category, clusters)
    return Favours(kinds, bonuses, top_ups, proposed)


@kernel
def _favours(
    traits: TraitTable, is_counted: Array, is_category: Array, clusters: Clusters
) -> tuple[Array, Array, Array, Array]:
    """The fields of `Favours`, for the interests in `clusters`.

    By a trait's code, `is_counted` says whether it earns a bonus, and `is_category` whether it can be a category.
    """
    kinds, strengths, _, _ = kinds_of(traits, clusters)
    bonuses = np.zeros_like(strengths)
    top_ups = np.zeros(len(kinds), np.float32)
    proposed = np.zeros(len(kinds), np.int32)
    for query, calibration in enumerate(clusters.calibrations):
        for interest in range(clusters.offsets[query], clusters.offsets[query + 1]):
            for place in range(kinds.shape[1]):
                if is_counted[kinds[interest, place]]:
                    bonuses[interest, place] = calibration * strengths[interest, place]
            category_place = _category_place(kinds, is_category, interest)
            if category_place < 0 or calibration == 0:
                continue
            strength = strengths[interest, category_place]
            least = min(_FIRMNESS * strength, _MOST_FIRM) * min(calibration / _FIRM_FROM, 1)
            top_ups[interest] = max(least - bonuses[interest, category_place], 0)
            bonuses[interest, category_place] += top_ups[interest]
            if strength >= _PROPOSING_STRENGTH:
                proposed[interest] = kinds[interest, category_place]
    return kinds, bonuses, top_ups, proposed


@inner
def _category_place(kinds: Array, is_category: Array, interest: int) -> int:
    """The place of an interest's category among its `kinds`, or -1."""
    for place in range(kinds.shape[1]):
        if is_category[kinds[interest, place]]:
            return place
    return -1
