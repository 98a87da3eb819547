"""Any table that a user brings, as columns of text in DuckDB."""

import glob
import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import duckdb

from retrieval.errors import DataError
from retrieval.tables import Rows, is_frame, name_of
from retrieval.tables.archives import SHEET, unpacked
from retrieval.tables.files import empty, open_text, starts_with
from retrieval.tables.frames import readable
from retrieval.tables.layout import QUOTED, SEPARATORS, Layout, distinct_names, find_layout
from retrieval.tables.names import listed, plain

_PEEK = 300
_MOST_NESTED = 200
_LONGEST_LINE = 16_000_000
# Past this share of malformed lines, the table has more likely been misunderstood than damaged.
_MOST_MALFORMED = 0.05
_AS_TEXT = {
    # Past 2^24 a float32 has lost digits, and is written as a spreadsheet writes such a number.
    "float": "CASE WHEN abs({0}) >= 16777216 THEN printf('%.9e', {0}) ELSE {0}::VARCHAR END",
    # Hive and TensorFlow keep text as bytes. Other bytes, such as a hash, stay escaped.
    "blob": "coalesce(CASE WHEN NOT contains({0}::VARCHAR, '\\x00') THEN try(decode({0})) END, {0}::VARCHAR)",
}


@dataclass
class Table:
    """`source` is a query whose columns are `c0`, `c1` and so on, all text, and for files `_file`."""

    path: Path | str
    db: duckdb.DuckDBPyConnection
    form: str
    columns: Sequence[str]
    source: str
    header: bool = True
    originals: dict[str, Path] = field(default_factory=dict)
    """The user's file behind each copy that `source` reads."""
    malformed: int = 0
    first_malformed: str = ""
    """Where the first malformed line is, in words."""
    extras: Sequence[str] = ()
    """The last of `columns`: nested fields by their dotted names, and partitions."""
    separator: str = ""
    """Between the fields of a text file."""

    @cached_property
    def first_rows(self) -> dict[str, list[str]]:
        """By column. Ask before `load`, which shuts the files."""
        quiet = self.source.replace("store_rejects=true", "ignore_errors=true")
        rows = self.db.execute(f"FROM ({quiet}) LIMIT 2000").fetchall()
        cells = [[(row[n] or "").strip().strip('"') for row in rows] for n in range(len(self.columns))]
        return dict(zip(self.columns, cells, strict=True))

    @cached_property
    def sample(self) -> dict[str, list[str]]:
        """The same without the empty cells."""
        return {name: list(filter(None, values)) for name, values in self.first_rows.items()}

    @property
    def nested(self) -> list[str]:
        return [name for name in self.extras if "." in name]

    def by_standing(self, names: Sequence[str]) -> list[list[str]]:
        """In the order in which to look among them: plain columns, then extras, then objects that have fields."""
        objects = [name for name in names if any(extra.startswith(f"{name}.") for extra in self.extras)]
        extras = [name for name in names if name in self.extras and name not in objects]
        return [[name for name in names if name not in (*objects, *extras)], extras, objects]

    def key(self, column: str) -> str:
        return f"c{self.columns.index(column)}"

    def load(self, columns: Collection[str], limit: int | None = None) -> int:
        """Read these columns into the table `cells`, in file order, with NULL for an empty cell."""
        keys = sorted({self.key(column) for column in columns})
        cells = ", ".join(f"nullif(trim({key}, E' \\t\\n\u00a0\ufeff'), '') AS {key}" for key in keys)
        self.db.execute(f"CREATE TABLE cells AS SELECT {cells} FROM ({self.source})" + f" LIMIT {limit}" * bool(limit))
        self.db.execute("SET enable_external_access = false")
        count = self.value("SELECT count(*) FROM cells")
        if "store_rejects" in self.source:
            self._count_rejects()
        if self.malformed > max(2, _MOST_MALFORMED * count) or (self.malformed and not count):
            raise DataError(
                f"{self.malformed:,} lines do not have the table's {len(self.columns)} fields, the first being "
                f"{self.first_malformed}. Put quotes around fields that hold the separator, or remove the lines."
            )
        if not count:
            raise empty(self.path)
        return count

    def row(self, query: str, *parameters: object) -> tuple[Any, ...]:
        return self.db.execute(query, parameters).fetchall()[0]

    def value(self, query: str, *parameters: object) -> Any:
        return self.row(query, *parameters)[0]

    def _count_rejects(self) -> None:
        lines = """(
            SELECT file_path, line, any_value(trim(csv_line, E'\\n ')) AS text,
                   bool_or(error_type = 'UNQUOTED VALUE') AS quoted
            FROM reject_errors JOIN reject_scans USING (scan_id, file_id) GROUP BY ALL
        ) WHERE regexp_matches(text, '[^\\s,;|]')"""
        self.malformed += self.value(f"SELECT count(*) FROM {lines}")
        swallows = "quoted AND contains(text, E'\\n')"
        first = f"SELECT file_path, line, {swallows} AS open FROM {lines} ORDER BY open DESC, 1, 2 LIMIT 1"
        for copy, line, is_open in self.db.execute(first).fetchall():
            self.first_malformed = f"line {line} of {self.originals[copy]}"
            if is_open:
                raise DataError(f"A quote opens on {self.first_malformed} and is not closed. Close or remove it.")


