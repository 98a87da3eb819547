"""Warnings about rows that count as likings and are none, each with the flag that deals with them.

They are low ratings, videos that were hardly watched, items that were only shown, returns, and mere views.

A *liking* is an event that the model takes as a sign of interest, which is any whose type is not negative. The SQL
reads `cells`, the log's rows as text, in which `table.key` names a column. `EVENTS` has those that are events, each
with its `place` in `cells`.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from retrieval.model.catalogue import REJECTIONS
from retrieval.support.console import split_list
from retrieval.tables.columns import Columns
from retrieval.tables.ids import is_value
from retrieval.tables.names import EVENT, QUANTITY, plain
from retrieval.tables.numbers import number_expression
from retrieval.tables.rows import EVENTS
from retrieval.tables.sql import literal, literals
from retrieval.tables.table import Table
from retrieval.tables.type_columns import holds_actions, likeliest_type_columns
from retrieval.tables.where import mentioned
from training.data.conditions import column_in_sql, condition_flag
from training.data.source import Advice, Source

# Each of these matches a column's plain name, which is in lower case and has only letters and digits.
_RATING = re.compile(r"\w*(rating|stars?)(value)?|overall|(review|user)?score|bewertung")
_LABEL = re.compile(
    r"(is|has|was)?(label|click(ed)?|liked?|purchased?|bought|converted|target|thumbs?(up)?|recommended|y)"
)
_SHARE = re.compile(
    r"(watch|play|view|read|listen|completion)\w*(ratio|rate|share|percent(age)?|pct|fraction)|completion|progress"
    r"|(percent(age)?|pct|share|fraction)(watched|played|viewed|read|listened|completed?)"
)
# What a column with one of these names means depends on each event's type.
_VALUE = re.compile(r"(event|action|interaction|feedback|behaviou?r)?(value|val)|feedback|preference")

# Each of these matches an event's type.
_RATES = re.compile(r"rat(e|ing)|review|star|score")
_CONSUMES = re.compile(r"watch|play|view|read|listen|progress|stream|scroll|complet")
_VOTES = re.compile(r"like|thumb|vote|recommend")
_PAYS = re.compile(r"purchas|buy|order|cart|basket|checkout|transaction|pay")

# How a column of labels may write no and yes.
_NO = ("0", "0.0", "-1", "-1.0", "false", "f", "no", "n", "down")
_YES = ("1", "1.0", "true", "t", "yes", "y", "up")
# A column's scale is the first of these that its highest value does not pass.
_RATING_SCALES = (1, 5, 10, 20, 100)
# A rating is low under four fifths of its scale: below 4 of 5, or 8 of 10. A share is low under a tenth.
_LOW_RATING = 0.8
_LOW_SHARE = 0.1
# No more event types than this are looked at, or named in a warning.
_MOST_TYPES = 10


class _Values(NamedTuple):
    """The numbers that the events of one type have in a column."""

    type: str | None
    """The event type as the log writes it, or None in a log without types."""
    lowest: float
    highest: float
    distinct: int
    are_stars: bool
    """Whether all are whole or half numbers."""


def suspect_columns(table: Table, columns: Columns) -> list[str]:
    """Return the columns of a `table`, beside its chosen `columns`, that must be loaded for `false_likings`."""
    return [*quantity_columns(table, columns), *_verdict_columns(table, columns), *_unread_types(table, columns)]


def quantity_columns(table: Table, columns: Columns) -> list[str]:
    """Return the columns of a `table`, beside its chosen `columns`, that may hold quantities. Units precede money."""
    names = [name for name in _free(table, columns) if QUANTITY.fullmatch(plain(name))]
    return sorted(names, key=lambda name: "amount" in plain(name))


def false_likings(table: Table, columns: Columns, source: Source) -> Iterator[Advice]:
    """Yield warnings about the rows that count as likings, and probably should not.

    Args:
        table: The log, whose rows have been judged.
        columns: The columns that were chosen.
        source: The flags. What they have dealt with gets no warning.
    """
    negatives = literals(name.lower() for name in [*REJECTIONS, *split_list(source.negative)])
    # SQL for the rows of `cells` that count as likings so far.
    liked = f"(FROM cells WHERE rowid IN (SELECT place FROM {EVENTS} WHERE (type IN ({negatives})) IS NOT TRUE))"
    unread_types = _unread_types(table, columns)
    if columns.quantity is None:
        for column in quantity_columns(table, columns):
            yield from _returns(table, column, liked)
    in_conditions = mentioned(table, source.conditions())
    for column in _verdict_columns(table, columns):
        if column in in_conditions:  # A flag deals with it already.
            continue
        if _is_label(table, column):
            yield from _noes(table, column, liked)
        elif _VALUE.fullmatch(_own_name(column)):
            type_column = columns.event or next(iter(unread_types), None)
            yield from _low_values(table, column, type_column, liked)
        else:
            yield from _low_values(table, column, None, liked)
    for column in unread_types:
        yield from _mixed_types(table, column, liked)


def _free(table: Table, columns: Columns) -> list[str]:
    """Return the columns of a `table` that have not been chosen for any role."""
    taken = (columns.user, columns.item, *columns.time, columns.event, columns.quantity)
    return [name for name in table.columns if name not in taken]


def _own_name(column: str) -> str:
    """The plain name of a column, without that of the object that it is a field of."""
    return plain(column.rpartition(".")[2])


def _verdict_columns(table: Table, columns: Columns) -> list[str]:
    """Return the unused columns that may say how much a user liked an item."""
    return [
        name
        for name in _free(table, columns)
        if _is_rating(table, name)
        or _is_label(table, name)
        or _SHARE.fullmatch(_own_name(name))
        or _VALUE.fullmatch(_own_name(name))
    ]


def _unread_types(table: Table, columns: Columns) -> list[str]:
    """Return the unused columns that hold event types. There are none once --event has named one."""
    if columns.event is not None:
        return []
    free = _free(table, columns)
    # A column named `type` may describe the item, unless its values or an `event` beside it say otherwise.
    has_event = bool(EVENT.matches(free))
    return [name for name in likeliest_type_columns(table, free) if has_event or holds_actions(table, name)]


def _is_rating(table: Table, column: str) -> bool:
    """Whether a column is named as ratings are, or in a table without names, is the third and holds stars."""
    if table.header:
        return bool(_RATING.fullmatch(_own_name(column))) and not re.search("av(era)?g|mean", plain(column))
    are_stars = all(re.fullmatch(r"[0-5](\.[05])?", cell) for cell in table.sample[column])
    return table.columns.index(column) == 2 and are_stars


def _is_label(table: Table, column: str) -> bool:
    """Whether a column is named as labels or ratings are, and its sampled cells all say yes or no."""
    values = {cell.lower() for cell in table.sample[column]}
    is_named = _LABEL.fullmatch(_own_name(column)) or _is_rating(table, column)
    return bool(is_named) and values <= {*_NO, *_YES}


def _low_values(table: Table, column: str, type_column: str | None, liked: str) -> Iterator[Advice]:
    """Suggest --neutral for low values, since such rows still say what a user picks. `liked` is SQL for the rows."""
    number = number_expression(table, column, insist=False)
    type_key = "NULL" if type_column is None else table.key(type_column)
    rows = f"(SELECT {type_key} AS type, {number} AS number FROM {liked})"
    by_type = table.db.execute(
        f"""SELECT type, min(number), max(number), count(DISTINCT number), bool_and(2 * number % 1 = 0)
            FROM {rows} WHERE number NOTNULL GROUP BY type ORDER BY type LIMIT {_MOST_TYPES}"""
    ).fetchall()

    count = 0
    phrases = []
    conditions = []
    for values in map(_Values._make, by_type):
        limit = _lowest_liking(table, column, values)
        if limit is None or values.lowest >= limit:
            continue
        count += table.value(
            f"SELECT count(*) FROM {rows} WHERE type IS NOT DISTINCT FROM ? AND number < {limit}", values.type
        )
        phrase = f"below {limit:g}"
        condition = f"{_as_number(table, column, number)} < {limit:g}"
        if type_column is not None and values.type is not None:
            phrase += f" with the type {values.type:.40}"
            condition = f"{column_in_sql(type_column)} = {literal(values.type)} AND {condition}"
        phrases.append(phrase)
        conditions.append(condition)
    if count:
        text = f"{count:,} events have a {column} {' or '.join(phrases)}, and count as likings."
        yield Advice("low ratings", text, condition_flag("--neutral", " OR ".join(conditions)))


def _lowest_liking(table: Table, column: str, values: _Values) -> float | None:
    """The least of these `values` that shows a liking, or None if they say nothing of that, as prices do."""
    type_name = (values.type or "").lower()
    is_rating = _is_rating(table, column) or _RATES.search(type_name)
    if not is_rating and _PAYS.search(type_name):
        return None
    # Values from -1 to 1 are votes, of which only 1 is a liking.
    if not is_rating and values.are_stars and values.lowest >= -1 and values.highest == 1:
        return 1 if _VOTES.search(type_name) or values.type is None else None
    is_fraction = values.lowest >= 0 and values.highest <= 1
    if _SHARE.fullmatch(_own_name(column)) or (not is_rating and is_fraction):
        # A share passes 1 where a video is played again, so only far larger numbers are percentages.
        is_percentage = values.highest > 10 and not re.search("ratio|fraction", plain(column))
        return _LOW_SHARE * 100 if is_percentage else _LOW_SHARE
    could_be_stars = values.are_stars and values.distinct > 2 and values.highest in (5, 10)
    if is_rating or could_be_stars:
        return next((_LOW_RATING * scale for scale in _RATING_SCALES if values.highest <= scale), None)
    # A type such as `watch`, whose highest value is from 50 to 100, is taken to hold percentages.
    is_percent_consumed = _CONSUMES.search(type_name) and 50 <= values.highest <= 100
    return _LOW_SHARE * 100 if is_percent_consumed else None


def _as_number(table: Table, column: str, number: str) -> str:
    """Return the SQL by which a suggested condition reads a column as numbers. One with any text in it needs a cast."""
    key = table.key(column)
    has_words = table.value(f"SELECT count({key}) > count({number}) FROM cells WHERE {is_value(key)}")
    name = column_in_sql(column)
    return f"try_cast(replace({name}::TEXT, ',', '.') AS DOUBLE)" if has_words else name


def _noes(table: Table, column: str, liked: str) -> Iterator[Advice]:
    """Suggest --dislike for a thumb down, and --where for an item that was only passed over, which is no rejection."""
    key = table.key(column)
    count, noes = table.row(
        f"SELECT count(*), list(DISTINCT {key} ORDER BY {key}) FROM {liked} WHERE lower({key}) IN ({literals(_NO)})"
    )
    if not 0 < count < table.value(f"SELECT count(*) FROM {liked}"):
        return
    is_no = f"{column_in_sql(column)} IN ({_listing(noes)})"
    text = f"{count:,} events have {column} = {noes[0]}, and count as likings."
    if re.search("like|thumb|recommend|rating", plain(column)):
        yield Advice("labels", text, condition_flag("--dislike", is_no))
    else:
        yield Advice("labels", text, condition_flag("--where", f"({is_no}) IS NOT TRUE"))


def _listing(values: Sequence[str]) -> str:
    """Return the `values` as a list in SQL, with quotes around those that are not numbers."""
    return ", ".join(value if re.search(r"\d", value) else literal(value) for value in values)


def _returns(table: Table, column: str, liked: str) -> Iterator[Advice]:
    """Warn of negative quantities in a `column`, which are probably returns. `liked` is SQL for the rows."""
    key = table.key(column)
    number = number_expression(table, column, insist=False)
    count, are_numbers = table.row(
        f"""SELECT count(*) FILTER ({number} < 0 OR regexp_matches({key}, '^[-−][0.,]*[1-9]')),
                   count({key}) = count({number})
            FROM {liked} WHERE {is_value(key)}"""
    )
    if not count:
        return
    text = f"{count:,} events have a negative {column}, as returns and cancellations do, and count as likings."
    if are_numbers:
        flag = f"--quantity {shlex.quote(column)}"
    else:
        flag = condition_flag("--where", f"({column_in_sql(column)}::TEXT NOT LIKE '-%') IS NOT FALSE")
    yield Advice("negative quantities", text, flag)


def _mixed_types(table: Table, column: str, liked: str) -> Iterator[Advice]:
    """Warn of a `column` of event types that no flag has named. `liked` is SQL for the rows."""
    key = table.key(column)
    distinct = f"SELECT DISTINCT lower({key}) FROM {liked} WHERE {key} NOTNULL LIMIT {_MOST_TYPES + 1}"
    names = sorted(name for (name,) in table.db.execute(distinct).fetchall())
    if 1 < len(names) <= _MOST_TYPES:
        text = f"Events of different types count alike: {', '.join(names)}. Name the ones to find with --target."
        yield Advice("event types", text, f"--event {shlex.quote(column)}")
