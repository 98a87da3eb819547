"""Reading users' tables and text. Only this file may be imported where DuckDB is not installed."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> Any: ...


if TYPE_CHECKING:
    from retrieval.model.catalogue import EventTypes

    Place: TypeAlias = str | PathLike[str]
    Rows: TypeAlias = Place | Frame
else:
    Place = Rows = Path  # All that a command line can give, and Typer takes no union.


def is_frame(value: object) -> TypeGuard[Frame]:
    return hasattr(type(value), "columns")


def is_table(value: object) -> TypeGuard[Rows]:
    return isinstance(value, str | PathLike) or is_frame(value)


def name_of(rows: Rows, frame: str = "the frame") -> str:
    return frame if is_frame(rows) else str(rows)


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
