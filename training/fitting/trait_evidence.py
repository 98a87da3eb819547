"""Testing which fields of the items say something about a user's next items.

Each validation user's next items are mixed with decoys, which are other users' next items. A field helps if a match
with the user's history picks out the right ones. Decoys are as popular as the right items, so popularity earns a
field nothing.

A *field* is one way to read an attribute or the title, and its values are traits.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from training.data.splits import Split
from training.signals.choice import Choices, learn_choice

# A candidate is matched with this many of its user's latest events.
_HISTORY_LENGTH = 50
_DECOYS_PER_USER = 40
# A field's weight costs this much times half its square, which draws it towards 0.
_SHRINKAGE = 0.1
# A field must add this much log-likelihood for each user, and this much in all.
_LEAST_GAIN_PER_USER = 0.02
_LEAST_TOTAL_GAIN = 3.0


@dataclass(frozen=True)
class _Case:
    """One user's choice among candidates. Items are catalogue rows."""

    history: np.ndarray
    """The user's latest items."""
    candidates: np.ndarray
    """The user's next new items, and then the decoys."""
    chosen: np.ndarray
    """`[candidates]`: 0 for a decoy. The user's next items share a weight of 1."""


def helpful_fields(codes_by_field: dict[str, np.ndarray], split: Split) -> list[str]:
    """Choose fields greedily, from the best down. Each has to add to those that are chosen already.

    Args:
        codes_by_field: For each field's name, the items' traits `[items, slots]`, padded with 0.
        split: The validation users' pasts and next items.

    Returns:
        The names of the fields that help, the best first.
    """
    if not codes_by_field:
        return []
    cases = _cases(split)
    if not cases:
        return []
    matches = {name: _matches(codes, cases) for name, codes in codes_by_field.items()}
    best_first = sorted(matches, key=lambda name: -_log_likelihood([matches[name]], cases))
    least_gain = max(_LEAST_GAIN_PER_USER * len(cases), _LEAST_TOTAL_GAIN)

    helpful: list[str] = []
    likelihood_so_far = -sum(np.log(len(case.candidates)) for case in cases)  # That of guessing.
    for name in best_first:
        tried = [*helpful, name]
        likelihood = _log_likelihood([matches[field] for field in tried], cases)
        if likelihood - likelihood_so_far > least_gain:
            helpful = tried
            likelihood_so_far = likelihood
    return helpful


def _cases(split: Split) -> list[_Case]:
    """A case for each validation user who goes on to an item that is new to them."""
    random = np.random.default_rng(0)
    all_next_items = np.concatenate(split.wanted)
    cases = []
    for user, next_items in zip(split.users, split.wanted, strict=True):
        past_items, _ = split.past[user]
        new_items = np.setdiff1d(next_items, past_items)
        if len(new_items) == 0:
            continue
        decoys = random.choice(all_next_items, _DECOYS_PER_USER)
        user_items = np.append(past_items, new_items)
        decoys = decoys[~np.isin(decoys, user_items)]
        candidates = np.append(new_items, decoys)
        chosen = np.zeros(len(candidates))
        chosen[: len(new_items)] = 1 / len(new_items)
        cases.append(_Case(history=past_items[-_HISTORY_LENGTH:], candidates=candidates, chosen=chosen))
    return cases


def _log_likelihood(matches: list[np.ndarray], cases: list[_Case]) -> float:
    """Return the log-likelihood of the users' choices, under a softmax of the best weighted sum of fields' `matches`.

    A field whose weight would be negative gets 0.
    """
    chosen = np.concatenate([case.chosen for case in cases])
    sizes = np.array([len(case.candidates) for case in cases])
    choices = Choices.of(np.column_stack(matches), chosen, sizes)
    # A softmax regression, with a prior of 0 for each weight. The `surprise` is minus the log-likelihood.
    weights = learn_choice(choices, np.zeros(len(matches)), _SHRINKAGE).clip(0)
    surprise, _ = choices.surprise(choices.values @ weights)
    return -surprise


def _matches(codes: np.ndarray, cases: list[_Case]) -> np.ndarray:
    """Return how well each of the cases' candidates, end to end, matches its user's history in one field's `codes`.

    A match is the square root of the candidate's mean cosine to the history's items.
    """
    item_vectors = _unit_vectors(codes)  # [items, traits]
    history_vectors = _history_means(cases, len(codes)) @ item_vectors  # [cases, traits]
    candidates = np.concatenate([case.candidates for case in cases])
    case_of_candidate = np.repeat(np.arange(len(cases)), [len(case.candidates) for case in cases])
    # One entry for each trait of each candidate.
    entries = item_vectors[candidates].tocoo()
    if entries.nnz == 0:
        return np.zeros(len(candidates))
    history_values = history_vectors[case_of_candidate[entries.row], entries.col]
    mean_cosines = np.bincount(entries.row, weights=entries.data * history_values, minlength=len(candidates))
    return np.sqrt(mean_cosines)


def _unit_vectors(codes: np.ndarray) -> sparse.csr_array:
    """`[items, traits]`: each item's traits as a vector of length 1, in which a rarer trait weighs more."""
    items, slots = codes.nonzero()
    traits = codes[items, slots]
    items_with_trait = np.bincount(traits).clip(1)
    rarities = np.log(len(codes) / items_with_trait)[traits]
    item_totals = np.bincount(items, weights=rarities)
    values = np.sqrt(rarities / item_totals[items])
    return sparse.csr_array((values, (items, traits)), shape=(len(codes), codes.max() + 1))


def _history_means(cases: list[_Case], item_count: int) -> sparse.csr_array:
    """`[cases, items]`: the matrix that averages item vectors over each case's history."""
    lengths = np.array([len(case.history) for case in cases])
    shares = np.repeat(1 / lengths.clip(1), lengths)
    items = np.concatenate([case.history for case in cases])
    offsets = np.append(0, lengths.cumsum())
    return sparse.csr_array((shares, items, offsets), shape=(len(cases), item_count))
