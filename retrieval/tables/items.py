"""An items file: ids, with titles, topics and attributes.

MIND is Microsoft's data set of news, whose file of articles has a reader of its own. A table's `nested` columns are the
fields of objects, such as `brand.name`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from retrieval.errors import DataError
from retrieval.model.catalogue import Branch, Catalogue, Ids, ItemColumns, Taxonomy, Texts
from retrieval.tables import Rows
from retrieval.tables.attribute_cells import read_attribute
from retrieval.tables.files import File
from retrieval.tables.ids import id_expression
from retrieval.tables.mind import find_news, read_news
from retrieval.tables.names import ITEM, SUBTOPIC, TITLE, TOPIC, choose, listed, named, plain
from retrieval.tables.table import Table
from retrieval.tables.tables import open_table

# The most bytes that an attribute may have for each item, on average. Longer text is prose, which no one filters by,
# and which would only swell the bundle.
_LONGEST_ATTRIBUTE = 300


@dataclass(frozen=True)
class ItemsFile:
    """The items that `read_items` has read from a table."""

    catalogue: Catalogue
    notes: list[str]
    """What was left out, or read in a way that the user should know of."""


def read_items(
    rows: Rows, encoding: str = "utf-8", names: ItemColumns | None = None, *, topics: bool = False, insist: bool = True
) -> ItemsFile:
    """Read a table with a row for each item. Of rows with one id, the first counts.

    Args:
        rows: The table, or MIND's news.
        encoding: The encoding of text files.
        names: The columns to take, in place of those that would be chosen. Its `item` is only a hint.
        topics: Whether the items' topics are needed.
        insist: Whether it is an error that the table lacks one of the `names`.
    """
    news = find_news(rows, encoding)
    if news is not None:
        return news_items(news, encoding, topics)
    names = names or ItemColumns()
    expected = list(filter(None, [names.item, names.title, names.topic, names.subtopic]))
    with open_table(rows, encoding, expected) as table:
        item_column = id_column(table, names.item)
        columns = _choose_columns(table, item_column, names, topics, insist)
        chosen = (columns.title, columns.topic, columns.subtopic)
        others = [
            name for name in table.columns if name != item_column and (name in chosen or name not in table.nested)
        ]
        ids, cells = _first_of_each_id(table, item_column, others)

    titles = cells.pop(columns.title or "", [None] * len(ids))
    list_styles = {}
    attributes = {}
    for name in cells:
        cells[name], style = read_attribute(table, name, cells[name])
        texts = Texts.of(cells[name])
        if 0 < len(texts.data) <= _LONGEST_ATTRIBUTE * len(ids):
            attributes[name] = texts
            if style is not None:
                list_styles[name] = style

    taxonomy = None
    if topics:
        # The titles have been taken out of `cells`, so a topic column that is not there is the column of titles.
        topic_names = cells.get(columns.topic or "", titles)
        subtopic_names = cells.get(columns.subtopic or "", [None] * len(ids))
        taxonomy = Taxonomy.of(_branches(topic_names, subtopic_names))
    columns = structs.replace(columns, list_styles=list_styles)
    return ItemsFile(Catalogue(Ids.of(ids), Texts.of(titles), attributes, taxonomy, columns), table.notes)


def read_item_ids(rows: Rows) -> list[str]:
    """The item id of each of these `rows`."""
    with open_table(rows) as table:
        column = id_column(table, None)
        table.load([column])
        ids = table.db.execute(f"SELECT {id_expression(table, column)} AS id FROM cells WHERE id NOTNULL")
        return [item for (item,) in ids.fetchall()]


def news_items(file: File, encoding: str, topics: bool) -> ItemsFile:
    """The articles in MIND's news `file`, which has this `encoding`, with their `topics` or without."""
    catalogue, repeats = read_news(file, encoding)
    notes = [f"Left out {repeats:,} lines of {file} whose id is repeated."] if repeats else []
    return ItemsFile(catalogue if topics else replace(catalogue, taxonomy=None), notes)