@contextmanager
def open_table(rows: Rows, encoding: str = "utf-8", expected: Collection[str] = ()) -> Iterator[Table]:
    """Open a frame, a file, a folder or a glob. `expected` holds column names that the user has given."""
    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:
        settings: dict[str, Any] = {"temp_directory": f"{scratch}/spill", "autoinstall_known_extensions": False}
        with duckdb.connect(config=settings) as db:
            db.execute("SET TimeZone = 'UTC'")
            db.execute(f"SET pandas_analyze_sample = {2**62}")  # From a sample of whole numbers, 2.5 would become 2.
            with suppress(duckdb.InvalidInputException):  # A notebook without ipywidgets has no bar, and refuses this.
                db.execute("SET enable_progress_bar = false")
            try:
                if is_frame(rows):
                    yield _frame(db, rows)
                else:
                    yield _files(as_path(rows), db, Path(scratch), encoding, expected)
            except (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException) as error:
                cause = re.sub(f' in file "{re.escape(scratch)}[^"]*"', "", first_line(error)).rstrip(". ")
                raise DataError(f"Cannot read {name_of(rows)}: {cause}. Export it again.") from None


def as_path(rows: object) -> Path:
    if not isinstance(rows, str | os.PathLike):
        raise DataError(f"A {type(rows).__name__} is no table. Give a path, or a pandas, Polars or Arrow frame.")
    return Path(rows)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition("Error: ")[2].rstrip(".!")[:300]


def _paths(files: Collection[Any]) -> str:
    return "[" + ", ".join(literal(glob.escape(str(file))) for file in files) + "]"


def _files(path: Path, db: duckdb.DuckDBPyConnection, scratch: Path, encoding: str, expected: Collection[str]) -> Table:
    files = unpacked(path, scratch)
    if any(starts_with(file, b"PAR1") for file in files):
        originals = {str(file.absolute()): name for file, name in files.items()}
        reader = f"read_parquet({_paths(originals)}, union_by_name=true, hive_partitioning=false, filename='_file')"
        table = _typed(Table(path, db, "Parquet", (), reader, originals=originals))
    else:
        table = _text(path, db, _copies(files, encoding, scratch), expected)
        table.form = "a workbook" if any(file.suffix == SHEET for file in files) else table.form
    # A folder such as `event=buy` is a column, unless the files have their own of that name.
    folders = (part.partition("=")[0] for name in files.values() for part in _partitions(name))
    for key in dict.fromkeys(key for key in folders if plain(key) not in map(plain, table.columns)):
        value = f"url_decode(regexp_extract(_file, {literal(f'.*/{re.escape(key)}=([^/]*)/')}, 1))"
        cell = f"nullif({value}, '__HIVE_DEFAULT_PARTITION__') AS c{len(table.columns)}"
        table.source = f"SELECT * EXCLUDE _file, {cell}, _file FROM ({table.source})"
        table.columns, table.extras = [*table.columns, key], [*table.extras, key]
    return table


