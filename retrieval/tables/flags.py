"""The flags that say how a table of events is read. The commands and the Python API share this one definition."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
from typer import Option

from retrieval.errors import DataError

_Flags = TypeVar("_Flags")


def reading(summary: str, metavar: str | None, *names: str) -> Any:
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
        return [*(self.where or []), *filter(None, [self.neutral, self.dislike])]

    def names(self) -> list[str]:
        return list(filter(None, [self.user_column, self.item_column, self.time_column, self.event, self.quantity]))


@dataclass(frozen=True, kw_only=True)
class RecordFlags(LogFlags):
    skip_guests: Annotated[bool, reading("Leave out rows with no user, as `fit` does.", None, "--skip-guests")] = False


def from_keywords(flags: type[_Flags], keywords: dict[str, Any]) -> _Flags:
    """Check a Python caller's values as the command line checks its own. One text will do for a list of them."""
    checked = dict(keywords)
    for field in fields(flags):  # type: ignore[arg-type]
        value = keywords.get(field.name, field.default)
        if value is field.default or get_origin(field.type) is not Annotated or "Path" in str(get_args(field.type)[0]):
            continue
        kind, option = get_args(field.type)
        value = value.item() if getattr(value, "shape", None) == () else value
        if kind in (str | None, list[str] | None):
            several = isinstance(value, list | tuple | set)
            texts = [str(own) for own in (value if several else [value])]
            value = texts if several or kind != str | None else texts[0]
        try:
            limits = msgspec.Meta(ge=option.min, le=option.max) if kind is int else None
            checked[field.name] = msgspec.convert(value, Annotated[kind, limits])
        except msgspec.ValidationError as error:
            raise DataError(f"Bad {field.name}={value!r:.40}: {error}.") from None
    return flags(**checked)
