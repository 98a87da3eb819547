"""Rows that are probably not what they seem, each with the flag that deals with them."""

import re
import shlex
from collections.abc import Iterator, Sequence

import duckdb

from retrieval.model.catalogue import REJECTIONS
from retrieval.support.console import split_list
from retrieval.tables.columns import Columns
from retrieval.tables.ids import MISSING_WORDS
from retrieval.tables.names import EVENT, QUANTITY, plain
from retrieval.tables.rows import as_number
from retrieval.tables.tables import Table, identifier, literal
from retrieval.tables.times import TimeReading
from retrieval.tables.where import mentioned
from training.data.doubts import EVENTS
from training.data.source import Advice, Source, iso_time

_RATING = re.compile(r"\w*(rating|stars?)|overall|(review|user)?score|bewertung")
_LABEL = re.compile(
    r"(is|has|was)?(label|click(ed)?|liked?|purchased?|bought|converted|target|thumbs?(up)?|recommended|y)"
)
_NO = ("0", "0.0", "-1", "-1.0", "false", "f", "no", "n", "down")
_PLACEHOLDER = (
    r"(?i)-1|[-0]+|9{4,}|\W*(guest|gast|anon|anonym|anonymous|unknown|undefined|null|none|nil|nan|n/?a|not.?set|default"
    r"|other|walk.?in)([\W_].*|user|customer)?"
)
# A whole title or id, such as `DOTCOM POSTAGE`. `The Postman` and `Shipping News` are products.
_CHARGE = (
    r"(?i)(\w+ ){0,2}(postage|fees?|charges|commission|surcharge)|(next day |express |standard )?"
    r"(shipping|delivery|carriage|freight|handling)( costs?| charge)?|discount|manual|samples|adjust(ment| bad debt)"
)
CROWDS = "users too large"
_MOST_LISTED = 50
# A user is too large with this many events, and this many times those of the 99th percentile.
_LARGE, _TIMES_LARGER = 1000, 20


def suspect_columns(table: Table, columns: Columns) -> list[str]:
    """The other columns that `row_warnings` reads."""
    judged = [name for name in _free(table, columns) if _is_rating(table, name) or _is_label(table, name)]
    return quantity_columns(table, columns) + judged + [name for name in _free(table, columns) if EVENT.fits(name)]


def quantity_columns(table: Table, columns: Columns) -> list[str]:
    """Counts of units come before sums of money."""
    found = [name for name in _free(table, columns) if QUANTITY.fullmatch(plain(name))]
    return sorted(found, key=lambda name: "amount" in plain(name))


def row_warnings(table: Table, columns: Columns, times: TimeReading | None, source: Source) -> Iterator[Advice]:
    """From the tables `cells` and `judged`."""
    quantities, settled = (
        quantity_columns(table, columns),
        mentioned(table, source.conditions()),
    )
    negatives = ", ".join(literal(name.lower()) for name in [*REJECTIONS, *split_list(source.negative)])
    liked = f"SELECT place FROM {EVENTS} WHERE (type IN ({negatives})) IS NOT TRUE"
    for column in suspect_columns(table, columns):
        cells = f"(SELECT {table.key(column)} AS cell FROM cells WHERE cells.rowid IN ({liked}))"
        if column in quantities:
            yield from _negative(table, column, cells) if columns.quantity is None else ()
        elif EVENT.fits(column):
            yield from _untyped(table, column, cells) if columns.event is None else ()
        elif column not in settled:
            yield from (_unclicked if _is_label(table, column) else _low_ratings)(table, column, cells)
    yield from _charges(table, columns.item)
    yield from _crowds(table, columns.user)
    yield from _blank_items(table, columns.item)
    if times is not None:
        yield from _outlying(table, columns.time[0], times)


def _free(table: Table, columns: Columns) -> list[str]:
    taken = columns.user, columns.item, *columns.time, columns.event, columns.quantity
    return [name for name in table.columns if name not in taken]


