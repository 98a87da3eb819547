"""How an attribute's values are compared: as numbers, dates, truths or text. A value is never parsed as code.

A *cell* is one item's text for an attribute, which may be a list of values such as `a|b`. A column's *form* is the kind
of value that all its cells hold, and a *truth* is a yes or a no.
"""

import operator
import re
import threading
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal, TypeAlias

import numpy as np

from retrieval.errors import bad_field
from retrieval.model.catalogue.columns import NEVER_A_VALUE, is_missing
from retrieval.model.catalogue.written_numbers import PLAIN_NUMBER, parse_number
from retrieval.query import Condition, Value, comparisons
from retrieval.support.times import milliseconds

Key: TypeAlias = Decimal | str
"""What a value is compared by."""
Form = Literal["number", "truth", "date", "text", "any"]
"""`any` is for an attribute that came through the store, in which each value has a form of its own."""

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TRUTHS = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_DESCRIPTIONS = {"number": "numbers", "truth": "true or false", "date": "dates such as 2024-03-01"}


def key_of(form: Form, value: Value) -> Key | None:
    """What a `value` is compared by, in a column of this `form`. None if the column cannot hold it."""
    text = str(value).strip()
    match form:
        case "text":
            return text.lower() if isinstance(value, bool) else text
        case "date":
            return _date_key(text)
        case "number":
            return _number_key(text)
        case "truth":
            return _truth_key(text)
        case "any":
            return _own_key(text)


def _date_key(text: str) -> Decimal | None:
    moment = milliseconds(text) if _DATE.match(text) else None
    return None if moment is None else Decimal(moment)


def _number_key(text: str) -> Decimal | None:
    if PLAIN_NUMBER.fullmatch(text):
        return Decimal(text)
    written = parse_number(text)  # A filter or an update may write a price as the shop does, such as `$5`.
    return None if written is None or written.plain is None else Decimal(written.plain)


def _truth_key(text: str) -> Decimal | None:
    """1 or 0. Any other number is taken too, since a column of nothing but 0 and 1 may really be one of counts."""
    if PLAIN_NUMBER.fullmatch(text):
        return Decimal(text)
    truth = _TRUTHS.get(text.lower())
    return None if truth is None else Decimal(truth)


def _own_key(text: str) -> Key:
    """The key of a value that has no column to go by: a number, a truth, a date, or else its text."""
    if len(text) == 1 and text.isalpha():  # A single letter is likelier a size or a grade than a truth.
        return text
    key = _truth_key(text)
    if key is None:
        key = _date_key(text)
    return text if key is None else key


def form_of(texts: Iterable[str | None]) -> Form:
    """The form that all of a column's values have. It is `any` if there are none."""
    values = [text for text in texts if text and not is_missing(text)]
    if not values:
        return "any"
    if all(key_of("truth", text) in (0, 1) for text in values):
        return "truth"
    if all(PLAIN_NUMBER.fullmatch(text.strip()) for text in values):
        return "number"
    if all(key_of("date", text) is not None for text in values):
        return "date"
    return "text"


def fits(form: Form, text: str | None) -> bool:
    """Whether a column of this form can hold the text. One that it cannot, such as a price of `cheap`, is missing."""
    return not text or is_missing(text) or key_of(form, text) is not None


def as_kept(form: Form, text: str | None) -> str | None:
    """An update's `text` as a column of this `form` keeps it: `$5` as `5`, and None if it does not fit."""
    if not fits(form, text):
        return None
    if form == "number" and text and not is_missing(text) and not PLAIN_NUMBER.fullmatch(text):
        return str(key_of(form, text))
    return text


