"""A user's table, open in DuckDB as columns of text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb

from retrieval.errors import DataError
from retrieval.tables.files import empty

_SAMPLED_ROWS = 2000
# Past this share of malformed lines, the table has more likely been misunderstood than damaged.
_MOST_MALFORMED = 0.05
# The lines that DuckDB could not read, but for those with nothing in them.
_REJECTED_LINES = r"""
    FROM (SELECT file_path, line, any_value(trim(csv_line, E'\n ')) AS text,
                 bool_or(error_type = 'UNQUOTED VALUE') AS has_bad_quote
          FROM reject_errors JOIN reject_scans USING (scan_id, file_id) GROUP BY ALL)
    WHERE regexp_matches(text, '[^\s,;|]')"""


@dataclass
class Table:
    """A user's table, open in the DuckDB database `db` as columns of text.

    A reader looks at the `sample` to choose its columns, has `load` read those, and goes on in SQL on `cells`.
    """

    name: str
    """What messages call the table."""
    db: duckdb.DuckDBPyConnection
    form: str
    """Its format, in words."""
    columns: Sequence[str]
    source: str
    """A query for its rows. The columns are `c0`, `c1` and so on, all text, and for files also `_file`."""
    header: bool = True
    """Whether the columns have names of their own. Otherwise they are `column1`, `column2` and so on."""
    originals: dict[str, str] = field(default_factory=dict)
    """By the path of each file that `source` reads, the name that the user knows it by."""
    malformed: int = 0
    """How many lines are no row."""
    first_malformed: str = ""
    """Where the first malformed line is, in words."""
    extras: Sequence[str] = ()
    """The last of `columns`: nested fields by their dotted names, and those from folders named like `event=buy`."""
    separator: str = ""
    """What parts the fields of a delimited text file. It is empty for any other table."""
    notes: list[str] = field(default_factory=list)
    """What the user should hear about how the table was understood."""
    _first_rows: dict[str, list[str]] | None = None
    _sample: dict[str, list[str]] | None = None

    @property
    def first_rows(self) -> dict[str, list[str]]:
        """The cells of the first rows, by column."""
        if self._first_rows is None:
            # DuckDB notes the lines that it cannot read in `reject_errors`. Only `load` may do so, or they would count
            # twice.
            without_rejects = self.source.replace("store_rejects=true", "ignore_errors=true")
            keys = ", ".join(f"c{number}" for number in range(len(self.columns)))
            rows = self.db.execute(f"SELECT {keys} FROM ({without_rejects}) LIMIT {_SAMPLED_ROWS}").fetchall()
            self._first_rows = {}
            for number, column in enumerate(self.columns):
                self._first_rows[column] = [(row[number] or "").strip().strip('"') for row in rows]
        return self._first_rows

    @property
    def sample(self) -> dict[str, list[str]]:
        """The cells of the first rows that are not empty, by column."""
        if self._sample is None:
            self._sample = {column: list(filter(None, cells)) for column, cells in self.first_rows.items()}
        return self._sample

    @property
    def nested(self) -> list[str]:
        """The columns that are fields of an object."""
        return [column for column in self.extras if "." in column]

    def in_search_order(self, columns: Sequence[str]) -> list[list[str]]:
        """These `columns` in three groups, in the order in which to search them: plain ones, `extras`, and objects.

        An object is a column whose fields are columns too, as `user` is beside `user.id`. A plain one is neither kind.
        """
        objects = [column for column in columns if any(extra.startswith(f"{column}.") for extra in self.extras)]
        extras = [column for column in columns if column in self.extras and column not in objects]
        plain = [column for column in columns if column not in objects and column not in extras]
        return [plain, extras, objects]

    def key(self, column: str) -> str:
        """The name in SQL of a `column`."""
        return f"c{self.columns.index(column)}"

    def set_source(self, source: str) -> None:
        """Take the rows from another query, `source`, which has the same columns."""
        self.source = source
        self._first_rows = None
        self._sample = None

    def add_column(self, name: str, expression: str) -> None:
        """Add a column with this `name`, whose text is an SQL `expression` over the others."""
        self.set_source(f"SELECT *, {expression} AS c{len(self.columns)} FROM ({self.source})")
        self.columns = [*self.columns, name]

    def load(self, columns: Collection[str], limit: int | None = None) -> int:
        """Read these `columns` into the table `cells`, in file order, with NULL for an empty cell.

        Returns how many rows there are, of which at most `limit` are read.
        """
        _ = self.first_rows  # Cache them now, since DuckDB's access to files is switched off below.
        keys = sorted({self.key(column) for column in columns})
        # The last two characters that are trimmed are the no-break space and the byte order mark.
        cells = ", ".join(f"nullif(trim({key}, E' \\t\\n\u00a0\ufeff'), '') AS {key}" for key in keys)
        self.db.execute(f"CREATE TABLE cells AS SELECT {cells} FROM ({self.source}) LIMIT {limit or 'ALL'}")
        self.db.execute("SET enable_external_access = false")  # From here on, SQL may come from the user's flags.
        count = self.value("SELECT count(*) FROM cells")
        is_delimited_text = "store_rejects" in self.source
        if is_delimited_text:
            self._count_rejects()
        # However short the table is, two malformed lines are allowed, as long as it has a row.
        if self.malformed > max(2, _MOST_MALFORMED * count) or (self.malformed and not count):
            lists = "" if self.header else " If each line lists a user's items, give each item a line of its own."
            raise DataError(
                f"{self.malformed:,} lines do not have the table's {len(self.columns)} fields, the first being "
                f"{self.first_malformed}. Put quotes around fields that hold the separator, "
                f"or remove the lines.{lists}"
            )
        if not count:
            raise empty(self.name)
        return count

    def row(self, query: str, *parameters: object) -> tuple[Any, ...]:
        """The first row of a `query`, whose question marks stand for the `parameters`."""
        return self.db.execute(query, parameters).fetchall()[0]

    def value(self, query: str, *parameters: object) -> Any:
        """The first value of the first row of a `query`, whose question marks stand for the `parameters`."""
        return self.row(query, *parameters)[0]

    def _count_rejects(self) -> None:
        """Add the lines that DuckDB could not read to `malformed`. Raises if an open quote has swallowed others."""
        rejected = self.value(f"SELECT count(*) {_REJECTED_LINES}")
        if not rejected:
            return
        copy, line, swallows_lines = self.row(
            rf"""SELECT file_path, line, has_bad_quote AND contains(text, E'\n') AS swallows_lines {_REJECTED_LINES}
                 ORDER BY swallows_lines DESC, file_path, line LIMIT 1"""
        )
        self.malformed += rejected
        self.first_malformed = f"line {line} of {self.originals[copy]}"
        if swallows_lines:
            raise open_quote(self.first_malformed)


def open_quote(line: str) -> DataError:
    """The error for a quote that runs on from a `line`, which is given in words."""
    return DataError(f"A quote opens on {line} and is not closed. Close or remove it.")
