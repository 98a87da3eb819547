"""What kind of item each interest is about: the traits that set it apart."""

from typing import NamedTuple

import numpy as np

from retrieval import kernels
from retrieval.model.traits import Traits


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
    def of(
        cls, traits: Traits, usual: np.ndarray, offsets: np.ndarray, membership: np.ndarray, windows: np.ndarray
    ) -> "Kinds":
        """Against each trait's `usual` share. The other arrays are the fields of an `InterestBatch`."""
        codes, strengths, shares, sizes = kernels.kinds_of(
            traits.codes, usual, traits.first_word, offsets, membership, windows
        )
        return cls(codes, strengths, shares, sizes)
