"""Choosing the user, item, time and title columns of a table of events.

A *role* is what a column can hold, such as the user, with the names that such a column usually has. The *free* columns
are those that have no role yet. A table's `sample` has the filled cells of its first rows, by column.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from retrieval.errors import DataError
from retrieval.tables import shapes
from retrieval.tables.flags import LogFlags
from retrieval.tables.list_columns import holds_lists, spread_lists
from retrieval.tables.names import ITEM, ITEM_LIST, TIME, TITLE, USER, Role, choose, listed, named, plain
from retrieval.tables.table import Table
from retrieval.tables.time_columns import find_time_columns
from retrieval.tables.times import looks_like_times


@dataclass(frozen=True)
class Columns:
    """The names of the columns of a table of events, by what they hold. None stands for one that it lacks."""

    user: str
    item: str
    time: tuple[str, ...]
    """No column, one, or a date and a time of day."""
    title: str | None
    event: str | None
    quantity: str | None
    id: str | None = None
    """The column of the events' own ids."""


def choose_columns(table: Table, flags: LogFlags, title: str | None = None) -> Columns:
    """The columns of a `table`: those that the `flags` and `title` name, and the rest by their names and values.

    Afterwards the table has a row for each event, even if its rows held lists, and its date is in one column.
    """
    if len(table.columns) < 2:
        raise DataError(f"{table.name} has one column, and a log needs a user and an item. Check its separators.")
    user = _flagged(table, flags.user_column, USER.flag)
    item = _flagged(table, flags.item_column, ITEM.flag)
    time = None if flags.time_column == "none" else _flagged(table, flags.time_column, TIME.flag)
    event = _flagged(table, flags.event, "--event")
    quantity = _flagged(table, flags.quantity, "--quantity")
    flagged = list(filter(None, [user, item, time, event, quantity]))
    if len(set(flagged)) < len(flagged):
        raise DataError("The user, the item, the time, the event type and the quantity must be different columns.")

    free = [column for column in table.columns if column not in flagged]
    if table.header:
        user = user or _by_name(table, USER, free)
        item = item or _by_name(table, ITEM, [column for column in free if column != user])
    else:
        user, item = _by_place(table, user, item, free)
    free = [column for column in free if column not in (user, item)]
    if flags.item_column is None:
        shapes.refuse_other_item_columns(table, item, free)
    spread_lists(table, user, item)

    times: tuple[str, ...] = (time,) if time else ()
    if flags.time_column is None:
        times = find_time_columns(table, free)
    title = _flagged(table, title, TITLE.flag) or _title_column(table, free)
    return Columns(
        user=user, item=item, time=times, title=title, event=event, quantity=quantity, id=_id_column(table, free)
    )


def _flagged(table: Table, value: str | None, flag: str) -> str | None:
    """The column that the `value` of a `flag` names, by name or by number. None if the flag was not given."""
    return None if value is None else named(table.columns, value, flag)


def _by_name(table: Table, role: Role, free: Sequence[str]) -> str:
    """The one of the `free` columns whose name suits a `role`, or else one of lists of items. Raises if none does."""
    for columns in table.in_search_order(free):
        column = choose(role, columns)
        if column is not None:
            return column
    lists = [column for column in ITEM_LIST.matches(free) if role == ITEM and holds_lists(table, column)]
    if len(lists) == 1:
        return lists[0]
    shapes.refuse_matrix(table)
    raise _cannot_tell(table, role)


def _by_place(table: Table, user: str | None, item: str | None, free: Sequence[str]) -> tuple[str, str]:
    """Choose the user and item columns of a table without a header, where no flag has named them.

    The user comes first and then the item, unless their ids show otherwise.
    """
    wanted = [role for role, column in {USER: user, ITEM: item}.items() if column is None]
    if len(free) < len(wanted):
        raise _cannot_tell(table, wanted[-1])
    taken = dict(zip(wanted, free, strict=False))
    for column in taken.values():
        cells = table.sample[column]
        # Digits alone may be ids as well as epoch times.
        if looks_like_times(cells) and not cells[0].isdecimal():
            raise DataError(
                f"{table.name} has no header, and {column} holds dates. "
                "Number the columns with --user-column, --item-column and --time-column."
            )
    if len(wanted) == 2:
        shapes.refuse_matrix(table)
        shapes.refuse_wide_rows(table)
        if shapes.is_item_first(table, taken[USER], taken[ITEM]):
            table.notes.append(f"The ids show that {taken[USER]} holds the items, and {taken[ITEM]} the users.")
            return taken[ITEM], taken[USER]
    return user or taken[USER], item or taken[ITEM]


def _cannot_tell(table: Table, role: Role) -> DataError:
    return DataError(
        f"Cannot tell which column of {table.name} is the {role.name}: {listed(table.columns)}. "
        f"Choose with {role.flag}."
    )


def _title_column(table: Table, free: Sequence[str]) -> str | None:
    """The first of the `free` columns that is named like a title, and is neither nested nor from a folder's name."""
    plain_columns, _, _ = table.in_search_order(free)
    titles = TITLE.matches(plain_columns)
    return titles[0] if titles else None


def _id_column(table: Table, free: Sequence[str]) -> str | None:
    """The column of the events' own ids, if there is one. It is named `event_id`, or else `id`.

    An `id` that only numbers the rows is passed over, since the next file would have the same numbers.
    """
    by_plain_name = {plain(name): name for name in free}
    if "eventid" in by_plain_name or "id" not in by_plain_name:
        return by_plain_name.get("eventid")
    values = table.sample[by_plain_name["id"]]
    numbers = [str(number) for number in range(len(values) + 1)]
    from_zero = numbers[:-1]
    from_one = numbers[1:]
    return None if values in (from_zero, from_one) else by_plain_name["id"]