def id_column(table: Table, hint: str | None) -> str:
    """The column of ids in a `table` about items. `hint` is what the log calls its column of items."""
    if not table.header:
        return table.columns[0]
    as_in_log = [name for name in table.columns if hint and plain(name) == plain(hint)]
    plain_columns, _, _ = table.in_search_order(table.columns)
    named_id = [name for name in table.columns if plain(name) == "id"]
    for matches in (as_in_log, ITEM.matches(plain_columns), named_id, ITEM.matches(table.columns)):
        if len(matches) == 1:
            return matches[0]
    raise DataError(
        f"Cannot tell which column of {table.name} holds the item's id: {listed(table.columns)}. "
        f"Name it {hint or 'item'}."
    )


def _choose_columns(table: Table, item: str, names: ItemColumns, topics: bool, insist: bool) -> ItemColumns:
    """The table's columns of titles and, with `topics`, of topics and subtopics. `item` is its column of ids.

    Those in `names` are taken, and the rest are chosen. With `insist`, a name that the table lacks is an error.
    """
    present = set(map(plain, table.columns))
    named_columns = {}
    for role, name in {TITLE: names.title, TOPIC: names.topic, SUBTOPIC: names.subtopic}.items():
        if name is not None and (insist or plain(name) in present):
            named_columns[role] = named(table.columns, name, role.flag)
    free = [name for name in table.columns if name not in (item, *named_columns.values(), *table.nested)]
    likely_titles = TITLE.matches(free) if table.header else free
    title = named_columns.get(TITLE) or next(iter(likely_titles), None)
    if not topics:
        return ItemColumns(item, title)

    free = [name for name in free if name != title]
    if TOPIC in named_columns:
        topic = named_columns[TOPIC]
    elif not table.header and len(free) == 1:  # There is only MovieLens's shape to go by: id, title, genres.
        topic = free[0]
    else:
        topic = choose(TOPIC, free) or ""
    if not topic:
        way_out = f"Choose with {TOPIC.flag}." if insist else f"Name it {names.topic or 'category'}."
        raise DataError(f"Cannot tell which column of {table.name} is the topic: {listed(table.columns)}. {way_out}")
    return ItemColumns(item, title, topic, named_columns.get(SUBTOPIC) or choose(SUBTOPIC, free))


def _first_of_each_id(
    table: Table, item_column: str, others: Sequence[str]
) -> tuple[list[str], dict[str, list[str | None]]]:
    """The distinct ids, and by column the cells of each one's first row."""
    row_count = table.load([item_column, *others])
    selected = ", ".join([f"{id_expression(table, item_column)} AS id", *map(table.key, others)])
    rows = table.db.execute(
        f"""SELECT {selected} FROM cells WHERE id NOTNULL
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY rowid) = 1 ORDER BY rowid"""
    ).fetchall()
    if not rows:
        raise DataError(f"Column {item_column} of {table.name} holds no ids. Export the file again.")
    if table.malformed:
        table.notes.append(f"Left out {table.malformed:,} malformed lines, such as {table.first_malformed}.")
    if row_count > len(rows):
        table.notes.append(f"Left out {row_count - len(rows):,} rows of {table.name} whose id is missing or repeated.")
    ids, *columns = map(list, zip(*rows, strict=True))
    return ids, dict(zip(others, columns, strict=True))


def _branches(topics: Sequence[str | None], subtopics: Sequence[str | None]) -> list[Branch]:
    """Each item's topic and subtopic.

    Of a list such as `Comedy|Romance`, the first value is the topic. If no item has a subtopic, the whole list is that.
    """
    has_lists = any("|" in topic for topic in topics if topic)
    if has_lists and not any(subtopics):
        subtopics = topics
    firsts = [(topic or "").partition("|")[0].strip() or None for topic in topics]
    return list(zip(firsts, subtopics, strict=True))
