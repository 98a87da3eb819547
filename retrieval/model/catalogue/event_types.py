"""What an event means to a model, by its type and its quantity.

This holds for an event wherever it comes from: a file, a frame, a request, a query's history or the store.

The codes run through four kinds of type, in this order. *Targets*, such as a purchase, are what the model foresees.
After a *prospect*, such as a view, the user may still choose the item. The *neutral* type is a middling rating.
*Negative* types, such as a dislike, reject their item. A model may lack any kind but the first.
"""

import re
from typing import TypeVar

import numpy as np
from msgspec import Struct

_Codes = TypeVar("_Codes", int, np.ndarray)

MAX_EVENT_TYPES = 32
# The types that the flags of a fit give to rows.
LIKE = "like"
NEUTRAL = "neutral"
DISLIKE = "dislike"
RETURN = "return"
REJECTIONS = ("hide", DISLIKE, RETURN, "refund")
"""Types that say "not this" to every model, unless its fit named them as a --target."""
REJECTED = MAX_EVENT_TYPES
"""The code of one of the `REJECTIONS`, in a model whose log did not have that type."""
RETURNING = "retur|refund|cancel"
"""A pattern for the names of the negative types that give back what was bought."""


class EventTypes(Struct, frozen=True):
    """A type's code is its place in `names`, where the targets come first and the negative ones last."""

    names: tuple[str, ...]
    targets: int
    """How many of the first types are targets."""
    negatives: int = 0
    """How many of the last types are negative, which means that they reject their item."""
    neutral: str | None = None
    dislike: str | None = None
    quantity: str | None = None
    """The fit's `--neutral` and `--dislike`, and its column of quantities. They type the rows of later tables too.

    If there is a neutral type, its code comes just before the negative ones.
    """

    @property
    def first_negative(self) -> int:
        """The code of the first negative type, which is also how many types are not negative."""
        return len(self.names) - self.negatives

    @property
    def has_context(self) -> bool:
        """Whether some type informs the history without being a target."""
        return self.targets < self.first_negative

    @property
    def has_prospects(self) -> bool:
        """Whether some type is a prospect: one such as a view, after which the user may still choose the item."""
        first_after_targets = self.targets
        return bool(self.is_prospect(first_after_targets))

    @property
    def from_column(self) -> bool:
        """Whether the log had a column of types, and not only flags that typed its rows."""
        return not set(self.names) <= {"", LIKE, NEUTRAL, DISLIKE, RETURN}

    def is_prospect(self, types: _Codes) -> _Codes:
        """Whether each type is a prospect: its item may still be chosen, as after a view but not a neutral rating."""
        first_after = self.first_negative if self.neutral is None else self.first_negative - 1
        return (types >= self.targets) & (types < first_after)

    def rejected(self, pairs: np.ndarray, types: np.ndarray) -> np.ndarray:
        """Which events, oldest first, belong to a pair of user and item whose last event is negative.

        For each event, `pairs` has one number that stands for its user and item, and `types` has its code.
        """
        # `unique` finds each pair's first place, so the events are read from the newest back.
        _, lasts, pair_numbers = np.unique(pairs[::-1], return_index=True, return_inverse=True)
        last_types = types[::-1][lasts]
        is_rejected_pair = last_types >= self.first_negative
        return is_rejected_pair[pair_numbers][::-1]

    def knows(self, name: str) -> bool:
        """Whether a type, in lower case, has a meaning of its own, and does not count as another."""
        return name in ("", *self.names, *REJECTIONS)

    def note_on(self, name: str) -> str:
        """A sentence on what a type that it does not know counts as, in case that was mistyped."""
        meaning = self.names[self.code_of(name)] or "a liking"
        known = ", ".join(filter(None, dict.fromkeys([*self.names, *REJECTIONS])))
        return f"The type {name!r:.40} counts as {meaning}, since it is none of {known}."

    def code_of(self, name: str, quantity: float | None = None) -> int:
        """The code of an event with this type, in lower case, and this quantity.

        An event without a type is of the first target, and one with a negative quantity is a return. A type that
        the log did not have counts as the first prospect, such as a view, or as the first target if there is none.
        """
        if name in self.names:
            code = self.names.index(name)
        elif name in REJECTIONS:
            code = REJECTED
        elif name and self.has_prospects:
            code = self.targets  # The first prospect.
        else:
            code = 0  # The first target.
        if quantity is None or quantity >= 0 or code >= self.first_negative:
            return code
        return self.names.index(RETURN) if RETURN in self.names[self.first_negative :] else REJECTED

    def units_of(self, name: str, quantity: float | None = None) -> float:
        """How many more of the item its user has after such an event. A return of no stated quantity gives −inf."""
        code = self.code_of(name, quantity)
        if code < self.targets:
            return 1.0 if quantity is None else quantity
        if quantity is not None and quantity < 0:
            return quantity
        if code >= self.first_negative and re.search(RETURNING, name):
            return -abs(quantity) if quantity else -np.inf
        return 0.0


UNTYPED = EventTypes(("",), 1)
"""The types of a model that was fitted without any. To it, every type but the `REJECTIONS` is a liking."""
