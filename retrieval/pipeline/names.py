"""What kind of item each interest is about: the traits that set it apart. They give it its name."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from retrieval import kernels
from retrieval.kernels import KEPT
from retrieval.model.traits import Traits

# A name has at most this many traits.
_IN_A_NAME = 2
# A trait in a name is of this share of the interest's items, and of this strength, at least.
_LEAST_SHARE = 0.4
_LEAST_STRENGTH = 0.1
_Titles: TypeAlias = Iterable[str | None]


class Kinds(NamedTuple):
    """The traits that set each interest apart: attributes and then words, strongest first."""

    traits: np.ndarray
    """`[interests, 2 × KEPT]`: their codes, padded with 0."""
    strengths: np.ndarray
    """`[interests, 2 × KEPT]`"""
    shares: np.ndarray
    """`[interests, 2 × KEPT]`: the share of the interest's items that have each."""
    sizes: np.ndarray
    """`[interests]`: how many distinct items each interest has."""

    @classmethod
    def of(cls, traits: Traits, offsets: np.ndarray, membership: np.ndarray, windows: np.ndarray) -> "Kinds":
        """The arrays are the fields of an `InterestBatch`."""
        codes, strengths, shares, sizes = kernels.kinds_of(
            traits.codes, traits.usual, traits.first_word, offsets, membership, windows
        )
        return cls(codes, strengths, shares, sizes)


def names_of(
    traits: Traits | None, membership: np.ndarray, window: np.ndarray, typical: list[str], titles: Sequence[_Titles]
) -> list[str]:
    """A name for each interest of one query: from attributes, or else words, or else its most typical item.

    A name that says the same as an earlier one is qualified.

    Args:
        membership: `[interests, window]`.
        window: `[window]`, the rows of the events' items.
        typical: For each interest, what its most typical item is called.
        titles: For each interest, the titles of its items.
    """
    if traits is None:
        return typical
    offsets = np.array([0, len(membership)])
    kinds = Kinds.of(traits, offsets, membership, window[None])
    names = []
    already_said: list[set[str]] = []
    for (attributes, words), example, item_titles in zip(_name_parts(traits, kinds), typical, titles, strict=True):
        parts = (attributes or words)[:_IN_A_NAME]
        name = ", ".join(attributes[:_IN_A_NAME]) or _phrase(words, item_titles)
        if parts and set(parts) in already_said:
            detail = _phrase(words, item_titles) if attributes else ""
            name += f": {detail or example}"
        names.append(name or example)
        already_said.append(set(parts))
    return names


def _name_parts(traits: Traits, kinds: Kinds) -> list[tuple[list[str], list[str]]]:
    """For each interest, the attributes and the words that are strong enough to name it, strongest first."""
    strengths = kinds.strengths.tolist()
    shares = kinds.shares.tolist()
    sizes = kinds.sizes.tolist()
    parts = []
    for interest, codes in enumerate(kinds.traits.tolist()):
        attributes = []
        words = []
        for place, code in enumerate(codes):
            if shares[interest][place] < _LEAST_SHARE or strengths[interest][place] < _LEAST_STRENGTH:
                continue
            if place < KEPT:
                attributes.append(traits.labels[code])
            elif sizes[interest] > 1:  # One item's title says more than two of its words.
                words.append(traits.labels[code])
        parts.append((attributes, words))
    return parts


def _phrase(words: list[str], titles: _Titles) -> str:
    """The strongest two, side by side if the titles have them so: `cake cases`, and not `cases, cake`."""
    if len(words) < 2:
        return "".join(words)
    first, second = words[:2]
    text = "\n".join(filter(None, titles)).lower()
    gaps = (" ", "-", "")
    forwards = [first + gap + second for gap in gaps]
    backwards = [second + gap + first for gap in gaps]
    commonest = max(forwards + backwards, key=text.count)
    if commonest in text:
        return commonest
    return f"{first}, {second}"
