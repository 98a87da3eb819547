"""`--where`, `--neutral` and `--dislike`: SQL conditions over a log's own columns."""

import re
from collections.abc import Sequence
from functools import reduce
from operator import and_

import duckdb

from retrieval.errors import DataError
from retrieval.tables.ids import is_value
from retrieval.tables.names import listed
from retrieval.tables.tables import Table, first_line, identifier

_EXAMPLE = """Write one SQL condition, such as "rating >= 4 AND country = 'France'"."""


def mentioned(table: Table, where: Sequence[str]) -> list[str]:
    """The columns that the conditions may refer to."""
    text = " ".join(where).replace('""', '"')
    return [name for name in table.columns if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text)]


def passing_rows(table: Table, flag: str, where: Sequence[str], ready: dict[str, str]) -> str:
    """A query for the row ids in `cells` that meet every condition.

    `ready` gives SQL for the columns whose type is settled. Any other is a number if all its values are.
    """
    typed, hint = ["rowid AS _row"], ""
    for name in mentioned(table, where):
        key = table.key(name)
        numbers, word = table.row(
            rf"""SELECT avg(is_number::INT), min(text) FILTER (NOT is_number) FROM (
                     SELECT {key} AS text,
                            try_cast({key} AS DOUBLE) NOTNULL AND NOT regexp_full_match({key}, '0\d+') AS is_number
                     FROM cells WHERE {is_value(key)}
                         AND {key} != ?)""",
            name,
        )
        # NaN is above every number in SQL, and would pass `rating >= 4`.
        number = f"nullif(try_cast({key} AS DOUBLE), 'nan'::DOUBLE)"
        typed.append(f"{ready.get(name, number if numbers == 1 else key)} AS {identifier(name)}")
        if name not in ready and word and re.search(r"\d", word):
            hint = f" Column {name} is text, as it holds {word!r:.40}."
    try:
        condition = reduce(and_, map(duckdb.SQLExpression, where))
        table.db.sql(f"SELECT {', '.join(typed)} FROM cells").filter(condition).select("_row").create(f"by_{flag}")
    except duckdb.Error as error:
        columns = f" The columns are {listed(table.columns)}." if "not found" in str(error) else hint
        raise DataError(f"Cannot apply --{flag}: {first_line(error)}.{columns} {_EXAMPLE}") from None
    return f"FROM by_{flag}"