def _partitions(file: Path) -> list[str]:
    return [part for part in file.parent.parts if re.fullmatch(r"\w+=.*", part)]


def _frame(db: duckdb.DuckDBPyConnection, frame: Any) -> Table:
    try:
        db.register("frame", readable(frame))
    except duckdb.Error as error:
        raise DataError(f"Cannot read the frame: {first_line(error)}.") from None
    table = _typed(Table(name_of(frame), db, "a frame", (), "frame"))
    table.header = list(table.columns) != list(map(str, range(len(table.columns))))
    return table


def _typed(table: Table) -> Table:
    """Turn a source with names and types into one of text."""
    given = table.db.sql(f"FROM {table.source}")
    fields: list[tuple[str, str, Any]] = [
        (name, identifier(name), kind) for name, kind in zip(given.columns, given.types, strict=True)
    ]
    fields = [own for own in fields if own[0] != "_file"]
    count = len(fields)
    for name, cell, kind in fields:  # This reaches the fields that it adds, too.
        if kind.id == "struct" and len(fields) < count + _MOST_NESTED:
            fields += [(f"{name}.{key}", f"({cell}).{identifier(key)}", own) for key, own in kind.children]
    cells = [_AS_TEXT.get(kind.id, "{0}::VARCHAR").format(cell) for _, cell, kind in fields]
    listing = ", ".join(f"{cell} AS c{n}" for n, cell in enumerate(cells)) + ", _file" * bool(table.originals)
    table.source, table.columns = f"SELECT {listing} FROM {table.source}", distinct_names([own[0] for own in fields])
    table.extras = table.columns[count:]
    return table


def _copies(files: dict[Path, Path], encoding: str, scratch: Path) -> dict[str, Path]:
    """Plain UTF-8 copies with one kind of line end, which is all that DuckDB reads strictly."""
    originals = {}
    for number, (file, name) in enumerate(files.items()):
        copy = scratch.joinpath("copies", *_partitions(name), f"{number:08}")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with (
            open_text(file, "utf-8" if file.suffix == SHEET else encoding, name) as text,
            copy.open("w", encoding="utf-8", newline="\n") as out,
        ):
            shutil.copyfileobj(text, out)
        originals[str(copy)] = name
    return originals


def _head(copy: str) -> list[str]:
    with Path(copy).open(encoding="utf-8", newline="\n") as text:
        return list(islice(iter(lambda: text.readline(_LONGEST_LINE), ""), _PEEK))


def _text(path: Path, db: duckdb.DuckDBPyConnection, originals: dict[str, Path], expected: Collection[str]) -> Table:
    largest = max(originals, key=lambda copy: Path(copy).stat().st_size)
    head = _head(largest)
    if any("\0" in line for line in head):
        raise DataError(
            f"{originals[largest]} has NUL bytes, so it is not UTF-8 text. If it is UTF-16, add --encoding utf-16."
        )
    start = "".join(head).lstrip()
    if start.lower().startswith(("<?xml", "<!doctype", "<html", "<table")):
        raise DataError(f"{originals[largest]} is HTML or XML. Open it in a spreadsheet, and save it as CSV.")
    if start.startswith("[") and start[1:].lstrip().startswith("{"):
        return _json(path, db, originals, "array")
    if start.startswith("{") or sum(line.startswith('{"') for line in head) > len(head) / 2:
        return _json(path, db, originals, "unstructured" if start.startswith("{\n") else "newline_delimited")
    layout = find_layout(head, expected)
    if layout is None:
        raise empty(path)
    form = f"fields separated by {SEPARATORS[layout.separator]}" + ("" if layout.header else ", no header")
    table = Table(path, db, form, layout.columns, "", layout.header, originals, separator=layout.separator)
    layouts = {}
    for copy, file in originals.items():
        own = find_layout(_head(copy), expected) if layout.header or copy == largest else layout
        if own is None:
            continue
        if sorted(map(plain, own.columns)) != sorted(map(plain, layout.columns)):
            raise DataError(
                f"{file} has the columns {listed(own.columns)}, but {originals[largest]} has "
                f"{listed(layout.columns)}. Name one, such as {originals[largest]}, or files of one kind with a glob."
            )
        layouts[copy] = own
        if _drop_cut_line(Path(copy), own.separator):
            table.malformed, table.first_malformed = table.malformed + 1, f"the last line of {file}"
    groups = groupby(layouts, key=layouts.__getitem__)
    table.source = " UNION ALL ".join(_delimited(list(copies), own, layout) for own, copies in groups)
    return table


