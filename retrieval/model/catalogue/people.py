"""What is known of users besides their events, such as their country or device."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from retrieval.model.catalogue.columns import Ids
from retrieval.query import Value
from retrieval.support.plain import plain_id

UNKNOWN = -1
"""The code of a value that is missing, or that too few users have."""


def spelling_of(value: Value) -> str:
    """A value's one form, whatever its case and blanks, and however its accents or a whole number are written."""
    return unicodedata.normalize("NFKC", str(plain_id(value))).strip().casefold()


@dataclass(frozen=True)
class People:
    """The users of a users file, who need have no events. Values are numbered from 0, attribute after attribute."""

    ids: Ids
    values: dict[str, list[str]]
    """By attribute, the `spelling_of` each of its values."""
    codes: np.ndarray
    """`[users, attributes]`: each user's values, or `UNKNOWN`."""

    @property
    def value_count(self) -> int:
        """How many values all the attributes have together."""
        return sum(map(len, self.values.values()))

    def context_of(self, user: str | None, context: Mapping[str, Value | None]) -> tuple[int, ...]:
        """Return a code for each attribute: that of its value in a query's `context`, or else the `user`'s own."""
        row = -1 if user is None else self.ids.row(user)
        codes = self.codes[row].tolist() if row >= 0 else [UNKNOWN] * len(self.values)
        for name, value in context.items():
            place = self._places.get(name.casefold())
            if place is not None and value is not None:
                codes[place] = self._codes_by_value.get((place, spelling_of(value)), UNKNOWN)
        return tuple(codes)

    def lacks(self, name: str) -> bool:
        """Whether the users have no attribute of this `name`, whatever its capitals."""
        return name.casefold() not in self._places

    def codes_of(self, users: Ids) -> np.ndarray:
        """`[users, attributes]`: the values of other `users`, which are `UNKNOWN` for those that it lacks."""
        rows = self.ids.find(users.take())
        return np.where(rows[:, None] >= 0, self.codes[rows], UNKNOWN)

    def without(self, users: Sequence[str]) -> Self:
        """A copy without these `users`."""
        is_kept = np.ones(len(self.ids), bool)
        rows = self.ids.find(users)
        is_kept[rows[rows >= 0]] = False
        return type(self)(Ids.of(self.ids.take(np.flatnonzero(is_kept))), self.values, self.codes[is_kept])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name.casefold(): place for place, name in enumerate(self.values)}

    @cached_property
    def _codes_by_value(self) -> dict[tuple[int, str], int]:
        values = [(place, text) for place, texts in enumerate(self.values.values()) for text in texts]
        return {value: code for code, value in enumerate(values)}