class Values:
    """The distinct values of one attribute, each with a code.

    Codes are only ever added, so every version of a column can share them. Threads can too.
    """

    def __init__(self, name: str, form: Form) -> None:
        self.name = name
        self.form = form
        self.parts: list[tuple[tuple[str, str], ...]] = []
        """For each code, a pair of the attribute's name and a value. A list such as `a|b` has a pair for each value."""
        # The code of each cell's text, and for each key, the codes of the cells that have it.
        self._codes: dict[str | None, int] = {}
        self._codes_by_key: dict[Key, list[int]] = {}
        # By code, the number that `<` and `>` compare, or NaN.
        self._numbers = np.empty(0)
        # By key, the pair that stands for it in `parts`.
        self._spellings: dict[Key, tuple[str, str]] = {}
        # Whoever adds codes holds this lock. Readers take none.
        self._adding = threading.Lock()

    def codes_of(self, texts: list[str | None]) -> np.ndarray:
        """The code of each text, which is a new one if it has not been met before."""
        with self._adding:
            numbers = [self._add(text) for text in dict.fromkeys(texts) if text not in self._codes]
            if numbers:
                self._numbers = np.append(self._numbers, numbers)
        return np.array([self._codes[text] for text in texts], np.int32)

    def codes_equal_to(self, value: Value) -> list[int]:
        """The codes of the cells that are this value, or are lists with it."""
        key = key_of(self.form, value)
        return [] if key is None else self._codes_by_key.get(key, [])

    def in_another_case(self, text: str) -> str | None:
        """A value that differs from this `text` only in its capitals, if there is one of the usual kinds."""
        spellings = (text.title(), text.capitalize(), text.upper(), text.lower())
        return next((other for other in spellings if other != text and self.codes_equal_to(other)), None)

    def passing(self, condition: Condition, option: str) -> np.ndarray:
        """Whether each code meets the condition. `option` is the query's field, for an error."""
        numbers = self._numbers
        passed = np.ones(len(numbers), bool)
        for sign, values in comparisons(condition):
            keys = [self._checked(sign, value, option) for value in values]
            if sign in _ORDERS:
                passed &= _ORDERS[sign](numbers, float(keys[0]))
                continue
            equal = np.zeros(len(numbers), bool)
            # Another thread may have added codes since `numbers` was read. Those are left out.
            equal[[code for key in keys for code in self._codes_by_key.get(key, ()) if code < len(equal)]] = True
            passed &= equal if sign == "=" else ~equal
        return passed

    def _add(self, text: str | None) -> float:
        """Give a text the next code. Returns the number that it is ordered by, or NaN."""
        code = len(self._codes)
        self._codes[text] = code
        if not text or text in NEVER_A_VALUE:
            self.parts.append(())
            return np.nan
        # A filter finds the cell by its whole text, and by each value of its list.
        whole_key = key_of(self.form, text)
        spelling_by_key = self._values_in(text)
        for key in {whole_key, *spelling_by_key}:
            if key is not None:
                self._codes_by_key.setdefault(key, []).append(code)

        # Equal values, such as 7 and 7.0, all get the spelling that was met first.
        parts = set()
        for key, spelling in spelling_by_key.items():
            parts.add(self._spellings.setdefault(key, (self.name, spelling)))
        self.parts.append(() if is_missing(text) else tuple(parts))
        return float(whole_key) if isinstance(whole_key, Decimal) else np.nan

    def _values_in(self, text: str) -> dict[Key, str]:
        """The values of a cell, each as it is spelled, by their keys. Only text can be a list, such as `a|b`."""
        spellings = [text]
        if self.form in ("text", "any"):
            spellings = [piece.strip() for piece in text.split("|") if piece.strip()]
        spelling_by_key: dict[Key, str] = {}
        for spelling in spellings:
            key = key_of(self.form, spelling)
            if key is not None:
                spelling_by_key.setdefault(key, spelling)
        return spelling_by_key

    def _example_of_text(self) -> str:
        """For an error, a value that shows why this attribute is text: if possible, one that is no number or truth."""
        texts = [text for text in list(self._codes) if not fits("truth", text)]
        words = [text for text in texts if not fits("number", text)]
        example = next(iter(words or texts), None) or ""
        return example.partition("|")[0][:40]

    def _checked(self, sign: str, value: Value, option: str) -> Key:
        """The key of a condition's `value`. Raises an error on the `option` if the `sign` cannot compare it."""
        if sign in _ORDERS and self.form == "text":
            example = self._example_of_text()
            raise bad_field(option, f"{self.name} holds text, such as {example!r}, so it takes = and != but not {sign}")
        key = key_of(self.form, value)
        if key is None:
            raise bad_field(
                option, f"{self.name} holds {_DESCRIPTIONS[self.form]}, and {value!r:.40} is not such a value"
            )
        if sign in _ORDERS and isinstance(key, str):
            raise bad_field(option, f"{self.name} {sign} takes a number or a date, and {value!r:.40} is neither")
        return key
