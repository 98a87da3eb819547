"""What kind of item each interest is about: the traits that set it apart. They name it, and calibrate its items."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from retrieval import kernels
from retrieval.kernels import KEPT
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Lists
from retrieval.pipeline.history import HistoryBatch
from retrieval.pipeline.weigh import InterestBatch
from retrieval.signals import Traits

# A name has at most this many traits. Each is of this share of the interest's items, and of this strength, at least.
_IN_A_NAME, _LEAST_SHARE, _LEAST_STRENGTH = 2, 0.4, 0.1
_Titles: TypeAlias = Iterable[str | None]


class Kinds(NamedTuple):
    """`[interests, 2 × KEPT]` each: attributes and then words, strongest first. `sizes` counts each one's items."""

    traits: np.ndarray
    strengths: np.ndarray
    shares: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, traits: Traits, offsets: np.ndarray, membership: np.ndarray, windows: np.ndarray) -> "Kinds":
        return cls(*kernels.kinds_of(traits.codes, traits.usual, traits.first_word, offsets, membership, windows))


def calibrate(
    bundle: Bundle, histories: HistoryBatch, interests: InterestBatch, rows: Lists, affinities: np.ndarray
) -> None:
    """Raise each candidate's affinity to the interests whose kind it is."""
    strengths, traits = [bundle.plan.calibration_for(query) for query in histories.queries], bundle.signals.traits
    if traits is None or bundle.plan.combine != "mixture" or not any(strengths):
        return
    kinds = Kinds.of(traits, interests.offsets, interests.membership, interests.windows)
    given = traits.codes, traits.calibrating, kinds.traits, kinds.strengths, np.array(strengths, float)
    kernels.favour_kinds(*given, interests.offsets, rows.offsets, rows.values, affinities)


def names_of(
    traits: Traits | None, membership: np.ndarray, window: np.ndarray, typical: list[str], titles: Sequence[_Titles]
) -> list[str]:
    """From attributes, or else words, or else the most typical item. A name that says nothing new is qualified."""
    if traits is None:
        return typical
    kinds, names, said = Kinds.of(traits, np.array([0, len(membership)]), membership, window[None]), [], []
    for codes, strengths, shares, size, example, own in zip(*(a.tolist() for a in kinds), typical, titles, strict=True):
        attributes, words = list[str](), list[str]()
        for place, code in enumerate(codes):
            # One item's title says more than two of its words.
            if shares[place] >= _LEAST_SHARE and strengths[place] >= _LEAST_STRENGTH and (place < KEPT or size > 1):
                (attributes if place < KEPT else words).append(traits.labels[code])
        name, parts = ", ".join(attributes[:_IN_A_NAME]) or _phrase(words, own), (attributes or words)[:_IN_A_NAME]
        if parts and set(parts) in said:
            name += f": {(attributes and _phrase(words, own)) or example}"
        names.append(name or example)
        said.append(set(parts))
    return names


def _phrase(words: list[str], titles: _Titles) -> str:
    """The strongest two, side by side if the titles have them so: `cake cases`, and not `cases, cake`."""
    if len(words) < 2:
        return "".join(words)
    text = "\n".join(filter(None, titles)).lower()
    phrase = max((gap.join(pair) for pair in (words[:2], words[1::-1]) for gap in (" ", "-", "")), key=text.count)
    return phrase if phrase in text else ", ".join(words[:2])
