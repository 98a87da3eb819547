"""Checking what is sent to a store. Ids and values are kept as text."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import msgspec

from retrieval.errors import DataError
from retrieval.query import MAX_ID_BYTES, MAX_TEXT, milliseconds, plain_id, plain_time
from retrieval.store.backend import NewEvent

MAX_AT_ONCE = 1_000_000
MAX_FIELDS, MAX_VECTOR = 200, 16_384
VECTOR = "vector"
"""The field that holds an item's features, for a model that was fitted on given ones."""


def limited(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise DataError(f"Give a list of {name}, not {_shown(values)}.")
    if len(listed := list(islice(values, MAX_AT_ONCE + 1))) > MAX_AT_ONCE:
        raise DataError(f"One call takes up to {MAX_AT_ONCE:,} {name}. Send them in parts.")
    return listed


def checked_id(role: str, value: object) -> str:
    text = plain_id(value)
    if isinstance(text, str) and text.strip() and _is_text(text, MAX_ID_BYTES):
        return text
    raise DataError(f"{_shown(value)} is no {role}. Give text of up to {MAX_ID_BYTES} bytes, or a whole number.", field=role)


def checked_event(now: int, user: object, item: object, time: object = None, kind: object = None) -> NewEvent:
    given = plain_time(time)
    moment = now if time is None else milliseconds(given) if type(given) in (str, int, float) else None
    if moment is None:
        raise DataError(f"{_shown(time)} is not a time. Use an ISO date, or epoch seconds or milliseconds.", field="time")
    name = "" if kind is None else checked_id("type", kind).lower()
    return NewEvent(checked_id("user", user), checked_id("item", item), moment, name, time is not None)


def checked_items(rows: Iterable[Any]) -> dict[str, dict[str, str]]:
    """Each item's fields, where empty text takes a value away. A later row for an item goes over an earlier one."""
    if isinstance(rows, Mapping):
        raise DataError('Give a list of rows, such as [{"item": "a", "price": 9.5}].')
    items: dict[str, dict[str, str]] = {}
    for number, row in enumerate(limited("rows", rows), 1):
        try:
            if not isinstance(row, Mapping) or "item" not in row:
                raise DataError(f'{_shown(row)} is not a row such as {{"item": "a", "price": 9.5}}.')
            if len(row) > MAX_FIELDS:
                raise DataError(f"It has {len(row):,} fields, and the most is {MAX_FIELDS}.")
            fields = {checked_id("name", name): _field(name, value) for name, value in row.items() if name != "item"}
            items.setdefault(checked_id("item", row["item"]), {}).update(fields)
        except DataError as error:
            raise DataError(f"Row {number:,}: {error} Nothing was changed.", field=error.field, row=number) from None
    return items


def fields_of(value: str) -> dict[str, str]:
    """Of an item's `Change`, the latest last."""
    return dict(msgspec.json.decode(value, type=list[tuple[str, str]]))


def numbers_in(text: str | None) -> list[float]:
    """Of a `VECTOR`, which in a file may be a list with or without brackets. Empty if it is not that."""
    try:
        numbers = [float(part) for part in re.split(r"[\s,;|]+", (text or "").strip("[] \n"))]
    except ValueError:
        return []
    return numbers if all(abs(number) < 1e30 for number in numbers) else []


def _field(name: str, value: Any) -> str:
    if hasattr(value, "tolist") and getattr(value, "shape", ()) != ():
        value = value.tolist()
    if not isinstance(value, list | tuple):
        text = _text(name, value)
    elif name != VECTOR:
        text = "|".join(_text(name, part) for part in value)
    elif 0 < len(value) <= MAX_VECTOR and all(_is_number(part, 1e30) for part in value):
        return msgspec.json.encode(list(map(float, value))).decode()
    else:
        raise DataError(f"`{VECTOR}` takes up to {MAX_VECTOR:,} finite numbers.", field=name)
    if not _is_text(text, MAX_TEXT) and not (name == VECTOR and 0 < len(numbers_in(text)) <= MAX_VECTOR):
        raise DataError(f"`{name}` is not text of up to {MAX_TEXT:,} bytes.", field=name)
    return text


def _text(name: str, value: Any) -> str:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    # A float32 prints as it was typed, which it no longer does as a Python float.
    value = float(str(value)) if type(value).__name__ == "float32" else plain_time(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, str) or _is_number(value, 1e300):
        return str(value).strip()
    raise DataError(f"`{name}` takes text, a finite number, true or false, a date, or a list, not {_shown(value)}.", field=name)


def _is_number(value: Any, most: float) -> bool:
    size: Any = abs(value) if isinstance(value, Real | Decimal) and value == value else most
    return size < most


def _is_text(text: str, most: int) -> bool:
    with suppress(UnicodeError):
        return len(text) <= most and "\0" not in text and len(text.encode()) <= most
    return False


def _shown(value: object) -> str:
    try:
        return f"{value!r:.60}"
    except (ValueError, RecursionError):  # A number or a nesting too large to print.
        return f"a huge {type(value).__name__}"
