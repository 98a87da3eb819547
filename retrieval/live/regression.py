"""Learning linear maps from the other items of an item's first users to its vector, with trained items as examples.

A *context* sums up the other items that one user had. A *prior* is the vector that an item's own fields give it. A
*level* is a count of users. A *survey* runs sample queries to find the lift of each level's map. A vector has `width`
numbers, which are the model's `dim` and then a bias, if the model has one.
"""

from typing import NamedTuple

import numpy as np

from retrieval.model.bundle import Bundle
from retrieval.model.item_network import Describer

LEVELS = (1, 2, 4, 8, 16)
"""A map from contexts to a vector is learned for each of these counts of users. Later users move an item no more."""
AROUND = 50
"""A context is this many of a user's events, the nearest in time."""
# An item that n users have chosen is shown this many times as often as the trained ones that at least n have chosen.
_BOOST = 2.0
# The most trained items that serve as examples.
_SAMPLED_ITEMS = 1500
# If fewer of the examples have a level's count of contexts, its map is learned from them all.
_FEWEST_TO_LEARN = 30


class Learned(NamedTuple):
    """The maps, and what a survey takes to find their lifts."""

    maps: np.ndarray
    """`[levels, context, vector]`, before any lift."""
    rows: np.ndarray
    """The rows of the trained items that the maps were learned from."""
    tables: list[np.ndarray]
    """For each level, the vectors that its map gives those items."""
    rates: list[float]
    """For each level, how often such items should be shown, as a multiple of the average item's rate."""


def context_of(bundle: Bundle, items: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """`[width + 2]`: the mean vector of the nearest of a user's `items`, the log of the count of them all, and 1.

    `distances` says how far each of the `items` is from the event in question, in time or in places.
    """
    nearest = items[np.argsort(distances, kind="stable")[:AROUND]]
    return np.append(bundle.index.vectors[nearest].mean(axis=0), [np.log(len(items)), 1]).astype(np.float32)


def with_prior(context: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """A context with the `prior` from an item's traits put in before its last number, the constant 1.

    The prior's bias is left out, as it is only a lift.
    """
    mean_and_count = context[..., :-1]
    constant = context[..., -1:]
    prior_without_bias = prior[..., :-1]
    return np.concatenate([mean_and_count, prior_without_bias, constant], axis=-1)


def learn_maps(bundle: Bundle, describer: Describer | None) -> Learned:
    """Regress trained vectors on the mean context of their users, and given a `describer`, on their traits too.

    The `describer` is the bundle's item network, which gives each example the prior that its traits would.
    """
    rows, contexts = _sample(bundle)
    dim = bundle.spec.dim
    width = bundle.index.vectors.shape[1]
    if len(rows) < 2:  # There is nothing to learn from, so each map just gives the context's mean vector.
        context_width = width + 2  # The mean vector, the log of the count, and the constant.
        prior_width = 0 if describer is None else dim
        maps = np.zeros((len(LEVELS), context_width + prior_width, width))
        maps[:, :width] = np.eye(width)
        return Learned(maps, rows, [], [])
    traits = bundle.traits
    priors = describer.vectors(traits.of_rows(rows)) if describer and traits else None
    each_map = []
    tables = []
    rates = []
    for level in LEVELS:
        chosen = np.flatnonzero([len(of_item) >= level for of_item in contexts])
        if len(chosen) < _FEWEST_TO_LEARN:
            chosen = np.arange(len(rows))
        inputs = np.array([np.mean(contexts[at][:level], axis=0, dtype=float) for at in chosen])
        if priors is not None:
            inputs = with_prior(inputs, priors[chosen])
        vectors = bundle.index.vectors[rows[chosen]].astype(float)
        level_map = _regress(inputs, vectors, dim, has_priors=priors is not None)
        each_map.append(level_map)
        # A survey needs a vector for each of `rows`, so those of the chosen items are repeated to fill the table.
        tables.append(np.resize(inputs @ level_map, (len(rows), width)).astype(np.float32))
        rates.append(_BOOST * float(bundle.popularity[rows[chosen]].mean() / bundle.popularity[rows].mean()))
    return Learned(np.array(each_map), rows, tables, rates)


def _regress(inputs: np.ndarray, vectors: np.ndarray, dim: int, has_priors: bool) -> np.ndarray:
    """`[inputs, width]`: a ridge regression, drawn towards the prior plus a multiple of the context.

    The last input is the constant 1, so the last row of the weights is the intercept.
    """
    width = vectors.shape[1]
    weights = np.zeros((inputs.shape[1], width))
    if has_priors:
        prior_inputs = slice(width + 1, -1)  # After the mean vector and the count, and before the constant.
        weights[prior_inputs, :dim] = np.eye(dim)
    x = (inputs - inputs.mean(axis=0))[:, :-1]
    y = vectors - vectors.mean(axis=0)

    # The one multiple of the context's mean vector that best fits what the prior leaves, by least squares. The tiny
    # numbers here and below keep inputs that never vary from causing a division by 0.
    unexplained = (y - x @ weights[:-1])[:, :dim]
    multiple = (x[:, :dim] * unexplained).sum() / max((x[:, :dim] ** 2).sum(), 1e-12)
    weights[range(dim), range(dim)] = multiple

    # Each input's penalty is its variance times `dim`, so those starting weights count for about `dim` examples.
    penalty = np.diag((x**2).mean(axis=0) * dim + 1e-9)
    weights[:-1] += np.linalg.solve(x.T @ x + penalty, x.T @ (y - x @ weights[:-1]))
    weights[-1] = vectors.mean(axis=0) - inputs.mean(axis=0) @ weights
    return weights


def _sample(bundle: Bundle) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """Some trained rows, each with the contexts of a few of its events."""
    histories = bundle.histories.accepted()
    random = np.random.default_rng(0)
    rows = random.permutation(np.flatnonzero(bundle.popularity))[:_SAMPLED_ITEMS].tolist()
    contexts: dict[int, list[np.ndarray]] = {row: [] for row in rows}
    for event in random.permutation(np.flatnonzero(np.isin(histories.items, rows))).tolist():
        item = histories.items.item(event)
        if len(contexts[item]) == LEVELS[-1]:  # No level needs more contexts.
            continue
        user = int(histories.offsets.searchsorted(event, "right")) - 1
        items, times = histories[user]
        place = event - histories.offsets[user]
        distances = np.abs(times - times[place] if histories.timed else np.arange(len(items)) - place)
        others = items != item
        if others.any():
            contexts[item].append(context_of(bundle, items[others], distances[others]))
    rows = [row for row in rows if contexts[row]]
    return np.array(rows, int), [contexts[row] for row in rows]
