"""Choosing the user, item, time and title columns of a table of events."""

import re
from dataclasses import dataclass

from retrieval.errors import DataError
from retrieval.tables.flags import LogFlags
from retrieval.tables.names import ITEM, TIME, TITLE, USER, Role, choose, listed, named, plain
from retrieval.tables.tables import Table
from retrieval.tables.times import looks_like_times

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( [AP]M)?", re.IGNORECASE)
MIDNIGHT = r"[ T](0?0:00(:00(\.0+)?)?(Z|\+00(:00)?)?|12:00(:00)? AM)$"


@dataclass(frozen=True)
class Columns:
    user: str
    item: str
    time: tuple[str, ...]
    """No column, one, or a date and a time of day."""
    title: str | None
    event: str | None
    quantity: str | None
    id: str | None = None
    """That of the events' own ids."""


def choose_columns(table: Table, flags: LogFlags, title: str | None = None) -> Columns:
    if len(table.columns) < 2:
        raise DataError(f"{table.path} has one column, and a log needs a user and an item. Check its separators.")
    given = {
        role: named(table.columns, name, role.flag)
        for role, name in {USER: flags.user_column, ITEM: flags.item_column, TIME: flags.time_column}.items()
        if name is not None and (role, name) != (TIME, "none")
    }
    event = None if flags.event is None else named(table.columns, flags.event, "--event")
    quantity = None if flags.quantity is None else named(table.columns, flags.quantity, "--quantity")
    taken = [*given.values(), *filter(None, [event, quantity])]
    if len(set(taken)) < len(taken):
        raise DataError("The user, the item, the time, the event type and the quantity must be different columns.")
    free = [column for column in table.columns if column not in taken]

    def take(role: Role) -> str:
        if role in given:
            return given[role]
        choices = (choose(role, own) for own in table.by_standing(free)) if table.header else free
        column = next(filter(None, choices), None)
        if column is None:
            raise DataError(
                f"Cannot tell which column of {table.path} is the {role.name}: {listed(table.columns)}. "
                f"Choose with {role.flag}."
            )
        free.remove(column)
        return column

    user, item = take(USER), take(ITEM)
    sample = table.sample
    if not table.header:
        for role, column in ((USER, user), (ITEM, item)):
            if role not in given and looks_like_times(sample[column]) and not sample[column][0].isdecimal():
                raise DataError(
                    f"{table.path} has no header, and {column} holds dates. "
                    "Number the columns with --user-column, --item-column and --time-column."
                )
    if flags.time_column is None:
        found = (_time_columns(table, {name: sample[name] for name in own}) for own in table.by_standing(free))
        time = next(filter(None, found), ())
    else:
        time = (given[TIME],) if TIME in given else ()
    titles = TITLE.matches(table.by_standing(free)[0]) if title is None else [named(table.columns, title, TITLE.flag)]
    return Columns(user, item, time, next(iter(titles), None), event, quantity, _id_column(table, free))


def _id_column(table: Table, free: list[str]) -> str | None:
    """A column that only numbers the rows is none, since the next file would have the same numbers."""
    by_plain_name = {plain(name): name for name in free}
    if "eventid" in by_plain_name or "id" not in by_plain_name:
        return by_plain_name.get("eventid")
    values = table.sample[by_plain_name["id"]]
    numbers = [str(number) for number in range(len(values) + 1)]
    return None if values in (numbers[:-1], numbers[1:]) else by_plain_name["id"]


def _time_columns(table: Table, sample: dict[str, list[str]]) -> tuple[str, ...]:
    """By name where the name is plain, and otherwise by the values."""
    clocks = [name for name, values in sample.items() if values and all(map(_CLOCK.fullmatch, values))]
    others = [name for name in sample if name not in clocks]
    found = TIME.matches(others)
    if not found:
        found = [name for name in others if looks_like_times(sample[name])]
        if table.header:
            # Under a header, ten digits may as well be an order number, and a date someone's birthday.
            hinted = [name for name in others if re.search(r"time|date|stamp|when|ed(at|on)$", plain(name))]
            found = [name for name in found if name in hinted or not sample[name][0].isdecimal()]
            found = [name for name in found if "birth" not in plain(name)]
            found = found or [name for name in hinted if plain(name).endswith(("date", "timestamp"))]
            found = [name for name in found if plain(name).endswith("timestamp")] or found
    if len(found) > 1:
        raise DataError(f"Any of {listed(found)} could be the time column. Choose with {TIME.flag}.")
    days = [re.sub(MIDNIGHT, "", text) for name in found for text in sample[name]]
    dates_alone = looks_like_times(days) and not any(re.search(r":|^\d+$", day) for day in days)
    return (*found, *clocks) if dates_alone and len(clocks) == 1 else tuple(found)
