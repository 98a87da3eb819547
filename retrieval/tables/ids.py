"""Reading a column of ids as text, and dealing with what exporting tools do to ids, such as writing 53 as 53.0.

A *loaded* table has its rows in the DuckDB table `cells`, as text, where `table.key` gives a column's name.
"""

from retrieval.errors import DataError
from retrieval.model import catalogue
from retrieval.support.plain import MAX_ID_BYTES
from retrieval.tables.sql import literals
from retrieval.tables.table import Table

ROUNDED = r"\d([.,]\d+)?[eE]\+\d+|(\d{17,}|9\d{15})\.0"
"""A pattern for an id that has been through a float, and lost digits: `1.2E+17`, or 16 or more digits and `.0`.

A float holds every whole number up to about 9e15, so of the numbers with 16 digits only those that begin with 9 match.
"""
# Two lists in SQL: texts such as `#N/A`, which always mark a gap, and words such as `null`, which may also be ids.
NEVER_A_VALUE = f"({literals(catalogue.NEVER_A_VALUE)})"
MISSING_WORDS = f"({literals(catalogue.MISSING_WORDS)})"


def is_value(text: str) -> str:
    """SQL for whether the expression `text` holds something other than a mark of a missing value."""
    return f"{text} NOT IN {NEVER_A_VALUE} AND lower({text}) NOT IN {MISSING_WORDS}"


def id_expression(table: Table, column: str) -> str:
    """SQL for the ids of a `column` of a loaded `table`, with NULL where there is none.

    `NA` and `null` mean none only among ids that they could not be one of: numbers, or hashes of one length.
    """
    key = table.key(column)
    # The ids are floats if some end in `.0` and none has a fraction, and hashes if all have one length of 8 or more.
    # `rounded` and `too_long` are each an example, or None.
    are_numbers, are_floats, are_hashes, rounded, too_long, has_nul = table.row(
        rf"""SELECT bool_and(regexp_full_match(id, '-?\d+(\.0+)?')),
                    bool_or(regexp_full_match(id, '-?\d+\.0+'))
                        AND NOT bool_or(regexp_full_match(id, '-?\d+\.0*[1-9]\d*')),
                    min(length(id)) = max(length(id)) AND min(length(id)) > 7,
                    min(id) FILTER (regexp_full_match(id, '{ROUNDED}')),
                    min(id) FILTER (strlen(id) > {MAX_ID_BYTES}),
                    bool_or(contains(id, chr(0)))
             FROM (SELECT DISTINCT {key} AS id FROM cells WHERE {key} != ?) WHERE {is_value("id")}""",
        column,  # A repeated header is no id.
    )
    where = f"Column {column} of {table.name}"
    if rounded:
        raise DataError(f"{where} holds {rounded}, an id that was rounded as a number. Export the column as text.")
    if too_long:
        raise DataError(f"{where} holds an id of over {MAX_ID_BYTES} bytes, {too_long:.40}…. Choose another column.")
    if has_nul:
        raise DataError(f"{where} holds a NUL character, so the file is damaged. Export it again.")
    is_id = is_value(key) if are_numbers or are_hashes else f"{key} NOT IN {NEVER_A_VALUE}"
    # pandas writes whole numbers as 17850.0 once a column has a gap. Beside an id such as 1.5, 1.0 stays 1.0.
    text = rf"regexp_replace({key}, '^(-?\d+)\.0+$', '\1')" if are_floats else key
    return f"CASE WHEN {is_id} THEN {text} END"
