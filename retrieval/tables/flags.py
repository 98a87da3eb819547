"""The flags that say how a table of events is read. The commands and the Python API share this one definition."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
from typer import Option

from retrieval.errors import DataError

_Flags = TypeVar("_Flags")

TABLE_KEYWORDS = ("log", "items", "item_vectors", "users", "recommendations")
"""The flags that Python's callers may give a frame for."""


def reading(summary: str, metavar: str | None, *names: str) -> Any:
    """Return a flag that `--help` lists under "Reading the log".

    Args:
        summary: Its help text.
        metavar: What the help calls its value.
        *names: Its spellings, in place of the one that Typer would make from the field's name.
    """
    return Option(*names, help=summary, metavar=metavar, rich_help_panel="Reading the log")


@dataclass(frozen=True, kw_only=True)
class LogFlags:
    """How to read a table of events. A column that is left as None is chosen by its name or its values."""

    user_column: Annotated[
        str | None,
        reading("The column of user ids, by name or by number from 1. By default it is found by its name.", "COLUMN"),
    ] = None
    item_column: Annotated[
        str | None,
        reading("The column of item ids, by name or by number from 1. By default it is found by its name.", "COLUMN"),
    ] = None
    time_column: Annotated[
        str | None,
        reading(
            "The column of times, by name or by number from 1. With `none`, events are in the order of the rows.",
            "COLUMN",
        ),
    ] = None
    time_format: Annotated[
        str | None,
        reading(
            "How the times are written: day-first, month-first, seconds, milliseconds, days, or a strptime pattern. "
            "By default the values decide.",
            "FORMAT",
        ),
    ] = None
    where: Annotated[
        list[str] | None,
        reading('Keep only the rows that meet this SQL condition, such as "rating >= 4". It may be repeated.', "SQL"),
    ] = None
    neutral: Annotated[
        str | None,
        reading(
            'Rows that meet this SQL condition, such as "rating < 4", stay in the history and count as seen, '
            "but the model does not learn to recommend their items.",
            "SQL",
        ),
    ] = None
    dislike: Annotated[
        str | None,
        reading('Rows that meet this SQL condition, such as "thumb = 0", mean that the user rejects the item.', "SQL"),
    ] = None
    quantity: Annotated[
        str | None,
        reading(
            "The column of quantities. A row below 0 is a return, and a user who has returned all of an item "
            "has rejected it.",
            "COLUMN",
        ),
    ] = None
    event: Annotated[str | None, reading("The column of event types, such as view and buy.", "COLUMN")] = None
    encoding: Annotated[str, reading("The encoding of text files, such as utf-8, cp1252 or utf-16.", "NAME")] = "utf-8"

    def conditions(self) -> list[str]:
        """Return all the SQL conditions that the flags hold."""
        conditions = list(self.where or [])
        conditions += [condition for condition in (self.neutral, self.dislike) if condition]
        return conditions

    def names(self) -> list[str]:
        """Return the columns that the flags name."""
        columns = [self.user_column, self.item_column, self.time_column, self.event, self.quantity]
        return [column for column in columns if column]


@dataclass(frozen=True, kw_only=True)
class RecordFlags(LogFlags):
    """How to read a table of events that are to be recorded in a store."""

    skip_guests: Annotated[
        bool, reading("Leave out the rows that have no user. Otherwise such a row is an error.", None, "--skip-guests")
    ] = False


def from_keywords(flags: type[_Flags], keywords: dict[str, Any]) -> _Flags:
    """Make a dataclass of `flags` from a Python caller's `keywords`, checked as the command line checks its own."""
    checked = dict(keywords)
    for field in fields(flags):  # type: ignore[arg-type]
        value = keywords.get(field.name, field.default)
        is_flag = get_origin(field.type) is Annotated
        if value is field.default or not is_flag:
            continue
        flag_type, option = get_args(field.type)
        is_table_or_path = field.name in TABLE_KEYWORDS or "Path" in str(flag_type)
        if not is_table_or_path:
            checked[field.name] = _converted(field.name, value, flag_type, option)
    return flags(**checked)


def _converted(name: str, value: Any, flag_type: Any, option: Any) -> Any:
    """Return the `value` of the keyword `name` as its `flag_type`, within the limits of its Typer `option`."""
    is_numpy_scalar = getattr(value, "shape", None) == ()
    if is_numpy_scalar:
        value = value.item()
    if flag_type in (str | None, list[str] | None):
        value = _as_texts(value, wants_list=flag_type == list[str] | None)
    limits = msgspec.Meta(ge=option.min, le=option.max) if flag_type is int else None
    try:
        return msgspec.convert(value, Annotated[flag_type, limits])
    except msgspec.ValidationError as error:
        raise DataError(f"Bad {name}={value!r:.40}: {error}.") from None


def _as_texts(value: Any, wants_list: bool) -> str | list[str]:
    """Let a number do for a text, and one text for a list of them."""
    if isinstance(value, list | tuple | set):
        return [str(element) for element in value]
    return [str(value)] if wants_list else str(value)