def _delimited(copies: list[str], own: Layout, layout: Layout) -> str:
    names, quoted = list(map(plain, own.columns)), own.separator in QUOTED
    places = range(len(names)) if own.columns == layout.columns else [names.index(plain(c)) for c in layout.columns]
    unquoted = """CASE WHEN f{0} LIKE '"%"' THEN replace(f{0}[2:-2], '""', '"') ELSE f{0} END"""
    cells = ", ".join(f"{('f{0}' if quoted else unquoted).format(place)} AS c{n}" for n, place in enumerate(places))
    fields = ", ".join(f"f{n}: 'VARCHAR'" for n in range(len(names)))
    quote = literal('"' if quoted else "")
    return f"""SELECT {cells}, _file FROM read_csv(
        {_paths(copies)}, auto_detect=false, header=false, skip={own.skip}, delim={literal(own.separator)},
        quote={quote}, escape={quote}, new_line='\\n', columns={{{fields}}}, hive_partitioning=false,
        max_line_size={_LONGEST_LINE}, buffer_size={2 * _LONGEST_LINE}, filename='_file', store_rejects=true)"""


def _drop_cut_line(copy: Path, separator: str) -> bool:
    """Remove a last line that stops inside a field of fixed width, where half a timestamp would pass for 1970."""
    with copy.open("rb+") as file:
        size = file.seek(0, 2)
        file.seek(max(size - 20_000, 0))
        *before, last = file.read().split(b"\n")
        *widths, width = (len(line.rpartition(separator.encode())[2]) for line in [*before[1:], last])
        widths = list(filter(None, widths))
        cut = bool(last.strip()) and len(widths) > 2 and len(set(widths)) == 1 and widths[0] > max(width, 9)
        if cut:
            file.truncate(size - len(last))
        return cut


def _json(path: Path, db: duckdb.DuckDBPyConnection, originals: dict[str, Path], form: str) -> Table:
    reader = f"""read_json_objects({_paths(originals)}, format='{form}', ignore_errors={form == "newline_delimited"},
                 hive_partitioning=false, filename='_file')"""
    keys: dict[tuple[str, ...], None] = {}
    for (line,) in db.execute(f"SELECT json FROM {reader} WHERE json NOTNULL LIMIT {10 * _PEEK}").fetchall():
        with suppress(ValueError, RecursionError):
            keys |= dict.fromkeys(_fields(json.loads(line)))
    own, nested = [key for key in keys if len(key) == 1], sorted((key for key in keys if len(key) > 1), key=len)
    if len(own) < 2:
        raise DataError(f"{path} is no table of JSON objects. Save it as one array of them, or with one on each line.")
    fields = own + nested[:_MOST_NESTED]
    pointers = (literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in at)) for at in fields)
    cells = ", ".join(f"fields[{n + 1}] AS c{n}" for n in range(len(fields)))
    rows = (
        f"SELECT json_extract_string(json, [{', '.join(pointers)}]) AS fields, _file FROM {reader} WHERE json NOTNULL"
    )
    names, kind = distinct_names(list(map(".".join, fields))), "a JSON array" if form == "array" else "JSON Lines"
    table = Table(path, db, kind, names, f"SELECT {cells}, _file FROM ({rows})", extras=names[len(own) :])
    table.malformed, copy = table.row(f"SELECT count(*), min(_file) FROM {reader} WHERE json ISNULL")
    table.originals, table.first_malformed = originals, f"a line of {originals[copy]}" if copy else ""
    return table


def _fields(value: object, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, own in value.items() if isinstance(value, dict) else ():
        yield *above, key
        yield from _fields(own, (*above, key))
