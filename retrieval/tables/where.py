"""`--where`, `--neutral` and `--dislike`: SQL conditions over a log's own columns."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_

import duckdb

from retrieval.errors import DataError
from retrieval.tables.ids import is_value
from retrieval.tables.names import listed
from retrieval.tables.numbers import number_expression
from retrieval.tables.sql import first_line, identifier
from retrieval.tables.table import Table

_EXAMPLE = """Write one SQL condition, such as "rating >= 4 AND country = 'France'"."""


def mentioned(table: Table, conditions: Sequence[str]) -> list[str]:
    """The columns of a `table` that these `conditions` may refer to."""
    text = " ".join(conditions).replace('""', '"')
    return [name for name in table.columns if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text)]


def passing_rows(table: Table, flag: str, conditions: Sequence[str], settled: Mapping[str, str]) -> str:
    """A query for the row ids in the `table`'s `cells` that meet all the `conditions` of a `flag`, such as `where`.

    `settled` gives SQL for the columns whose type is known. Any other is a number if all its values are.
    """
    expressions = {}
    hint = ""
    for column in mentioned(table, conditions):
        if column in settled:
            expressions[column] = settled[column]
            continue
        expressions[column], word = _typed(table, column, conditions)
        if word and re.search(r"\d", word):
            hint = f" Column {column} is text, as it holds {word!r:.40}."
    selected = ["rowid AS _row", *(f"{sql} AS {identifier(column)}" for column, sql in expressions.items())]
    try:
        condition = reduce(and_, map(duckdb.SQLExpression, conditions))
        table.db.sql(f"SELECT {', '.join(selected)} FROM cells").filter(condition).select("_row").create(f"by_{flag}")
    except duckdb.Error as error:
        if "not found" in str(error):
            hint = f" The columns are {listed(table.columns)}."
        raise DataError(f"Cannot apply --{flag}: {first_line(error)}.{hint} {_EXAMPLE}") from None
    return f"FROM by_{flag}"


def _typed(table: Table, column: str, conditions: Sequence[str]) -> tuple[str, str | None]:
    """SQL for a column as numbers, or else as text, together with a cell that is no number."""
    key = table.key(column)
    number = f"nullif(try_cast({key} AS DOUBLE), 'nan'::DOUBLE)"
    is_used_as_text = _is_used_as_text(column, conditions)
    if not is_used_as_text:
        number = number_expression(table, column)
    values, word = table.row(
        rf"""SELECT count(*), min({key}) FILTER ({number} ISNULL OR regexp_full_match({key}, '0\d+'))
             FROM cells WHERE {is_value(key)} AND {key} != ?""",
        column,  # A repeated header is no value.
    )
    if word is not None or (is_used_as_text and not values):
        return key, word
    return number, None


def _is_used_as_text(column: str, conditions: Sequence[str]) -> bool:
    """A condition such as `replace(price, ',', '.')` or `price LIKE '$%'` reads the cells in its own way."""
    name = rf'"?{re.escape(column)}"?'
    as_argument = rf"(?:replace|trim|lower|upper|substr\w*|split\w*|regexp_\w+|contains|starts_with)\(\s*{name}"
    beside_text = rf"{name}\s*(?:::\s*(?:TEXT|VARCHAR)|(?:NOT\s+)?I?LIKE\b|(?:[!<>]?=|<>|(?:NOT\s+)?IN\s*\()\s*')"
    return bool(re.search(f"{as_argument}|{beside_text}", " ".join(conditions), re.IGNORECASE))
