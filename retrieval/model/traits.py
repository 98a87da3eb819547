"""The traits of a catalogue's items, and how usual each is in the log.

A *field* is where traits come from: an attribute, or the title's words or year. Codes count from 1, field after field,
and 0 is padding. Each field has some *slots*, which are the columns that hold an item's codes for it. A field that is
not `learned` only serves to name interests.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from retrieval.kernels import read_only, traits_at
from retrieval.kernels.traits import TraitTable
from retrieval.text import Field, TraitEncoder

# Words are many and rare, so at their full weight they would drown the attributes.
_WORD_WEIGHT = 0.25


def _weight_of(field: Field) -> float:
    """What the weights of a `field`'s traits are multiplied by."""
    if not field.learned:
        return 0
    return _WORD_WEIGHT if field.form == "words" else 1


@dataclass(frozen=True)
class Traits:
    """The traits of a catalogue's items, by the codes that the `encoder` gives them."""

    encoder: TraitEncoder
    codes: np.ndarray
    """`[items, slots]`. An item past its end has no traits."""
    usual: np.ndarray
    """By code, the share of the log's events whose item has the trait."""

    @classmethod
    def of(cls, encoder: TraitEncoder, codes: np.ndarray, popularity: np.ndarray) -> Self:
        """Count how usual each trait is, from the items' `codes`, `[items, slots]`, and their `popularity`."""
        # Each item counts as if it had one more user, so that the traits of items without events have a share too.
        counts = np.repeat(popularity + 1.0, codes.shape[1])
        usual = np.bincount(codes.ravel(), counts, sum(encoder.sizes) + 1) / (popularity + 1.0).sum()
        return cls(encoder, read_only(codes, np.int32), read_only(usual.clip(1e-9, 1), np.float32))

    @cached_property
    def labels(self) -> list[str]:
        """Each trait as people read it, by code. Padding, at 0, has an empty label."""
        return ["", *(label for field in self.encoder.fields for label in field.labels)]

    @cached_property
    def first_word(self) -> int:
        """The first code that is a word of titles. All later codes are words too."""
        return 1 + sum(len(field.labels) for field in self.encoder.fields if field.form != "words")

    @cached_property
    def weights(self) -> np.ndarray:
        """By code, how much it counts towards two items' likeness that both have the trait.

        A rare trait counts more. One that only names interests counts 0.
        """
        by_field = [_weight_of(field) for field in self.encoder.fields]
        # The first entry is for the padding.
        by_code = np.repeat([0, *by_field], [1, *self.encoder.sizes])
        return (-np.log(self.usual) * by_code).astype(np.float32)

    @cached_property
    def calibrating(self) -> np.ndarray:
        """By code, whether calibration keeps an interest to the trait.

        It does not for a range or a decade, since users cross the edges of those.
        """
        by_field = [field.learned and field.form not in ("ranges", "decades") for field in self.encoder.fields]
        return np.repeat([False, *by_field], [1, *self.encoder.sizes])

    @cached_property
    def table(self) -> TraitTable:
        """The traits as the kernels take them, without the last slots, of words that only name interests."""
        fields = [field for field in self.encoder.fields if field.learned or field.form != "words"]
        return TraitTable(self.codes, sum(field.slots for field in fields), self.first_word, self.usual, self.weights)

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """`[..., slots]`: the traits of the items at these `rows`. A row of -1 is padding, and has none."""
        return traits_at(self.codes, np.asarray(rows, np.int64).ravel()).reshape(*rows.shape, self.codes.shape[1])
