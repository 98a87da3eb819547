"""An items file: ids, with titles and attributes."""

from dataclasses import dataclass
from pathlib import Path

from retrieval.errors import DataError
from retrieval.reading.ids import id_expression
from retrieval.reading.names import ITEM, TITLE, listed, plain
from retrieval.reading.tables import Table, open_table
from retrieval.storage.arrays import Ids, Texts
from retrieval.storage.catalogue import Catalogue

# Longer text is prose, which no one filters by, and which would only swell the bundle.
_LONGEST_ATTRIBUTE = 300


@dataclass(frozen=True)
class ItemsFile:
    catalogue: Catalogue
    id_column: str
    title_column: str | None
    notes: list[str]


def read_items(path: Path, encoding: str = "utf-8", id_name: str | None = None) -> ItemsFile:
    """`id_name` is what the log calls its item column. Of rows with one id, the first counts."""
    with open_table(path, encoding, [id_name] if id_name else []) as table:
        column = id_column(table, id_name)
        others = [name for name in table.columns if name != column]
        title = next(iter(TITLE.matches(others) if table.header else others), None)
        count = table.load(table.columns)
        keys = "".join(f", {table.key(name)}" for name in others)
        rows = table.db.execute(
            f"""SELECT {id_expression(table, column)} AS id{keys} FROM cells WHERE id NOTNULL
                QUALIFY row_number() OVER (PARTITION BY id ORDER BY rowid) = 1 ORDER BY rowid"""
        ).fetchall()
    if not rows:
        raise DataError(f"Column {column} of {path} holds no ids. Export the file again.")
    ids, *cells = zip(*rows, strict=True)
    texts = {name: Texts.of(values) for name, values in zip(others, cells, strict=True)}
    titles = Texts.of([None] * len(ids)) if title is None else texts.pop(title)
    attributes = {name: t for name, t in texts.items() if 0 < len(t.data) <= _LONGEST_ATTRIBUTE * len(ids)}
    notes = []
    if table.malformed:
        notes.append(f"Left out {table.malformed:,} malformed lines, such as {table.first_malformed}.")
    if count > len(ids):
        notes.append(f"Left out {count - len(ids):,} rows of {path} whose id is missing or repeated.")
    return ItemsFile(Catalogue(Ids.of(ids), titles, attributes), column, title, notes)


def id_column(table: Table, id_name: str | None) -> str:
    """The column of item ids in a table about items."""
    if not table.header:
        return table.columns[0]
    for found in (
        [name for name in table.columns if id_name and plain(name) == plain(id_name)],
        ITEM.matches(table.columns),
        [name for name in table.columns if plain(name) == "id"],
    ):
        if len(found) == 1:
            return found[0]
    raise DataError(
        f"Cannot tell which column of {table.path} holds the item's id: {listed(table.columns)}. "
        f"Name it {id_name or 'item'}."
    )