def _is_rating(table: Table, column: str) -> bool:
    """By its name, or in a table without names by being the third column and holding stars."""
    if table.header:
        return bool(_RATING.fullmatch(plain(column.rpartition(".")[2]))) and not re.search(
            "av(era)?g|mean", plain(column)
        )
    return table.columns.index(column) == 2 and all(
        re.fullmatch(r"[0-5](\.[05])?", cell) for cell in table.sample[column]
    )


def _is_label(table: Table, column: str) -> bool:
    values = {cell.lower() for cell in table.sample[column]}
    named = _LABEL.fullmatch(plain(column.rpartition(".")[2])) or _is_rating(table, column)
    return bool(named) and values <= {*_NO, "1", "1.0", "true", "t", "yes", "y", "up"}


def _low_ratings(table: Table, column: str, cells: str) -> Iterator[Advice]:
    """Low is under four fifths of the scale: below 4 of 5, or 8 of 10. Such rows still say what a user picks."""
    top, plain_numbers = table.row(
        f"SELECT max({as_number('cell')}), count(cell) = count(try_cast(cell AS DOUBLE)) FROM {cells} "
        f"WHERE lower(cell) NOT IN {MISSING_WORDS}"
    )
    limit = 0.8 * next((scale for scale in (1, 5, 10, 20, 100) if (top or 0) <= scale), 0)
    if count := table.value(f"SELECT count(*) FROM {cells} WHERE {as_number('cell')} < {limit}"):
        rating = _column(column) if plain_numbers else f"try_cast(replace({_column(column)}, ',', '.') AS DOUBLE)"
        text = f"{count:,} events have a {column} below {limit:g}, and count as likings."
        yield Advice("low ratings", text, _condition("--neutral", f"{rating} < {limit:g}"))


def _unclicked(table: Table, column: str, cells: str) -> Iterator[Advice]:
    """To pass an item over is not to reject it, so those rows are left out. A thumb down does reject it."""
    noes = f"FROM {cells} WHERE lower(cell) IN ({', '.join(map(literal, _NO))})"
    count, values = table.row(f"SELECT count(*), list(DISTINCT cell ORDER BY cell) {noes}")
    if count and count < table.value(f"SELECT count(*) FROM {cells}"):
        listing = ", ".join(value if re.search(r"\d", value) else literal(value) for value in values)
        text = f"{count:,} events have {column} = {values[0]}, and count as likings."
        if re.search("like|thumb|recommend|rating", plain(column)):
            yield Advice("labels", text, _condition("--dislike", f"{_column(column)} IN ({listing})"))
        else:
            yield Advice("labels", text, _where(f"({_column(column)} IN ({listing})) IS NOT TRUE"))


def _negative(table: Table, column: str, cells: str) -> Iterator[Advice]:
    if count := table.value(f"SELECT count(*) FROM {cells} WHERE regexp_matches(cell, '^[-−][0.,]*[1-9]')"):
        text = f"{count:,} events have a negative {column}, as returns and cancellations do, and count as likings."
        numeric = (
            f"SELECT count(cell) = count({as_number('cell')}) FROM {cells} WHERE lower(cell) NOT IN {MISSING_WORDS}"
        )
        by_sign = _where(f"({_column(column)}::TEXT NOT LIKE '-%') IS NOT FALSE")
        yield Advice(
            "negative quantities", text, f"--quantity {shlex.quote(column)}" if table.value(numeric) else by_sign
        )


def _untyped(table: Table, column: str, cells: str) -> Iterator[Advice]:
    names = table.value(
        f"SELECT list(name ORDER BY name) FROM (SELECT DISTINCT lower(cell) AS name FROM {cells} LIMIT 12)"
    )
    if 1 < len(names := list(filter(None, names))) < 11:
        text = f"Events of different types count alike: {', '.join(names)}. Name the ones to find with --target."
        yield Advice("event types", text, f"--event {shlex.quote(column)}")


