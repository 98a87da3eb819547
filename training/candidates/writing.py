"""The table as Parquet. DuckDB gathers its parts, on disk where they outgrow memory."""

import tempfile
from collections.abc import Iterable
from typing import NamedTuple

import duckdb

from retrieval.answer import Recommendations
from retrieval.errors import ArtifactError, DataError
from retrieval.tables import Place, name_of
from retrieval.tables.outputs import copy_options, writing_to
from retrieval.tables.sql import first_line, identifier, literal

_FIRST_COLUMNS = "moment TIMESTAMP, user TEXT, item TEXT, rank INT, score FLOAT, interest INT, label TINYINT"


class Written(NamedTuple):
    """How many candidates were written."""

    rows: int
    chosen: int
    """How many have the label 1."""


def write_candidates(parts: Iterable[Recommendations], out: Place) -> Written:
    """Write the `parts` as one table to `out`, which is a path or an s3:// URL that ends in .parquet.

    A signal that only some parts have, such as the lift of new items, is 0 in the others.
    """
    if not str(out).lower().endswith(".parquet"):
        raise DataError(f"Candidates are written as Parquet, and {name_of(out)} does not end in .parquet.")
    with (
        writing_to(out) as draft,
        tempfile.TemporaryDirectory(prefix="polyrec-") as scratch,
        duckdb.connect(config={"temp_directory": scratch, "memory_limit": "1GB"}) as db,
    ):
        db.execute("SET enable_progress_bar = false; SET pandas_analyze_sample = 0")
        db.execute(f"CREATE TABLE lists ({_FIRST_COLUMNS})")
        try:
            for part in filter(len, parts):
                for name in part.columns:
                    db.execute(f"ALTER TABLE lists ADD COLUMN IF NOT EXISTS {identifier(name)} FLOAT DEFAULT 0")
                db.register("part", part.columns).execute("INSERT INTO lists BY NAME FROM part")
            db.execute(f"COPY lists TO {literal(str(draft))} ({copy_options(out)})")
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise ArtifactError(f"Cannot write {name_of(out)}: {first_line(error)}.") from None
        [(rows, chosen)] = db.execute("SELECT count(*), coalesce(sum(label), 0) FROM lists").fetchall()
        if not rows:
            raise DataError("No user was active before those moments. Give a longer --active.")
    return Written(rows, chosen)
