"""Users, items and times that are probably not what they seem, each with the flag that leaves their rows out.

`EVENTS` is SQL for the log's events, with their `user`, `item`, `title` and `time`. Each has its `place` in the table
`cells`, whose column `moment` has the time as it was written.
"""

import re
from collections.abc import Iterator, Sequence

from retrieval.tables.columns import Columns
from retrieval.tables.rows import EVENTS
from retrieval.tables.sql import literals
from retrieval.tables.table import Table
from retrieval.tables.times import TimeReading
from training.data.conditions import column_in_sql, condition_flag
from training.data.source import Advice, iso_time

# An id that stands for nobody or nothing, such as `-1`, `guest` or `unknown`.
_PLACEHOLDER = (
    r"(?i)-1|[-0]+|9{4,}|\W*(guest|gast|anon|anonym|anonymous|unknown|undefined|null|none|nil|nan|n/?a|not.?set|default"
    r"|other|walk.?in)([\W_].*|user|customer)?"
)
# A whole title or id, such as `DOTCOM POSTAGE`. `The Postman` and `Shipping News` are products.
_CHARGE = (
    r"(?i)(\w+ ){0,2}(postage|fees?|charges|commission|surcharge)|(next day |express |standard )?"
    r"(shipping|delivery|carriage|freight|handling)( costs?| charge)?|discount|manual|samples|adjust(ment| bad debt)"
)
# The name of the warning about very large users. It lists their ids, so the report may have to hide those.
CROWDS = "users too large"
# A suggested flag leaves out at most this many ids.
_MOST_LISTED = 50
# A user is too large with this many events, and this many times those of the 99th percentile.
_LARGE = 1000
_TIMES_LARGER = 20
_DAY = 86_400_000
# A warning's text names this many of them.
_SHOWN = 4


def row_warnings(table: Table, columns: Columns, times: TimeReading | None) -> Iterator[Advice]:
    """Yield warnings about users, items and times that are probably not what they seem.

    Args:
        table: The log, whose rows have been judged.
        columns: The columns that were chosen.
        times: How the times were read, or None for a log without any.
    """
    yield from _charges(table, columns.item)
    yield from _crowds(table, columns.user)
    yield from _blank_items(table, columns.item)
    if times is not None:
        yield from _outlying(table, columns.time[0], times)


def _charges(table: Table, column: str) -> Iterator[Advice]:
    """Warn of postage and fees, known by their names, or as the few codes without a digit among numbered ids."""
    charges = table.db.execute(
        rf"""SELECT item, title, events FROM (
                 SELECT *, avg(regexp_matches(item, '\d\d')::INT) OVER () AS numbered
                 FROM (SELECT item, mode(title::TEXT) AS title, count(*) AS events FROM {EVENTS} GROUP BY item))
             WHERE regexp_full_match(coalesce(title, item), $1) OR regexp_full_match(item, $1)
                OR numbered > 0.98 AND NOT regexp_matches(item, '\d')
             ORDER BY events DESC, item LIMIT {_MOST_LISTED}""",
        [_CHARGE],
    ).fetchall()
    if charges:
        items, _, counts = zip(*charges, strict=True)
        names = _some([f"{item} ({title})" if title else item for item, title, _ in charges])
        text = f"{sum(counts):,} events are on codes that are hardly products: {names}."
        yield Advice("codes that are not products", text, _without(column, items))


def _crowds(table: Table, column: str) -> Iterator[Advice]:
    """Warn of users with far more events than the 99th percentile.

    The percentile leaves out the ten largest, or a few robots in a small log would set it.
    A user with ten events or more is also too large in two other cases: with over a fifth of all events and five times
    the 90th percentile, or with an id like a placeholder, over a hundredth of all events and twice that percentile.
    """
    crowds = table.db.execute(
        f"""WITH sizes AS (SELECT "user", count(*) AS events FROM {EVENTS} GROUP BY 1),
                 usual AS (SELECT quantile_disc(events, 0.99) AS large
                           FROM (FROM sizes ORDER BY events DESC OFFSET 10)),
                 whole AS (SELECT sum(events) AS total, quantile_disc(events, 0.9) AS high FROM sizes)
            SELECT "user", events FROM sizes, usual, whole
            WHERE events >= {_LARGE} AND events > {_TIMES_LARGER} * large
               OR events >= 10 AND events > 5 * high AND events > total / 5
               OR events >= 10 AND events > 2 * high AND events > total / 100 AND regexp_full_match("user", ?)
            ORDER BY events DESC, 1 LIMIT {_MOST_LISTED}""",
        [_PLACEHOLDER],
    ).fetchall()
    if crowds:
        names = _some([f"{user} ({events:,} events)" for user, events in crowds])
        text = f"Some users in {column} are too large to be people, and may be guests, robots or a shared id: {names}."
        yield Advice(CROWDS, text, _without(column, [user for user, _ in crowds]))


def _blank_items(table: Table, column: str) -> Iterator[Advice]:
    """Warn if the largest item is named like a placeholder. Size alone says nothing, as a best seller is large too."""
    largest = table.db.execute(f"SELECT item, count(*) FROM {EVENTS} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2").fetchall()
    if len(largest) < 2:
        return
    (item, events), (_, events_of_next) = largest
    # It must also stand out, with ten events at least and three times those of the next item.
    if events >= max(10, 3 * events_of_next) and re.fullmatch(_PLACEHOLDER, item):
        text = f"{events:,} events have {item!r:.40} in {column}, which is more likely no item than the best seller."
        yield Advice("placeholder item", text, _without(column, [item]))


def _outlying(table: Table, column: str, times: TimeReading) -> Iterator[Advice]:
    """Warn of times that lie far outside the span of the middle 96% of the events.

    Far is more than twice that span's length, and more than two days.
    """
    low, high = table.value(f"SELECT quantile_disc(time, [0.02, 0.98]) FROM {EVENTS}")
    reach = 2 * max(high - low, _DAY)
    is_usual = f"time BETWEEN {low - reach} AND {high + reach}"
    count, example = table.row(f"SELECT count(*), min(time) FROM {EVENTS} WHERE NOT {is_usual}")
    if not count:
        return
    if times.numeric:
        first, last = table.row(
            f"""SELECT arg_min(moment, moment::DOUBLE), arg_max(moment, moment::DOUBLE)
                FROM (SELECT moment FROM cells WHERE cells.rowid IN (SELECT place FROM {EVENTS} WHERE {is_usual}))"""
        )
        condition = f"try_cast({column_in_sql(column)} AS DOUBLE) BETWEEN {first} AND {last}"
    else:
        first, last = table.row(f"SELECT min(time), max(time) + {_DAY} FROM {EVENTS} WHERE {is_usual}")
        condition = f"{column_in_sql(column)} BETWEEN '{iso_time(first)[:10]}' AND '{iso_time(last)[:10]}'"
    text = f"{count:,} events have a time far from the rest, such as {iso_time(example)}."
    yield Advice("outlying times", text, condition_flag("--where", condition))


def _without(column: str, ids: Sequence[str]) -> str:
    """Return the --where flag that leaves out the rows with these `ids` in a `column`."""
    return condition_flag("--where", f"{column_in_sql(column)} NOT IN ({literals(ids)})")


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(f"{name:.60}" for name in names[:_SHOWN])
    return f"{shown} and {len(names) - _SHOWN} more" if len(names) > _SHOWN else shown
