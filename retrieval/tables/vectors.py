"""Given item vectors: a table with an id and numbers in each row, or an .npz of `ids` and `vectors`."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np

from retrieval.errors import DataError
from retrieval.model.catalogue import Ids
from retrieval.tables import Rows, local_path, name_of
from retrieval.tables.fetching import fetch
from retrieval.tables.files import starts_with
from retrieval.tables.ids import id_expression
from retrieval.tables.items import id_column
from retrieval.tables.locations import parse_location
from retrieval.tables.numbers import number_expression
from retrieval.tables.table import Table
from retrieval.tables.tables import open_table

MAX_WIDTH = 8192
"""The most numbers that an item's vector may have."""
_SHAPES = "Give a table with an id and numbers in each row, or an .npz file of `ids` and `vectors`."


def read_vectors(rows: Rows, encoding: str = "utf-8", id_name: str | None = None) -> tuple[Ids, np.ndarray]:
    """The distinct ids of these `rows`, and their finite vectors `[ids, width]`.

    `encoding` is that of a text file, and `id_name` what the log calls its column of items.
    """
    name = name_of(rows)
    path = local_path(rows)
    if path is not None and path.is_file() and starts_with(path, b"\x93NUMPY"):
        raise DataError(f"{name} is a bare array, with no ids. {_SHAPES}")
    if name.lower().endswith(".npz"):
        ids, vectors = _from_npz(rows)
    else:
        with open_table(rows, encoding, [id_name] if id_name else []) as table:
            ids, vectors = _from_table(table, id_column(table, id_name))

    width = vectors.shape[1]
    if not 1 <= width <= MAX_WIDTH:
        raise DataError(f"{name} has {width:,} numbers for each item. Give 1 to {MAX_WIDTH:,}.")
    bad = np.flatnonzero(~np.isfinite(vectors).all(axis=1))
    if len(bad):
        raise DataError(
            f"{name} has NaN, infinite or empty values for {len(bad):,} items, such as {ids[bad[0]]}. Fill them in."
        )
    known = Ids.of(ids)
    # The ids as sorted bytes, in which a repeat stands beside its twin.
    in_order = known.values[known.order]
    repeats = in_order[1:][in_order[1:] == in_order[:-1]]
    if len(repeats):
        raise DataError(f"{name} has more than one vector for item {repeats[0].decode()}. Keep one.")
    return known, vectors


def vectors_for(wanted: Ids, ids: Ids, vectors: np.ndarray, source: Rows) -> np.ndarray:
    """The vector of each `wanted` item, from the `ids` and `vectors` that were read from a `source`."""
    rows = ids.find(wanted.take())
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        raise DataError(
            f"{name_of(source)} has no vector for {len(missing):,} of the {len(rows):,} items, such as "
            f"{wanted.take(missing[:1])[0]}. Add them, or leave those items out."
        )
    return vectors[rows]


def _from_npz(rows: Rows) -> tuple[list[str], np.ndarray]:
    name = name_of(rows)
    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:
        file, *others = fetch(parse_location(rows), Path(scratch))
        if others:
            raise DataError(f"{name} matches several files. Name one.")
        try:
            with np.load(file.path, allow_pickle=False) as arrays, np.errstate(over="ignore"):
                ids = arrays["ids"]
                vectors = arrays["vectors"].astype(np.float32)
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
            way_out = "Save `ids` as text or whole numbers, and `vectors`."
            raise DataError(f"Cannot read {name}: {error}. {way_out}") from None
    if ids.ndim != 1 or vectors.ndim != 2 or len(ids) != len(vectors) or not len(ids):
        raise DataError(f"{name} has ids of shape {ids.shape} and vectors of {vectors.shape}. Give a row to each id.")
    if ids.dtype.kind == "f" and (ids % 1 == 0).all():
        ids = ids.astype(np.int64)
    if ids.dtype.kind == "S":
        try:
            ids = np.char.decode(ids, "utf-8")
        except UnicodeDecodeError:
            raise DataError(f"{name} has ids that are bytes and not UTF-8. Save `ids` as text.") from None
    return ids.astype(str).tolist(), vectors


def _from_table(table: Table, item_column: str) -> tuple[list[str], np.ndarray]:
    """The ids and the vectors of a `table`, which has either one column of lists or a column for each number."""
    columns = _value_columns(table, item_column)
    list_columns = [name for name in columns if _is_list(table.sample[name][0])]
    table.load([item_column, *(list_columns or columns)])
    if table.malformed:
        raise DataError(f"The number of fields differs on {table.first_malformed}. {_SHAPES}")
    if len(list_columns) > 1 or not columns:
        raise DataError(f"Cannot tell which columns of {table.name} hold the vector. {_SHAPES}")
    if list_columns:
        vector = f"translate({table.key(list_columns[0])}, '{{}}', '[]')"  # PostgreSQL's arrays are in braces.
    else:
        vector = f"[{', '.join(_number(table, name) for name in columns)}]"

    table.db.execute(
        f"""CREATE TABLE vectors AS
            FROM (SELECT {id_expression(table, item_column)} AS id, try_cast({vector} AS FLOAT[]) AS vector FROM cells)
            WHERE id NOTNULL"""
    )
    width = table.value("SELECT mode(len(vector)) FROM vectors") or 0
    odd_item = table.value("SELECT min(id) FROM vectors WHERE len(vector) IS DISTINCT FROM ?", width)
    if not width:
        raise DataError(f"In {table.name}, the items have no lists of numbers. {_SHAPES}")
    if odd_item is not None:
        raise DataError(f"In {table.name}, item {odd_item} does not have a list of {width} numbers. {_SHAPES}")
    ids = [item for (item,) in table.db.execute("SELECT id FROM vectors").fetchall()]
    numbers = table.db.execute("SELECT coalesce(unnest(vector), 'nan'::FLOAT) AS x FROM vectors").fetchnumpy()["x"]
    return ids, np.asarray(numbers, np.float32).reshape(len(ids), width)


def _is_list(cell: str) -> bool:
    """Whether a cell is a list in brackets, or in braces as PostgreSQL writes it. One with a colon is a JSON object."""
    return cell.startswith(("[", "{")) and ":" not in cell


def _value_columns(table: Table, item_column: str) -> list[str]:
    """The columns that may hold a vector or a part of one."""
    columns = []
    for number, name in enumerate(table.columns, 1):
        # pandas writes its index as a column without a name, and reading the file gives it one of these two.
        is_frames_index = table.header and name in (f"column{number}", "Unnamed: 0")
        if name != item_column and name not in table.extras and table.sample[name] and not is_frames_index:
            columns.append(name)
    return columns


def _number(table: Table, column: str) -> str:
    """SQL for a column that is to hold one number of each vector."""
    key = table.key(column)
    number = f"try_cast({key} AS FLOAT)"
    if table.value(f"SELECT count({key}) > count({number}) FROM cells"):
        number = f"try_cast({number_expression(table, column)} AS FLOAT)"
        bad_cell = table.value(f"SELECT min({key}) FROM cells WHERE {number} ISNULL")
        if bad_cell is not None:
            raise DataError(f"Column {column} of {table.name} holds {bad_cell!r:.40}, which is no number. {_SHAPES}")
    return number