def _charges(table: Table, column: str) -> Iterator[Advice]:
    """By their names, or as the few codes without a digit among ids that have several."""
    found = table.db.execute(
        rf"""SELECT item, title, events FROM (
                 SELECT *, avg(regexp_matches(item, '\d\d')::INT) OVER () AS numbered
                 FROM (SELECT item, mode(title::TEXT) AS title, count(*) AS events FROM {EVENTS} GROUP BY item))
             WHERE regexp_full_match(coalesce(title, item), $1) OR regexp_full_match(item, $1)
                OR numbered > 0.98 AND NOT regexp_matches(item, '\d')
             ORDER BY events DESC, item LIMIT {_MOST_LISTED}""",
        [_CHARGE],
    ).fetchall()
    if found:
        names = _some([f"{item} ({title})" if title else item for item, title, _ in found])
        text = f"{sum(row[2] for row in found):,} events are on codes that are hardly products: {names}."
        yield Advice("codes that are not products", text, _without(column, [row[0] for row in found]))


def _crowds(table: Table, column: str) -> Iterator[Advice]:
    """The percentile leaves out the ten largest, or a few robots in a small log would set it.

    An id that reads as a placeholder, or has a fifth of the events, need only be well above the others.
    """
    found = table.db.execute(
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
    if found:
        names = _some([f"{user} ({events:,} events)" for user, events in found])
        text = f"Some users in {column} are too large to be people, and may be guests, robots or a shared id: {names}."
        yield Advice(CROWDS, text, _without(column, [user for user, _ in found]))


def _blank_items(table: Table, column: str) -> Iterator[Advice]:
    """A best seller may be large too, so only the largest item is looked at, and only for its name."""
    sizes = f"SELECT item, count(*) AS events FROM {EVENTS} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2"
    (item, events), *second = table.db.execute(sizes).fetchall()
    if second and events >= max(10, 3 * second[0][1]) and re.fullmatch(_PLACEHOLDER, item):
        text = f"{events:,} events have {item!r:.40} in {column}, which is more likely no item than the best seller."
        yield Advice("placeholder item", text, _without(column, [item]))


def _outlying(table: Table, column: str, times: TimeReading) -> Iterator[Advice]:
    """Times further from the middle 96% of the events than twice its length, or than two days."""
    low, high = table.value(f"SELECT quantile_disc(time, [0.02, 0.98]) FROM {EVENTS}")
    reach = 2 * max(high - low, 86_400_000)
    usual = f"time BETWEEN {low - reach} AND {high + reach}"
    count, example = table.row(f"SELECT count(*), min(time) FROM {EVENTS} WHERE NOT {usual}")
    if count:
        if times.numeric:
            moments = f"SELECT moment FROM cells WHERE cells.rowid IN (SELECT place FROM {EVENTS} WHERE {usual})"
            first, last = table.row(
                f"SELECT arg_min(moment, moment::DOUBLE), arg_max(moment, moment::DOUBLE) FROM ({moments})"
            )
            condition = f"try_cast({_column(column)} AS DOUBLE) BETWEEN {first} AND {last}"
        else:
            first, last = table.row(f"SELECT min(time), max(time) + 86400000 FROM {EVENTS} WHERE {usual}")
            condition = f"{_column(column)} BETWEEN '{iso_time(first)[:10]}' AND '{iso_time(last)[:10]}'"
        text = f"{count:,} events have a time far from the rest, such as {iso_time(example)}."
        yield Advice("outlying times", text, _where(condition))


def _column(name: str) -> str:
    reserved = duckdb.execute(
        "FROM duckdb_keywords() WHERE keyword_name = ? AND keyword_category != 'unreserved'", [name.lower()]
    )
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not reserved.fetchall() else identifier(name)


def _without(column: str, ids: Sequence[str]) -> str:
    return _where(f"{_column(column)} NOT IN ({', '.join(map(literal, ids))})")


def _where(condition: str) -> str:
    return _condition("--where", condition)


def _condition(flag: str, condition: str) -> str:
    """In double quotes where a shell would act on nothing within them, as they are easier to read."""
    return f"{flag} " + (shlex.quote(condition) if re.search(r'["$`!\\]', condition) else f'"{condition}"')


def _some(names: Sequence[str]) -> str:
    return ", ".join(f"{name:.60}" for name in names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
