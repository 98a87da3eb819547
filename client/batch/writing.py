"""Recommendations as CSV or Parquet. DuckDB gathers them, on disk where they outgrow memory."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import duckdb

from retrieval.answer import Recommendations
from retrieval.errors import ArtifactError
from retrieval.tables import Place, name_of
from retrieval.tables.outputs import copy_options, writing_to
from retrieval.tables.sql import first_line, identifier, literal

# A spreadsheet runs a cell that opens with one of these signs, even after blanks, or with a tab or a carriage return.
_FORMULA = r"^([\pZ\p{Cc}\p{Cf}]*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]|[\t\r])"
_NEGATIVE_NUMBER = r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
# `as_text` puts an apostrophe, `chr(39)`, before such a cell, unless it is only a negative number.
_AS_TEXT = f"""
    CREATE MACRO as_text(cell) AS CASE
        WHEN NOT regexp_matches(cell, '{_FORMULA}') THEN cell
        WHEN regexp_full_match(cell, '{_NEGATIVE_NUMBER}') THEN cell
        ELSE chr(39) || cell
    END
"""
_FIRST_COLUMNS = {"user": "TEXT", "item": "TEXT", "rank": "INT", "score": "FLOAT", "interest": "INT"}


@dataclass
class Tally:
    """`fallbacks` counts the users who had no known history. If the store could not be read, `fault` says why."""

    fallbacks: int = 0
    fault: str | None = None


def write_parts(parts: Iterable[Recommendations], out: Place, texts: Sequence[str]) -> Tally:
    """Write the `parts` as one table to `out`, a path or an s3:// URL, in the format that its name ends in.

    `texts` names the columns that follow the first five. In CSV, a cell that a spreadsheet would run as a formula gets
    an apostrophe in front, be it an id, a text or a column's name. Parquet holds every value as it is.
    """
    tally = Tally()
    types = _FIRST_COLUMNS | dict.fromkeys(texts, "TEXT")
    with (
        writing_to(out) as draft,
        tempfile.TemporaryDirectory(prefix="polyrec-") as scratch,
        duckdb.connect(config={"temp_directory": scratch, "memory_limit": "1GB"}) as db,
    ):
        definitions = ", ".join(f"{identifier(name)} {sql_type}" for name, sql_type in types.items())
        db.execute(f"CREATE TABLE lists ({definitions})")
        db.execute("SET enable_progress_bar = false; SET pandas_analyze_sample = 0")
        columns = "*" if str(out).lower().endswith(".parquet") else _columns_without_formulas(db, types)
        try:
            for part in parts:
                tally.fallbacks += part.fallbacks
                tally.fault = tally.fault or part.fault
                if len(part):
                    db.register("part", part.columns)
                    db.execute("INSERT INTO lists BY NAME FROM part")
            db.execute(f"COPY (SELECT {columns} FROM lists) TO {literal(str(draft))} ({copy_options(out)})")
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise ArtifactError(f"Cannot write {name_of(out)}: {first_line(error)}.") from None
    return tally


def _columns_without_formulas(db: duckdb.DuckDBPyConnection, types: dict[str, str]) -> str:
    """The SQL that selects each column for CSV, with its formulas made into text. `types` has each one's SQL type."""
    db.execute(_AS_TEXT)
    columns = []
    for name, sql_type in types.items():
        [(heading,)] = db.execute("SELECT as_text($name)", {"name": name}).fetchall()
        cells = f"as_text({identifier(name)})" if sql_type == "TEXT" else identifier(name)
        columns.append(f"{cells} AS {identifier(heading)}")
    return ", ".join(columns)
