"""Ids stay text. This is what is done about the marks that exporting tools leave on them."""

from retrieval.errors import DataError
from retrieval.model import catalogue
from retrieval.query import MAX_ID_BYTES
from retrieval.tables.id_lists import ROUNDED
from retrieval.tables.tables import Table, literal

NEVER_A_VALUE = f"({', '.join(map(literal, catalogue.NEVER_A_VALUE))})"
MISSING_WORDS = f"({', '.join(map(literal, catalogue.MISSING_WORDS))})"


def is_value(text: str) -> str:
    """SQL for whether a cell holds something other than a mark of a missing value."""
    return f"{text} NOT IN {NEVER_A_VALUE} AND lower({text}) NOT IN {MISSING_WORDS}"


def id_expression(table: Table, column: str) -> str:
    """SQL for the column's ids in `cells`, with NULL where there is none.

    `NA` and `null` mean none only among ids that they could not be one of: numbers, or hashes of one length.
    """
    key = table.key(column)
    values = f"SELECT DISTINCT {key} AS id FROM cells WHERE {key} NOT IN {NEVER_A_VALUE} AND {key} != ?"
    numbers, floats, hashes, rounded, long, binary = table.row(
        rf"""SELECT bool_and(regexp_full_match(id, '-?\d+(\.0+)?')),
                    bool_or(regexp_full_match(id, '-?\d+\.0+'))
                        AND NOT bool_or(regexp_full_match(id, '-?\d+\.0*[1-9]\d*')),
                    min(length(id)) = max(length(id)) AND min(length(id)) > 7,
                    min(id) FILTER (regexp_full_match(id, '{ROUNDED}')),
                    min(id) FILTER (strlen(id) > {MAX_ID_BYTES}),
                    bool_or(contains(id, chr(0)))
             FROM ({values}) WHERE lower(id) NOT IN {MISSING_WORDS}""",
        column,
    )
    where = f"Column {column} of {table.path}"
    if rounded:
        raise DataError(f"{where} holds {rounded}, an id that was rounded as a number. Export the column as text.")
    if long:
        raise DataError(f"{where} holds an id of over {MAX_ID_BYTES} bytes, {long:.40}…. Choose another column.")
    if binary:
        raise DataError(f"{where} holds a NUL character, so the file is damaged. Export it again.")
    absent = f"{key} IN {NEVER_A_VALUE}" + (f" OR lower({key}) IN {MISSING_WORDS}" if numbers or hashes else "")
    # pandas writes whole numbers as 17850.0 once a column has a gap. Beside an id such as 1.5, 1.0 is meant.
    text = rf"regexp_replace({key}, '^(-?\d+)\.0+$', '\1')" if floats else key
    return f"CASE WHEN {absent} THEN NULL ELSE {text} END"
