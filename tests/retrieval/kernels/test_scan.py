"""The scan of bytes finds what float32 does."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from retrieval import kernels
from retrieval.index import ExactIndex, Search
from retrieval.model.catalogue import ItemSet


@given(
    seed=st.integers(0, 10**6),
    size=st.sampled_from([1, 33, 700, 26_000]),
    kinds=st.sampled_from([1, 5, 10**6]),
    share=st.sampled_from([0.15, 1]),
    depth=st.sampled_from([1, 50, 2000]),
)
def test_it_equals_brute_force_through_ties_filters_and_exclusions(seed, size, kinds, share, depth):
    random = np.random.default_rng(seed)
    vectors = random.integers(-300, 300, (size, 7))[np.arange(size) % kinds].astype(np.float32)  # Sums are exact.
    aims, eligible = random.integers(-300, 300, (5, 7)).astype(np.float32), random.random(size) < share
    orders = np.argsort(-aims @ vectors.T, kind="stable")
    items, excluded = ItemSet.of_mask(eligible), orders[0, :100].copy()
    gate = kernels.Gate(items.bits, *kernels.gate_of(np.array([0, len(excluded)]), excluded))
    found = kernels.Found(np.full(5 * depth, kernels.EMPTY), np.arange(6) * depth, np.zeros(5, int))
    ExactIndex(vectors).search(Search(aims, found, items, gate, np.array([depth])), np.arange(5))
    eligible[excluded] = False
    for order, keys in zip(orders, found.keys.reshape(5, -1), strict=True):
        rows = ~np.sort(keys[keys != kernels.EMPTY])[::-1] & 0xFFFFFFFF
        assert rows.tolist() == order[eligible[order]][:depth].tolist()
