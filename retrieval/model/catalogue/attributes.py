"""Which items pass a query's conditions on their attributes.

A *cell* is one item's text for an attribute, which may be a list such as `a|b`. Each distinct cell has a code, so a
condition is tested once for each code and not for each item. An attribute's *form* says how its values are compared: as
`number`, `truth`, `date` or `text`, or as `any`, where each value has a form of its own.
"""

import hashlib
import operator
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce

import msgspec
import numpy as np

from retrieval.errors import bad_field
from retrieval.model.catalogue.columns import Texts
from retrieval.model.catalogue.edits import EditedTexts
from retrieval.model.catalogue.item_sets import ItemSet, new_serial, remembered
from retrieval.model.catalogue.values import Form, Values, form_of
from retrieval.query import Condition, Value, comparisons


@dataclass(frozen=True)
class _Column:
    """Each item's code among an attribute's values."""

    values: Values
    """The attribute's distinct cells, by code."""
    codes: np.ndarray
    """`[items]`: the code of each item's cell."""
    serial: int = field(default_factory=new_serial)
    """A number that stands for this version of the column in the keys of cached sets."""

    def edited(self, rows: np.ndarray, texts: Texts) -> "_Column":
        """A copy with the codes of `texts` at these `rows`. It grows to the length of `texts`, by empty cells."""
        codes = np.empty(len(texts), np.int32)
        codes[: len(self.codes)] = self.codes
        codes[len(self.codes) :] = self.values.codes_of([None])
        codes[rows] = self.values.codes_of(texts.take(rows))
        return _Column(self.values, codes)

    def passing(self, condition: Condition, option: str) -> ItemSet:
        """The items that meet the `condition`. `option` is the query's field, for an error."""
        digest = hashlib.blake2b(msgspec.json.encode(condition), digest_size=16).digest()
        return remembered(
            (self.serial, digest), lambda: ItemSet.of_mask(self.values.passing(condition, option).take(self.codes))
        )

    @cached_property
    def in_use(self) -> frozenset[int]:
        """The codes that some item has."""
        return frozenset(np.flatnonzero(np.bincount(self.codes)).tolist())

    @cached_property
    def commonest(self) -> list[str]:
        """The values that some item has, with lists taken apart. Those that most items have come first."""
        counts: Counter[str] = Counter()
        for code, item_count in enumerate(np.bincount(self.codes).tolist()):
            for _, value in self.values.parts[code]:
                counts[value] += item_count
        return [value for value, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])) if count]


class Attributes:
    """A catalogue's attributes, each of which is indexed when a query first names it. Threads can share it.

    `texts` has each attribute's cells, and `loose` names the attributes in which each value has a form of its own.
    """

    def __init__(self, texts: Mapping[str, Texts], loose: Collection[str] = ()) -> None:
        self.texts = texts
        self._loose = loose
        # In a copy with the store's edits, this is the index of the bundle's own attributes.
        self._unedited: Attributes | None = None
        # The attributes that have been indexed so far. Whoever indexes another holds the lock, so that it is done once.
        self._columns: dict[str, _Column] = {}
        self._indexing = threading.Lock()

    def edited(self, texts: Mapping[str, Texts], changed: Mapping[str, np.ndarray]) -> "Attributes":
        """The index of `texts`, which differ from this one's at the `changed` rows of some attributes, or in length."""
        later = Attributes(texts, self._loose)
        later._unedited = self._unedited or self
        # The dictionary is copied, since another thread may index an attribute meanwhile.
        for name, column in self._columns.copy().items():
            if name in changed or len(texts[name]) != len(column.codes):
                column = column.edited(changed.get(name, np.empty(0, int)), texts[name])
            later._columns[name] = column
        return later

    def passing(self, conditions: Mapping[str, Condition], option: str = "filter") -> ItemSet:
        """The items that meet all the conditions. `option` is the query's field, for an error."""
        sets = [self._column(name, option).passing(condition, option) for name, condition in conditions.items()]
        return reduce(operator.and_, sets)

    def notes(self, conditions: Mapping[str, Condition]) -> Iterator[str]:
        """Sentences on the values that no item has, which are likelier mistyped than meant."""
        for name, condition in conditions.items():
            column = self._column(name)
            if column.values.form not in ("text", "any"):
                continue
            asked = [value for sign, values in comparisons(condition) if sign in ("=", "!=") for value in values]
            absent = [value for value in asked if column.in_use.isdisjoint(column.values.codes_equal_to(value))]
            if absent:
                # A note names five values at most.
                meant = list(filter(None, (column.values.in_another_case(str(value)) for value in absent[:5])))
                question = f" Did you mean {_either(meant)}?" if meant else ""
                yield f"No item's {name} is {_either(absent[:5])}.{question}"

    def commonest(self, name: str) -> list[str]:
        """The values of the attribute with this `name`. Those that most items have come first."""
        return self._column(name, "attribute").commonest

    def parts(self, name: str, rows: np.ndarray) -> list[tuple[tuple[str, str], ...]]:
        """For each of these `rows`, its values of an attribute, each in a pair after the attribute's `name`."""
        column = self._column(name, "max_per")
        return list(map(column.values.parts.__getitem__, column.codes.take(rows).tolist()))

    def form(self, name: str) -> Form:
        """The form of an attribute's values. The bundle's own cells decide it, so no update can change it."""
        return self._column(name).values.form if name in self.texts else "any"

    def checked(self, name: str, option: str) -> str:
        """Return the `name`, or raise an error on the query's field `option` if no attribute has that name."""
        if name in self.texts:
            return name
        if not self.texts:
            raise bad_field(option, f"{name!r:.40} is no attribute, as the items have none. Fit with --items FILE")
        raise bad_field(option, f"{name!r:.40} is not one of the attributes: {', '.join(self.texts):.1000}")

    def _column(self, name: str, option: str = "filter") -> _Column:
        self.checked(name, option)
        if name not in self._columns:
            with self._indexing:
                if name not in self._columns:
                    self._columns[name] = self._indexed(name)
        return self._columns[name]

    def _indexed(self, name: str) -> _Column:
        """Index an attribute. If the store has edited it, the edits are laid over the unedited catalogue's index."""
        texts = self.texts[name]
        if self._unedited is None or not isinstance(texts, EditedTexts):
            cells = texts.take()
            values = Values(name, "any" if name in self._loose else form_of(dict.fromkeys(cells)))
            return _Column(values, values.codes_of(cells))
        if name in self._unedited.texts:
            unedited = self._unedited._column(name)
        else:
            unedited = _Column(Values(name, "any"), np.empty(0, np.int32))
        return unedited.edited(np.array(list(texts.edits), int), texts)


def _either(values: Iterable[Value]) -> str:
    return " or ".join(f"{value!r:.40}" for value in values)
