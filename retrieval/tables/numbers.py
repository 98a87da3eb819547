"""A column of a loaded table as numbers, however they are written.

A *loaded* table has its rows in the DuckDB table `cells`, as text, where `table.key` gives a column's name. A *plain*
number has no currency and no marks between its thousands, so SQL can cast it.
"""

import json

from retrieval.errors import DataError
from retrieval.model.catalogue.written_numbers import AmbiguousNumbers, parse_number, plain_numbers
from retrieval.tables.ids import is_value
from retrieval.tables.table import Table

# This many of the cells that are no plain numbers show whether they are words, or numbers written otherwise.
_SAMPLED_TEXTS = 200


def number_expression(table: Table, column: str, *, insist: bool = True) -> str:
    """SQL for the numbers of a `column` of the `table`'s `cells`, with NULL where a cell holds none.

    The column may not show what a cell such as `1,000` means. That is an error if `insist`, and otherwise no number.
    """
    key = table.key(column)
    # NaN is above every number in SQL, and would pass `rating >= 4`.
    as_plain = f"nullif(try_cast({key} AS DOUBLE), 'nan'::DOUBLE)"
    points_may_group = table.separator == ";"  # Semicolons suggest a locale in which 1.299 may be 1299.
    texts = f"SELECT DISTINCT {key} FROM cells WHERE {is_value(key)}"
    # A cell needs parsing if SQL cannot cast it, or if its point before three last digits may part the thousands.
    is_doubtful = rf"{as_plain} ISNULL OR ({points_may_group} AND regexp_matches({key}, '\.\d{{3}}$'))"
    examples = table.db.execute(f"{texts} AND ({is_doubtful}) LIMIT {_SAMPLED_TEXTS}").fetchall()
    if not any(parse_number(text) for (text,) in examples):  # A shortcut: by this sample, no cell needs parsing.
        return as_plain

    parsed = {text: parse_number(text) for (text,) in table.db.execute(texts).fetchall()}
    numbers = {text: number for text, number in parsed.items() if number is not None}
    try:
        plain_by_text = plain_numbers(numbers, points_may_group=points_may_group)
    except AmbiguousNumbers as error:
        if insist:
            raise DataError(f"Column {column} of {table.name} holds {error}", field=column) from None
        plain_by_text = {text: number.plain for text, number in numbers.items() if number.plain is not None}
    # The parsed numbers go into a further column of `cells`. They reach DuckDB as one JSON object, by their texts.
    table.db.execute(f"ALTER TABLE cells ADD COLUMN IF NOT EXISTS {key}_number DOUBLE")
    table.db.execute(
        f"""UPDATE cells SET {key}_number = (written.value ->> '$')::DOUBLE
            FROM json_each(?) AS written WHERE written.key = {key}""",
        [json.dumps(plain_by_text)],
    )
    return f"coalesce({key}_number, {as_plain})"
