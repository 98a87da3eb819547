"""Which items pass a query's conditions on their attributes. A value is compared, and never parsed as code."""

import operator
import re
import threading
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import reduce
from itertools import islice
from typing import Literal, TypeAlias

import msgspec
import numpy as np

from retrieval.catalogue.columns import NEVER_A_VALUE, ItemSet, Texts, is_missing
from retrieval.errors import bad_field
from retrieval.query import Condition, Value, comparisons, milliseconds

_Key: TypeAlias = Decimal | str
_Form = Literal["number", "truth", "date", "text"]

_FILTERS_KEPT, _EDITS_KEPT = 128, 1024
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TRUTHS = dict.fromkeys(["true", "yes", "y", "t"], 1) | dict.fromkeys(["false", "no", "n", "f"], 0)
# A leading zero makes a code, such as 007.
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def _key(form: _Form, value: Value) -> _Key | None:
    """What a value is compared by, in a column of this form. None if it is not of the form."""
    text = str(value).strip()
    if form == "text":
        return text.lower() if isinstance(value, bool) else text
    if form == "date":
        moment = milliseconds(text) if _DATE.match(text) else None
        return None if moment is None else Decimal(moment)
    number = Decimal(text) if _NUMBER.fullmatch(text) else None
    if form == "number":
        return number
    return Decimal(_TRUTHS[text.lower()]) if text.lower() in _TRUTHS else number if number in (0, 1) else None


def _real(texts: Iterable[str | None]) -> list[str]:
    return [text for text in texts if text and not is_missing(text)]


def _form(real: list[str], forms: tuple[_Form, ...] = ("truth", "number", "date", "text")) -> _Form | None:
    return next((form for form in forms if all(_key(form, text) is not None for text in real)), None) if real else None


class _Column:
    """Each item's code, and what is known of each distinct value.

    A value that comes later and is not of the column's form counts as missing, or one slip would break every filter.
    Only a column that had no values, or only 0 and 1, can still change its form.
    """

    def __init__(self, name: str, texts: Texts) -> None:
        every = texts.take()
        real = trained = _real(dict.fromkeys(every))
        if texts.unedited is not texts:
            trained = _real(dict.fromkeys(texts.unedited.take()))
        form = _form(trained)
        self._open = form in (None, "truth")
        if self._open and real is not trained:
            form = _form(real) if form is None else _form(real, ("truth",)) or _form(trained, ("number",)) or form
        self.name, self.form = name, form or "text"
        self._open &= form != "text"
        self.word = next((text for text in real if _key("number", text) is None), "")
        """A value that keeps a column of text from being one of numbers."""
        self.by_key: dict[_Key, list[int]] = {}
        self.numbers = np.empty(0)
        self.parts: list[tuple[tuple[str, str], ...]] = []
        self._spelling: dict[_Key, tuple[str, str]] = {}
        self._values: dict[str | None, int] = {}
        self.codes = self._coded(every)

    def edit(self, rows: np.ndarray, texts: list[str | None]) -> bool:
        """Returns False, and changes nothing, if the column has to be made anew in another form."""
        if self._open and any(self.form == "text" or _key(self.form, text) is None for text in _real(texts)):
            return False
        self.codes[rows] = self._coded(texts)
        return True

    def _coded(self, texts: list[str | None]) -> np.ndarray:
        values, before = self._values, len(self._values)
        if new := [text for text in dict.fromkeys(texts) if text not in values]:
            self.numbers = np.append(self.numbers, np.full(len(new), np.nan))
        for code, text in enumerate(new, before):
            values[text], pieces = code, []
            if text and text not in NEVER_A_VALUE:
                pieces = [own.strip() for own in text.split("|") if own.strip()] if self.form == "text" else [text]
                for key in {key for own in {text, *pieces} if (key := _key(self.form, own)) is not None}:
                    self.by_key.setdefault(key, []).append(code)
                    self.numbers[code] = key if isinstance(key, Decimal) else np.nan
            keyed = [(_key(self.form, own), (self.name, own)) for own in pieces if not is_missing(text or "")]
            self.parts.append(tuple({self._spelling.setdefault(key, own) for key, own in keyed if key is not None}))
        return np.array([values[text] for text in texts], np.intp)

    def passing(self, condition: Condition, option: str) -> np.ndarray:
        """A mask of the distinct values."""
        passed = np.ones(len(self.numbers), bool)
        for sign, values in comparisons(condition):
            keys = [self._checked(sign, value, option) for value in values]
            if sign in _ORDERS:
                passed &= _ORDERS[sign](self.numbers, float(keys[0]))
            else:
                equal = np.zeros(len(passed), bool)
                equal[[code for key in keys for code in self.by_key.get(key, ())]] = True
                passed &= equal if sign == "=" else ~equal
        return passed

    def _checked(self, sign: str, value: Value, option: str) -> _Key:
        if sign in _ORDERS and self.form == "text":
            raise bad_field(option, f"{self.name} holds text, such as {self.word!r:.40}, so it takes = and != but not {sign}")
        # A column of 0 and 1 may be one of counts.
        key = _key("number", value) if self.form == "truth" and _key("truth", value) is None else _key(self.form, value)
        if key is None:
            holds = {"number": "numbers", "truth": "true or false", "date": "dates such as 2024-03-01"}[self.form]
            raise bad_field(option, f"{self.name} holds {holds}, and {value!r:.40} is not such a value")
        return key


