"""Splitting a budget of k items among interests."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def fill_budget(
    candidates: np.ndarray, weights: np.ndarray, k: int, eligible: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The interest and the place in its list of each slot, from `candidates` `[interests, depth]`.

    Each next slot goes to the interest with the largest `weight / (slots so far + ½)` (Sainte-Laguë's
    rule), so every prefix of the answer is proportional too. It takes that interest's best item not
    yet listed. A list ends at -1. Listed items are struck from `eligible`.
    """
    count, depth = candidates.shape
    slots = np.zeros(count)
    cursor = np.zeros(count, np.int64)
    owners = np.empty(k, np.int64)
    places = np.empty(k, np.int64)
    filled = 0
    while filled < k:
        owner, claim = -1, -1.0
        for interest in range(count):
            open_list = cursor[interest] < depth and candidates[interest, cursor[interest]] >= 0
            if open_list and weights[interest] / (slots[interest] + 0.5) > claim:
                owner, claim = interest, weights[interest] / (slots[interest] + 0.5)
        if owner < 0:
            break
        item = candidates[owner, cursor[owner]]
        if eligible[item]:
            eligible[item] = False
            owners[filled], places[filled] = owner, cursor[owner]
            slots[owner] += 1
            filled += 1
        cursor[owner] += 1
    return owners[:filled], places[:filled]
