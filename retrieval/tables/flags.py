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
    """A flag that `--help` lists under reading, with its `summary`, its `metavar` and any `names` of its own."""
    return Option(*names, help=summary, metavar=metavar, rich_help_panel="Reading the log")


@dataclass(frozen=True, kw_only=True)
class LogFlags:
    """A column left as None is chosen from the names or the values."""

    user_column: Annotated[str | None, reading("By name, or by number from 1.", "COLUMN")] = None
    item_column: Annotated[str | None, reading("By name, or by number from 1.", "COLUMN")] = None
    time_column: Annotated[str | None, reading("By name, by number from 1, or `none`.", "COLUMN")] = None
    time_format: Annotated[
        str | None, reading("day-first, month-first, seconds, milliseconds, days, or a strptime pattern.", "FORMAT")
    ] = None
    where: Annotated[
        list[str] | None, reading('Keep only these rows, as in "rating >= 4". May be repeated.', "SQL")
    ] = None
    neutral: Annotated[str | None, reading('These rows are history, and no liking, as in "rating < 4".', "SQL")] = None
    dislike: Annotated[str | None, reading('These rows reject their item, as in "thumb = 0".', "SQL")] = None
    quantity: Annotated[
        str | None, reading("Below 0 is a return, which rejects an item once all is back.", "COLUMN")
    ] = None
    event: Annotated[str | None, reading("The column of event types, such as view and buy.", "COLUMN")] = None
    encoding: Annotated[str, reading("Of text files.", "NAME")] = "utf-8"

    def conditions(self) -> list[str]:
        """All the SQL that the flags hold."""
        return [*(self.where or []), *filter(None, [self.neutral, self.dislike])]

    def names(self) -> list[str]:
        """The columns that the flags name."""
        return list(filter(None, [self.user_column, self.item_column, self.time_column, self.event, self.quantity]))


@dataclass(frozen=True, kw_only=True)
class RecordFlags(LogFlags):
    skip_guests: Annotated[bool, reading("Leave out rows with no user, as `fit` does.", None, "--skip-guests")] = False


def from_keywords(flags: type[_Flags], keywords: dict[str, Any]) -> _Flags:
    """A dataclass of `flags` from a Python caller's `keywords`, checked as the command line checks its own values."""
    checked = dict(keywords)
    for field in fields(flags):  # type: ignore[arg-type]
        value = keywords.get(field.name, field.default)
        if value is field.default or get_origin(field.type) is not Annotated:
            continue
        kind, option = get_args(field.type)
        if field.name not in TABLE_KEYWORDS and "Path" not in str(kind):
            checked[field.name] = _converted(field.name, value, kind, option)
    return flags(**checked)


def _converted(name: str, value: Any, kind: Any, option: Any) -> Any:
    """The keyword's `value` as its type, `kind`. A number will do for a text, and one text for a list of them."""
    if getattr(value, "shape", None) == ():  # One of NumPy's scalars.
        value = value.item()
    if kind in (str | None, list[str] | None):
        if isinstance(value, list | tuple | set):
            value = [str(element) for element in value]
        else:
            value = str(value) if kind == str | None else [str(value)]
    limits = msgspec.Meta(ge=option.min, le=option.max) if kind is int else None
    try:
        return msgspec.convert(value, Annotated[kind, limits])
    except msgspec.ValidationError as error:
        raise DataError(f"Bad {name}={value!r:.40}: {error}.") from None
