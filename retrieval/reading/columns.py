"""Choosing a log's user, item, time and title columns."""

import re
from dataclasses import dataclass

from retrieval.errors import DataError
from retrieval.reading.names import ITEM, TIME, TITLE, USER, Role, choose, listed, named, plain
from retrieval.reading.tables import Table
from retrieval.reading.times import looks_like_times
from training.data.source import Source

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( [AP]M)?", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    user: str
    item: str
    time: tuple[str, ...]
    """No column, one, or a date and a time of day."""
    title: str | None
    event: str | None


def choose_columns(table: Table, source: Source) -> Columns:
    if len(table.columns) < 2:
        raise DataError(f"{table.path} has one column, and a log needs a user and an item. Check its separators.")
    flags = {USER: source.user_column, ITEM: source.item_column, TIME: source.time_column}
    given = {
        role: named(table.columns, name, role.flag)
        for role, name in flags.items()
        if name is not None and (role, name) != (TIME, "none")
    }
    event = None if source.event is None else named(table.columns, source.event, "--event")
    taken = [*given.values(), *filter(None, [event])]
    if len(set(taken)) < len(taken):
        raise DataError("The user, the item, the time and the event type must be different columns. Check the flags.")
    free = [column for column in table.columns if column not in taken]

    def take(role: Role) -> str:
        if role in given:
            return given[role]
        column = choose(role, free) if table.header else next(iter(free), None)
        if column is None:
            raise DataError(
                f"Cannot tell which column of {table.path} is the {role.name}: {listed(table.columns)}. "
                f"Choose with {role.flag}."
            )
        free.remove(column)
        return column

    user, item = take(USER), take(ITEM)
    sample = table.sample()
    if not table.header:
        for role, column in ((USER, user), (ITEM, item)):
            if role not in given and looks_like_times(sample[column]) and not sample[column][0].isdecimal():
                raise DataError(
                    f"{table.path} has no header, and {column} holds dates. "
                    "Number the columns with --user-column, --item-column and --time-column."
                )
    if source.time_column is None:
        time = _time_columns(table, {name: sample[name] for name in free})
    else:
        time = (given[TIME],) if TIME in given else ()
    if source.title_column is not None and source.items is None:
        return Columns(user, item, time, named(table.columns, source.title_column, TITLE.flag), event)
    return Columns(user, item, time, next(iter(TITLE.matches(free)), None), event)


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
    dates_alone = found and looks_like_times(sample[found[0]]) and not re.search(r":|^\d+$", sample[found[0]][0])
    return (*found, *clocks) if dates_alone and len(clocks) == 1 else tuple(found)
