"""Turning a Python caller's values, which may be NumPy's, Arrow's or pandas', into those that JSON has.

A value that cannot be turned is returned as it is, for the validation that follows to refuse.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

MAX_ID_BYTES = 256
_JSON_SCALARS = (int, str, float, bool)
_WHOLE_NUMBER_WITH_POINT = re.compile(r"-?[0-9]+\.0+")
# A larger float may have been rounded from another id.
_LARGEST_EXACT_FLOAT = 2**53
# A decimal digit holds a little over three bits, so an integer with fewer bits than this fits in an id.
_MOST_BITS = 3 * MAX_ID_BYTES


def plain_scalar(value: Any) -> Any:
    """A `value` that is one of NumPy's or Arrow's scalars, as the Python value that it holds."""
    if type(value) in _JSON_SCALARS:
        return value
    if hasattr(value, "as_py"):
        return value.as_py()
    # NumPy's scalars have an empty shape. Arrow's, above, have `as_py`.
    return value.item() if getattr(value, "shape", None) == () else value


def id_text(value: Any) -> Any:
    """A `value` that is a whole number, as text. Text stays as it was given, since an answer repeats it."""
    if type(value) is str:
        return value
    value = plain_scalar(value)
    if type(value) is int and value.bit_length() < _MOST_BITS:
        return str(value)
    if type(value) is float and value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT:
        return str(int(value))
    return value


def plain_id(value: Any) -> Any:
    """The one form of an id. A whole number is the same id however its `value` is written: 53, 53.0, "53" or "53.0"."""
    value = id_text(value)
    if isinstance(value, str) and "." in value and _WHOLE_NUMBER_WITH_POINT.fullmatch(value):
        return value.partition(".")[0]
    return value


def plain_time(time: Any) -> Any:
    """A `time` that is a date of any library as text, and one that is NumPy's number as Python's."""
    is_date = hasattr(time, "isoformat") or type(time).__name__ == "datetime64"
    return str(time) if is_date else plain_scalar(time)


def plain_condition(value: Any, depth: int = 2) -> Any:
    """A filter or a boost with plain numbers and dates. The `value` may be mappings, nested to this `depth`."""
    if type(value) in _JSON_SCALARS:
        return value
    if isinstance(value, Mapping) and depth:
        return {name: plain_condition(element, depth - 1) for name, element in value.items()}
    is_scalar = isinstance(value, str | bytes | Mapping) or getattr(value, "shape", None) == ()
    if isinstance(value, Iterable) and not is_scalar:
        return [plain_time(element) for element in value]
    return plain_time(value)
