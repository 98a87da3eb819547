"""Given item vectors: a table with an id and numbers in each row, or an .npz of `ids` and `vectors`."""

import zipfile
from pathlib import Path

import numpy as np

from retrieval.errors import DataError
from retrieval.model.catalogue import Ids
from retrieval.tables import Rows, is_frame, name_of
from retrieval.tables.files import starts_with
from retrieval.tables.ids import id_expression
from retrieval.tables.items import id_column
from retrieval.tables.tables import as_path, open_table

MAX_WIDTH = 8192
_SHAPES = "Give a table with an id and numbers in each row, or an .npz file of `ids` and `vectors`."


def read_vectors(rows: Rows, encoding: str = "utf-8", id_name: str | None = None) -> tuple[Ids, np.ndarray]:
    """Distinct ids, and their finite vectors `[ids, width]`."""
    path, file = name_of(rows), Path() if is_frame(rows) else as_path(rows)
    if file.is_file() and starts_with(file, b"\x93NUMPY"):
        raise DataError(f"{path} is a bare array, with no ids. {_SHAPES}")
    ids, vectors = _from_npz(file) if file.suffix.lower() == ".npz" else _from_table(rows, encoding, id_name)
    if not 1 <= vectors.shape[1] <= MAX_WIDTH:
        raise DataError(f"{path} has {vectors.shape[1]:,} numbers for each item. Give 1 to {MAX_WIDTH:,}.")
    bad = np.flatnonzero(~np.isfinite(vectors).all(axis=1))
    if len(bad):
        raise DataError(
            f"{path} has NaN, infinite or empty values for {len(bad):,} items, such as {ids[bad[0]]}. Fill them in."
        )
    known = Ids.of(ids)
    repeats = known.order[1:][known.values[known.order[1:]] == known.values[known.order[:-1]]]
    if len(repeats):
        raise DataError(f"{path} has more than one vector for item {ids[repeats[0]]}. Keep one.")
    return known, vectors


def vectors_for(wanted: Ids, ids: Ids, vectors: np.ndarray, path: Rows) -> np.ndarray:
    rows = ids.find(wanted.take())
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        raise DataError(
            f"{name_of(path)} has no vector for {len(missing):,} of the {len(rows):,} items, such as "
            f"{wanted.take(missing[:1])[0]}. Add them, or leave those items out."
        )
    return vectors[rows]


def _from_npz(path: Path) -> tuple[list[str], np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as arrays, np.errstate(over="ignore"):
            ids, vectors = arrays["ids"], arrays["vectors"].astype(np.float32)
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {path}: {error}. Save `ids` as text or whole numbers, and `vectors`.") from None
    if ids.ndim != 1 or vectors.ndim != 2 or len(ids) != len(vectors) or not len(ids):
        raise DataError(f"{path} has ids of shape {ids.shape} and vectors of {vectors.shape}. Give a row to each id.")
    ids = ids.astype(np.int64) if ids.dtype.kind == "f" and (ids % 1 == 0).all() else ids
    return ids.astype(str).tolist(), vectors


def _from_table(rows: Rows, encoding: str, id_name: str | None) -> tuple[list[str], np.ndarray]:
    with open_table(rows, encoding, [id_name] if id_name else []) as table:
        column, sample, path = id_column(table, id_name), table.sample, table.path
        # A column with no name in a header is a data frame's index.
        others = [
            name
            for number, name in enumerate(table.columns, 1)
            if name not in (column, *table.extras)
            and sample[name]
            and not (table.header and name in (f"column{number}", "Unnamed: 0"))
        ]
        lists = [name for name in others if sample[name][0].startswith("[")]
        table.load([column, *(lists or others)])
        if table.malformed:
            raise DataError(f"The number of fields differs on {table.first_malformed}. {_SHAPES}")
        if len(lists) > 1 or not others:
            raise DataError(f"Cannot tell which columns of {path} hold the vector. {_SHAPES}")
        for name in [] if lists else others:
            word = table.value(
                f"SELECT min({table.key(name)}) FROM cells WHERE try_cast({table.key(name)} AS FLOAT) ISNULL"
            )
            if word is not None:
                raise DataError(f"Column {name} of {path} holds {word!r:.40}, which is no number. {_SHAPES}")
        vector = table.key(lists[0]) if lists else f"[{', '.join(map(table.key, others))}]"
        table.db.execute(
            f"""CREATE TABLE given AS FROM (
                    SELECT {id_expression(table, column)} AS id, try_cast({vector} AS FLOAT[]) AS vector FROM cells
                ) WHERE id NOTNULL"""
        )
        width = table.value("SELECT mode(len(vector)) FROM given") or 0
        odd = table.value("SELECT min(id) FROM given WHERE len(vector) IS DISTINCT FROM ?", width)
        if odd is not None or not width:
            raise DataError(f"In {path}, item {odd} does not have a list of {width} numbers. {_SHAPES}")
        ids = [name for (name,) in table.db.execute("SELECT id FROM given").fetchall()]
        numbers = table.db.execute("SELECT coalesce(unnest(vector), 'nan'::FLOAT) AS x FROM given").fetchnumpy()["x"]
        return ids, np.asarray(numbers, np.float32).reshape(len(ids), width)
