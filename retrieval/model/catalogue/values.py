"""How an attribute's values are compared: as numbers, dates, truths or text. A value is never parsed as code."""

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
    """What a value is compared by, in a column of this form. None if it is not of the form."""
    text = str(value).strip()
    if form == "text":
        return text.lower() if isinstance(value, bool) else text
    if form == "date":
        moment = milliseconds(text) if _DATE.match(text) else None
        return None if moment is None else Decimal(moment)
    if PLAIN_NUMBER.fullmatch(text):  # A column of 0 and 1 may be one of counts.
        return Decimal(text)
    if form == "number":  # A filter or an update may write a price as the shop does.
        written = parse_number(text)
        return None if written is None or written.plain is None else Decimal(written.plain)
    if form == "any":
        # A single letter is likelier a size or a grade than a truth.
        key = key_of("truth", text) if len(text) > 1 else None
        key = key_of("date", text) if key is None else key
        return text if key is None else key
    if form == "truth" and text.lower() in _TRUTHS:
        return Decimal(_TRUTHS[text.lower()])
    return None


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
        """For each code, the values of its list, each after the attribute's name."""
        self._codes: dict[str | None, int] = {}
        self._codes_by_key: dict[Key, list[int]] = {}
        self._numbers = np.empty(0)
        self._spellings: dict[Key, tuple[str, str]] = {}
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
        pieces = [text]
        if self.form in ("text", "any"):
            pieces = [piece.strip() for piece in text.split("|") if piece.strip()]
        whole = key_of(self.form, text)
        keys = {piece: key_of(self.form, piece) for piece in pieces}
        for key in {whole, *keys.values()}:
            if key is not None:
                self._codes_by_key.setdefault(key, []).append(code)
        # Equal values, such as 7 and 7.0, read alike.
        parts = {self._spellings.setdefault(key, (self.name, piece)) for piece, key in keys.items() if key is not None}
        self.parts.append(() if is_missing(text) else tuple(parts))
        return float(whole) if isinstance(whole, Decimal) else np.nan

    def _checked(self, sign: str, value: Value, option: str) -> Key:
        if sign in _ORDERS and self.form == "text":
            texts = [text for text in list(self._codes) if not fits("truth", text)]
            words = (text for text in texts if not fits("number", text))
            example = next(words, texts[0] if texts else "")
            example = (example or "").partition("|")[0][:40]
            raise bad_field(option, f"{self.name} holds text, such as {example!r}, so it takes = and != but not {sign}")
        key = key_of(self.form, value)
        if key is None:
            raise bad_field(
                option, f"{self.name} holds {_DESCRIPTIONS[self.form]}, and {value!r:.40} is not such a value"
            )
        if sign in _ORDERS and isinstance(key, str):
            raise bad_field(option, f"{self.name} {sign} takes a number or a date, and {value!r:.40} is neither")
        return key
