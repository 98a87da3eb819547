"""Reading users' tables. Start at `tables.open_table`, which takes a frame, a path, a URL or standard input.

A table is fetched to local files (`fetching`), and opened in DuckDB as columns of text (`table`). The readers of each
kind of table build on that: `events`, `items`, `updates`, `vectors` and `id_lists`.

This file, `locations`, `names` and `list_cells` may be imported where DuckDB is not installed.
"""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard

from retrieval.tables.locations import Url, parse_location


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> Any:
        """The frame's columns, or their names."""


if TYPE_CHECKING:
    from retrieval.model.catalogue import EventTypes

    Place: TypeAlias = str | PathLike[str]
    Rows: TypeAlias = Place | Frame
    """A table wherever it is: a frame, a path or a glob, the URL of a database or a bucket, or `-`."""
else:
    # These are what a command line can give, as Typer takes no union. A `Path` would spoil the slashes of a URL.
    Place = Path
    Rows = str


def is_frame(value: object) -> TypeGuard[Frame]:
    """Whether the `value` is a data frame of any library."""
    return hasattr(type(value), "columns")


def is_table(value: object) -> TypeGuard[Rows]:
    """Whether the `value` is a frame, or says where a table is."""
    return isinstance(value, str | PathLike) or is_frame(value)


def name_of(rows: Rows, frame: str = "the frame") -> str:
    """What a message calls these `rows`, which never holds a password. `frame` is the name for a frame."""
    return frame if is_frame(rows) else str(parse_location(rows))


def local_path(rows: Rows) -> Path | None:
    """The path that these `rows` are at, or None if they are not in this machine's files."""
    location = None if is_frame(rows) else parse_location(rows)
    return location if isinstance(location, Path) else None


def origin_of(rows: Rows) -> str | None:
    """Where to read these `rows` again, from any folder: a whole path, or a URL without its password.

    None for a frame or a pipe, which cannot be read again.
    """
    location = None if is_frame(rows) else parse_location(rows)
    if isinstance(location, Path):
        return str(location.expanduser().absolute())
    if isinstance(location, Url):
        return str(location.absolute())
    return None


def history_of(history: Any, types: "EventTypes | None") -> Any:
    """A frame of one user's events as a list, read as a log with these event `types` was. Anything else is kept."""
    if not is_frame(history):
        return history
    from retrieval.tables.events import read_history

    return read_history(history, types)


def items_of(items: Any) -> Any:
    """A frame's item ids. Anything else stays as it is."""
    if not is_frame(items):
        return items
    from retrieval.tables.items import read_item_ids

    return read_item_ids(items)
