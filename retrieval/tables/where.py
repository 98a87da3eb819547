"""`--where`, `--neutral` and `--dislike`: SQL conditions over a log's own columns.

The log's rows are in the DuckDB table `cells`, as text, where `table.key` gives a column's name. A condition gets them
under the user's own names, and as numbers where they are numbers.
"""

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
    return [column for column in table.columns if re.search(_as_word(column), text, re.IGNORECASE)]


def passing_rows(table: Table, flag: str, conditions: Sequence[str], known_types: Mapping[str, str]) -> str:
    """A query for the row ids in the `table`'s `cells` that meet all the `conditions` of a `flag`, such as `where`.

    `known_types` gives SQL for the columns whose type is known. Any other is a number if all its values are.
    """
    expressions = {}
    hint = ""
    for column in mentioned(table, conditions):
        if column in known_types:
            expressions[column] = known_types[column]
            continue
        expressions[column], text_cell = _typed(table, column, conditions)
        if text_cell and re.search(r"\d", text_cell):  # The user may have expected a number.
            hint = f" Column {column} is text, as it holds {text_cell!r:.40}."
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
    """Decide whether the `conditions` get a column as numbers or as text.

    Returns:
        SQL for the column. Then, if a cell that is no number has made it text, that cell.
    """
    as_text = table.key(column)
    is_used_as_text = _is_used_as_text(column, conditions)
    if is_used_as_text:  # The condition tidies the cells itself, so `$5` must stay as it is written.
        as_number = f"nullif(try_cast({as_text} AS DOUBLE), 'nan'::DOUBLE)"
    else:
        as_number = number_expression(table, column)
    is_code = rf"regexp_full_match({as_text}, '0\d+')"  # Such as 007, whose zeros a number would lose.
    value_count, text_cell = table.row(
        f"""SELECT count(*), min({as_text}) FILTER ({as_number} ISNULL OR {is_code})
            FROM cells WHERE {is_value(as_text)} AND {as_text} != ?""",
        column,  # A repeated header is no value.
    )
    if text_cell is not None:
        return as_text, text_cell
    if is_used_as_text and not value_count:
        return as_text, None
    return as_number, None


def _as_word(column: str) -> str:
    """A pattern for a column's name that does not match within another name, as `price` would in `list_price`."""
    return rf"(?<!\w){re.escape(column)}(?!\w)"


def _is_used_as_text(column: str, conditions: Sequence[str]) -> bool:
    """A condition such as `replace(price, ',', '.')` or `price LIKE '$%'` reads the cells in its own way."""
    name = f'"?{_as_word(column)}"?'
    as_argument = rf"(?:replace|trim|lower|upper|substr\w*|split\w*|regexp_\w+|contains|starts_with)\(\s*{name}"
    beside_text = rf"{name}\s*(?:::\s*(?:TEXT|VARCHAR)|(?:NOT\s+)?I?LIKE\b|(?:[!<>]?=|<>|(?:NOT\s+)?IN\s*\()\s*')"
    return bool(re.search(f"{as_argument}|{beside_text}", " ".join(conditions), re.IGNORECASE))
