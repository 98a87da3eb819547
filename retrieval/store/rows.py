"""Checking what is sent to a store. Ids and values are kept as text.

A *row* here is a dictionary of one item's id and fields. An id's *plain* form is the one spelling that is kept of it,
such as `53` for `53.0`.
"""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import msgspec

from retrieval.errors import DataError
from retrieval.query import MAX_QUANTITY, MAX_TEXT
from retrieval.store.recording import Sent
from retrieval.support.plain import MAX_ID_BYTES, plain_id, plain_time
from retrieval.support.times import milliseconds

# The most events or items in one call, fields in one row, and numbers in one vector.
MAX_AT_ONCE = 1_000_000
MAX_FIELDS = 200
MAX_VECTOR = 16_384
VECTOR = "vector"
"""The field that holds an item's features, for a model that was fitted on given ones."""
# The limits on the size of a number in a vector, and on that of any other number in a field.
_LARGEST_FEATURE = 1e30
_LARGEST_NUMBER = 1e300


def limited(name: str, values: Any) -> list[Any]:
    """The `values` of one call as a list, if they are not too many. `name` says what they are, for an error."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise DataError(f"Give a list of {name}, not {_shown(values)}.")
    listed = list(islice(values, MAX_AT_ONCE + 1))
    if len(listed) > MAX_AT_ONCE:
        raise DataError(f"One call takes up to {MAX_AT_ONCE:,} {name}. Send them in parts.")
    return listed


def checked_id(role: str, value: object) -> str:
    """An id in its plain form. `role` says what it is the id of, such as `user`, for an error."""
    text = plain_id(value)
    if isinstance(text, str) and text.strip() and _is_text(text, MAX_ID_BYTES):
        return text
    way_out = f"Give text of up to {MAX_ID_BYTES} bytes, or a whole number."
    raise DataError(f"{_shown(value)} is no {role}. {way_out}", field=role)


def checked_event(
    user: object = None,
    item: object = None,
    time: object = None,
    type: object = None,
    quantity: object = None,
    id: object = None,
) -> Sent:
    """One event, from the arguments of `Store.record`."""
    return Sent(
        user=checked_id("user", user),
        item=checked_id("item", item),
        time=None if time is None else _checked_time(time),
        type="" if type is None else checked_id("type", type).strip().lower(),
        quantity=None if quantity is None else _checked_quantity(quantity),
        id=None if id is None else checked_id("id", id),
    )


def checked_events(events: Any) -> list[Sent]:
    """The events of one call, each a tuple or a dictionary of the arguments of `Store.record`."""
    checked = []
    for number, event in enumerate(limited("events", events), 1):
        try:
            if isinstance(event, tuple | list) and 2 <= len(event) <= len(Sent._fields):
                checked.append(checked_event(*event))
            elif isinstance(event, Mapping) and event.keys() <= set(Sent._fields):
                checked.append(checked_event(**event))
            else:
                raise DataError(
                    f"{_shown(event)} is not a user and an item, with perhaps a time, type, quantity and id."
                )
        except DataError as error:
            raise DataError(f"Event {number:,}: {error} Nothing was recorded.", field=error.field, row=number) from None
    return checked


def checked_items(rows: Iterable[Any]) -> dict[str, dict[str, str]]:
    """Each item's fields, where empty text takes a value away. A later row for an item goes over an earlier one."""
    items: dict[str, dict[str, str]] = {}
    for number, row in enumerate(rows, 1):
        try:
            if not isinstance(row, Mapping) or "item" not in row:
                raise DataError(f'{_shown(row)} is not a row such as {{"item": "a", "price": 9.5}}.', field="item")
            if len(row) > MAX_FIELDS:
                raise DataError(f"It has {len(row):,} fields, and the most is {MAX_FIELDS}.")
            fields = {checked_id("name", name): _cell(name, value) for name, value in row.items() if name != "item"}
            item = checked_id("item", row["item"])
            items.setdefault(item, {}).update(fields)
        except DataError as error:
            raise DataError(f"Row {number:,}: {error} Nothing was changed.", field=error.field, row=number) from None
    return items


def numbers_in(text: str | None) -> list[float]:
    """The numbers in the text of a `VECTOR`, a list with or without brackets. Empty if it is no such list."""
    try:
        numbers = [float(part) for part in re.split(r"[\s,;|]+", (text or "").strip("[] \n"))]
    except ValueError:
        return []
    return numbers if all(abs(number) < _LARGEST_FEATURE for number in numbers) else []


def _checked_time(time: object) -> int:
    plain = plain_time(time)
    moment = milliseconds(plain) if type(plain) in (str, int, float) else None
    if moment is None:
        way_out = "Use an ISO date, or epoch seconds or milliseconds."
        raise DataError(f"{_shown(time)} is not a time. {way_out}", field="time")
    return moment


def _checked_quantity(quantity: Any) -> float:
    if isinstance(quantity, bool) or not _is_number(quantity, MAX_QUANTITY):
        way_out = "Give a number, which is below 0 for a return."
        raise DataError(f"{_shown(quantity)} is no quantity. {way_out}", field="quantity")
    return float(quantity)


def _cell(name: str, value: Any) -> str:
    """The text that a field's value is kept as."""
    is_array = hasattr(value, "tolist") and getattr(value, "shape", ()) != ()
    if is_array:
        value = value.tolist()
    is_list = isinstance(value, list | tuple)
    if is_list and name == VECTOR:
        if not 0 < len(value) <= MAX_VECTOR or not all(_is_number(part, _LARGEST_FEATURE) for part in value):
            raise DataError(f"`{VECTOR}` takes up to {MAX_VECTOR:,} finite numbers.", field=name)
        return msgspec.json.encode(list(map(float, value))).decode()
    text = "|".join(_text(name, part) for part in value) if is_list else _text(name, value)
    if _is_text(text, MAX_TEXT) or (name == VECTOR and 0 < len(numbers_in(text)) <= MAX_VECTOR):
        return text
    raise DataError(f"`{name}` is not text of up to {MAX_TEXT:,} bytes.", field=name)


def _text(name: str, value: Any) -> str:
    """One value of the field `name` as text. A missing one, which is None, NaN or pandas' NA or NaT, is empty."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    # A float32 prints as it was typed, which it no longer does as a Python float.
    value = float(str(value)) if type(value).__name__ == "float32" else plain_time(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, str) or _is_number(value, _LARGEST_NUMBER):
        return str(value).strip()
    kinds = "text, a finite number, true or false, a date, or a list"
    raise DataError(f"`{name}` takes {kinds}, not {_shown(value)}.", field=name)


def _is_number(value: Any, limit: float) -> bool:
    """Whether the `value` is a number other than NaN, and smaller in size than the `limit`."""
    if not isinstance(value, Real | Decimal) or value != value:
        return False
    size: Any = abs(value)
    return size < limit


def _is_text(text: str, most_bytes: int) -> bool:
    """Whether the `text` has no NUL character, and can be written in `most_bytes` of UTF-8."""
    try:
        return len(text) <= most_bytes and "\0" not in text and len(text.encode()) <= most_bytes
    except UnicodeError:
        return False


def _shown(value: object) -> str:
    try:
        return f"{value!r:.60}"
    except (ValueError, RecursionError):  # A number or a nesting too large to print.
        return f"a huge {type(value).__name__}"