class Attributes:
    """A catalogue's attributes, each of which is indexed when a query first names it. Threads can share it."""

    def __init__(self, texts: Mapping[str, Texts]) -> None:
        self.texts, self.version = texts, 0
        self._columns: dict[str, _Column] = {}
        self._sets: dict[bytes, tuple[int, ItemSet]] = {}
        self._edits: deque[tuple[str, np.ndarray | None]] = deque(maxlen=_EDITS_KEPT)
        self._working = threading.RLock()

    def edited(self, name: str, rows: np.ndarray) -> None:
        """Take note that `texts` has changed at these rows. `version` counts the calls."""
        with self._working:
            kept = name in self._columns and self._columns[name].edit(rows, self.texts[name].take(rows))
            if not kept:
                self._columns.pop(name, None)
            self._edits.append((name, rows if kept else None))
            self.version += 1

    def passing(self, conditions: Mapping[str, Condition], option: str = "filter") -> ItemSet:
        """Worked out once for each of the last few filters, and then only for the items that are edited."""
        if (known := self._sets.get(text := msgspec.json.encode(conditions))) and known[0] == self.version:
            return known[1]
        with self._working:
            items = self._work_out(conditions, known, option)
            self._sets.pop(text, None)
            self._sets[text] = self.version, items
            if len(self._sets) > _FILTERS_KEPT:
                del self._sets[next(iter(self._sets))]
            return items

    def _work_out(self, conditions: Mapping[str, Condition], known: tuple[int, ItemSet] | None, option: str) -> ItemSet:
        def passed(rows: np.ndarray | slice) -> np.ndarray:
            columns = [(self._column(self.checked(name, option)), condition) for name, condition in conditions.items()]
            return reduce(operator.and_, (own.passing(condition, option).take(own.codes[rows]) for own, condition in columns))

        if known is None or (rows := self._edited_since(known[0], conditions)) is None:
            return ItemSet.of_mask(passed(slice(None)))
        differing = rows[passed(rows) != known[1].holds(rows)] if len(rows) else rows
        return known[1].toggled(differing) if len(differing) else known[1]

    def _edited_since(self, version: int, names: Container[str]) -> np.ndarray | None:
        """None where that is no longer known."""
        edits = [rows for name, rows in islice(reversed(self._edits), self.version - version) if name in names]
        known = [rows for rows in edits if rows is not None]
        if self.version - version > len(self._edits) or len(known) < len(edits):
            return None
        return np.unique(np.concatenate([np.empty(0, int), *known]))

    def notes(self, conditions: Mapping[str, Condition]) -> Iterator[str]:
        """Values that no item has, which are likelier mistyped than meant."""
        for name, condition in conditions.items():
            column = self._column(name)
            asked = [value for _, values in comparisons(condition) for value in values if column.form == "text"]
            if absent := [value for value in asked if _key("text", value) not in column.by_key]:
                yield f"No item's {name} is {' or '.join(f'{value!r:.40}' for value in absent[:5])}."

    def parts(self, name: str, rows: np.ndarray) -> list[tuple[tuple[str, str], ...]]:
        """Each item's values of an attribute, each with its name. Equal values, such as 7 and 7.0, read alike."""
        column = self._column(self.checked(name, "max_per"))
        return [column.parts[code] for code in column.codes[rows].tolist()]

    def misfits(self, name: str, texts: Iterable[str | None]) -> list[str]:
        """Those that would count as missing, such as `cheap` in a column of numbers."""
        forms: dict[_Form, tuple[_Form, ...]] = {"truth": ("truth", "number")}
        form = self._column(name).form
        return [text for text in _real(texts) if _form([text], forms.get(form, (form,))) is None]

    def checked(self, name: str, option: str) -> str:
        if name not in self.texts:
            known = f"is not one of the attributes: {', '.join(list(self.texts))}"
            problem = known if self.texts else "is no attribute, as the items have none. Fit with --items FILE"
            raise bad_field(option, f"{name!r:.40} {problem}")
        return name

    def _column(self, name: str) -> _Column:
        if (column := self._columns.get(self.checked(name, "filter"))) is None:
            with self._working:
                column = self._columns[name] = self._columns.get(name) or _Column(name, self.texts[name])
        return column
