"""An items file: ids, with titles, topics and attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from retrieval.errors import DataError
from retrieval.model.catalogue import Branch, Catalogue, Ids, ItemColumns, Taxonomy, Texts
from retrieval.tables import Rows, is_frame
from retrieval.tables.files import File
from retrieval.tables.ids import id_expression, is_value
from retrieval.tables.mind import find_news, read_news
from retrieval.tables.names import ITEM, SUBTOPIC, TITLE, TOPIC, choose, listed, named, plain
from retrieval.tables.tables import Table, as_path, open_table

# Longer text is prose, which no one filters by, and which would only swell the bundle.
_LONGEST_ATTRIBUTE = 300


@dataclass(frozen=True)
class ItemsFile:
    catalogue: Catalogue
    notes: list[str]


def read_items(
    path: Rows, encoding: str = "utf-8", names: ItemColumns | None = None, *, topics: bool = False, insist: bool = True
) -> ItemsFile:
    """Of rows with one id, the first counts. With `topics`, the file must give them.

    `names` overrides the choice of columns. Its `item` is only a hint, and without `insist` so are the others.
    """
    if not is_frame(path) and (news := find_news(as_path(path), encoding)):
        return news_items(news, encoding, topics)
    names = names or ItemColumns()
    expected = list(filter(None, [names.item, names.title, names.topic, names.subtopic]))
    with open_table(path, encoding, expected) as table:
        columns = _choose_columns(table, names, topics, insist)
        assert columns.item is not None
        others = [name for name in table.columns if name != columns.item]
        others = [name for name in others if name not in table.nested or name in structs.astuple(columns)]
        count = table.load([columns.item, *others])
        keys = "".join(f", {cell_expression(table, name)}" for name in others)
        rows = table.db.execute(
            f"""SELECT {id_expression(table, columns.item)} AS id{keys} FROM cells WHERE id NOTNULL
                QUALIFY row_number() OVER (PARTITION BY id ORDER BY rowid) = 1 ORDER BY rowid"""
        ).fetchall()
    if not rows:
        raise DataError(f"Column {columns.item} of {table.path} holds no ids. Export the file again.")
    cells = dict(zip([columns.item, *others], zip(*rows, strict=True), strict=True))
    nothing = (None,) * len(rows)
    titles, coarse, fine = (cells.get(name or "", nothing) for name in (columns.title, columns.topic, columns.subtopic))
    texts = {name: Texts.of(cells[name]) for name in others if name != columns.title}
    attributes = {name: t for name, t in texts.items() if 0 < len(t.data) <= _LONGEST_ATTRIBUTE * len(rows)}
    taxonomy = Taxonomy.of(_branches(coarse, fine)) if topics else None
    notes = []
    if table.malformed:
        notes.append(f"Left out {table.malformed:,} malformed lines, such as {table.first_malformed}.")
    if count > len(rows):
        notes.append(f"Left out {count - len(rows):,} rows of {table.path} whose id is missing or repeated.")
    return ItemsFile(Catalogue(Ids.of(cells[columns.item]), Texts.of(titles), attributes, taxonomy, columns), notes)


def read_item_ids(rows: Rows) -> list[str]:
    with open_table(rows) as table:
        table.load([column := id_column(table, None)])
        found = table.db.execute(f"SELECT {id_expression(table, column)} AS id FROM cells WHERE id NOTNULL")
        return [name for (name,) in found.fetchall()]


def news_items(file: File, encoding: str, topics: bool) -> ItemsFile:
    catalogue, repeats = read_news(file, encoding)
    notes = [f"Left out {repeats:,} lines of {file} whose id is repeated."] if repeats else []
    return ItemsFile(catalogue if topics else replace(catalogue, taxonomy=None), notes)


def id_column(table: Table, id_name: str | None) -> str:
    """The column of item ids in a table about items."""
    if not table.header:
        return table.columns[0]
    for found in (
        [name for name in table.columns if id_name and plain(name) == plain(id_name)],
        ITEM.matches(table.by_standing(table.columns)[0]),
        [name for name in table.columns if plain(name) == "id"],
        ITEM.matches(table.columns),
    ):
        if len(found) == 1:
            return found[0]
    raise DataError(
        f"Cannot tell which column of {table.path} holds the item's id: {listed(table.columns)}. "
        f"Name it {id_name or 'item'}."
    )


def cell_expression(table: Table, column: str) -> str:
    """SQL for an attribute in `cells`. A column of lists, such as `["jazz", "pop"]`, is written as `jazz|pop`."""
    key = table.key(column)
    lists = rf"bool_and(regexp_full_match({key}, '\[[^\[{{]*\]')) FILTER ({is_value(key)})"
    if TITLE.fits(column) or plain(column) == "vector" or not table.value(f"SELECT {lists} FROM cells"):
        return key
    commas = rf"""regexp_replace({key}, '([''"])\s+([''"])', '\1,\2', 'g')"""  # NumPy writes none.
    return f"nullif(coalesce(array_to_string(try_cast({commas} AS TEXT[]), '|'), {key}), '')"


def _choose_columns(table: Table, names: ItemColumns, topics: bool, insist: bool) -> ItemColumns:
    present = set(map(plain, table.columns))
    given = {
        role: named(table.columns, name, role.flag)
        for role, name in {TITLE: names.title, TOPIC: names.topic, SUBTOPIC: names.subtopic}.items()
        if name is not None and (insist or plain(name) in present)
    }
    item = id_column(table, names.item)
    free = [name for name in table.columns if name not in (item, *given.values(), *table.nested)]
    title = given.get(TITLE) or next(iter(TITLE.matches(free) if table.header else free), None)
    if not topics:
        return ItemColumns(item, title)
    free = [name for name in free if name != title]
    # Without a header there is only MovieLens's shape to go by: id, title, genres.
    topic = given.get(TOPIC) or (free[0] if not table.header and len(free) == 1 else choose(TOPIC, free))
    if topic is None:
        way_out = f"Choose with {TOPIC.flag}." if insist else f"Name it {names.topic or 'category'}."
        raise DataError(f"Cannot tell which column of {table.path} is the topic: {listed(table.columns)}. {way_out}")
    return ItemColumns(item, title, topic, given.get(SUBTOPIC) or choose(SUBTOPIC, free))


def _branches(topics: Sequence[str | None], subtopics: Sequence[str | None]) -> list[Branch]:
    """A list such as `Comedy|Romance` gives its first as the topic, and is the subtopic where there is none."""
    lists = any("|" in (topic or "") for topic in topics) and not any(subtopics)
    firsts = [(topic or "").partition("|")[0].strip() or None for topic in topics]
    return list(zip(firsts, topics if lists else subtopics, strict=True))
