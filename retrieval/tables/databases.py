"""Copying a table or a query's rows out of PostgreSQL or SQLite, through ADBC.

ADBC is Arrow's interface to databases. A URL's `options` are what follows its `?`, and its `secrets` the password and
its like, which are kept apart so that no message shows them.
"""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from retrieval.errors import DataError, needing_extra
from retrieval.tables.layout import distinct_names
from retrieval.tables.locations import POSTGRESQL, SQLITE, Url
from retrieval.tables.sql import identifier

DATABASE_NAMES = {POSTGRESQL: "PostgreSQL", SQLITE: "SQLite"}

# The database writes each value as text. The drivers would give a UUID as bytes and money as cents, and SQLite's
# would fix a column's type by its first rows.
_AS_TEXT = {
    POSTGRESQL: "CAST({0} AS TEXT)",
    SQLITE: "coalesce(CASE typeof({0}) WHEN 'blob' THEN hex({0}) ELSE CAST({0} AS TEXT) END, '')",
}
_POSTGRESQL_SETTINGS = (
    "SET TRANSACTION READ ONLY",
    "SET LOCAL TimeZone = 'UTC'",
    "SET LOCAL DateStyle = 'ISO'",
    "SET LOCAL synchronize_seqscans = off",  # Or the rows of a large table may start from its middle.
)


def copy_rows(url: Url, target: Path) -> None:
    """Write all the rows that a database's `url` names to the Parquet file `target`, as text, or raise."""
    query = _query_of(url)
    with needing_extra("sql", "A database"):
        import adbc_driver_manager
        import pyarrow

    try:
        with _connect(url) as connection, connection.cursor() as cursor:
            if url.scheme == POSTGRESQL:
                for setting in _POSTGRESQL_SETTINGS:
                    cursor.execute(setting)
            _write_as_text(cursor, query, _AS_TEXT[url.scheme], target)
            connection.commit()  # This fails if the connection has ended, however its last rows looked.
    except (adbc_driver_manager.Error, pyarrow.ArrowException, OSError) as error:
        raise DataError(f"Cannot read {url}: {_cause(error)}.") from None


def _query_of(url: Url) -> str:
    """The SQL for the URL's `table` or `query`."""
    table = url.options.get("table")
    query = url.options.get("query")
    if table and not query:
        parts = unquote(table).split(".")
        return "SELECT * FROM " + ".".join(identifier(part.strip('"')) for part in parts)
    if query and not table:
        # SQL with spaces was not encoded, so its `%` and `+` are its own.
        is_encoded = not re.search(r"\s", query)
        return (unquote_plus(query) if is_encoded else query).rstrip("; \n")
    raise DataError(f"Say which rows of {url} to read, with either ?table=NAME or ?query=SELECT… at its end.")


def _connect(url: Url) -> Any:
    """Open the database at this `url`, as a connection of Python's database API."""
    with needing_extra("sql", "A database"):
        import adbc_driver_postgresql.dbapi
        import adbc_driver_sqlite.dbapi

    if url.scheme == POSTGRESQL:
        return adbc_driver_postgresql.dbapi.connect(_for_libpq(url))
    if not url.file.is_file():
        raise DataError(f"There is no database at {url.file}. Write sqlite:///relative.db or sqlite:////whole/path.db.")
    return adbc_driver_sqlite.dbapi.connect(f"{url.file.absolute().as_uri()}?mode=ro")


def _for_libpq(url: Url) -> str:
    """The URL with its secrets, and with limits on waiting for a server that has gone silent."""
    options = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "30"), "keepalives_idle": "60"}
    options |= {name: value for name, value in url.options.items() if name not in ("table", "query")}
    options |= {name: quote(value, safe="") for name, value in url.secrets.items()}
    user = quote(unquote(url.user), safe="")
    return str(Url(POSTGRESQL, url.address, user, options))


def _write_as_text(cursor: Any, query: str, as_text: str, target: Path) -> None:
    """Write the rows of a `query` to the Parquet file `target`. `as_text` is SQL for the text of a column `{0}`."""
    import pyarrow.parquet

    # The line ends keep a comment at the query's end from hiding the bracket.
    cursor.execute(f"SELECT * FROM (\n{query}\n) AS polyrec_rows LIMIT 0")
    names = distinct_names([column[0] for column in cursor.description])
    cursor.fetchall()

    # The columns are renamed by their places, since a query may give two of them one name.
    keys = [f"c{number}" for number in range(len(names))]
    cells = ", ".join(f"{as_text.format(key)} AS {identifier(name)}" for key, name in zip(keys, names, strict=True))
    cursor.execute(f"WITH polyrec_rows ({', '.join(keys)}) AS (\n{query}\n) SELECT {cells} FROM polyrec_rows")
    batches = cursor.fetch_record_batch()
    with pyarrow.parquet.ParquetWriter(target, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _cause(error: Exception) -> str:
    """The driver's own words, without its prefixes and its copy of the query."""
    line = str(error).strip().partition("\n")[0]
    line = re.sub(r"^[A-Z_]+: |\[(libpq|SQLite)\] |Failed to (prepare|execute) query: |ERROR: +", "", line)
    return line.rstrip(". ")[:300]
