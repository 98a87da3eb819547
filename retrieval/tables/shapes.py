"""Recognising tables that only look like a list of events, or whose columns are not where they seem to be.

A table's `first_rows` has the cells of its first rows by column, and its `sample` those that are not empty. MIND is
Microsoft's data set of news. The counts and shares here are rules of thumb.
"""

import re
from collections.abc import Sequence

from retrieval.errors import DataError
from retrieval.model.catalogue.columns import is_missing
from retrieval.tables.list_cells import is_bracketed
from retrieval.tables.names import ITEM, listed, plain
from retrieval.tables.table import Table

_ONE_ROW_EACH = "Give each event a row of its own, with a user and an item"
# Fewer rows, or fewer distinct values, show too little to refuse a table by.
_FEWEST_ROWS = 5
_NEARLY_ALL = 0.9
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
# What a matrix holds: a rating, a count, or a mark.
_SMALL_VALUE = re.compile(r"-?\d\d?([.,]\d+)?|100|x|true|false|yes|no|[-?]", re.IGNORECASE)
# What a matrix holds where a user has not had an item.
_NOTHING = re.compile(r"0([.,]0+)?|false|no|[-?]", re.IGNORECASE)

_ITEM_ID = re.compile(
    r"(?i:item|prod(uct)?|sku|art(icle)?|movie|film|book|song|track|video|game|news|tt|i)[-_:# ]?\d\w*"
    r"|B0[0-9A-Z]{8}|97[89][-\d]{10,14}|\d{9}X"  # An ASIN, and the two kinds of ISBN.
    r"|(https?:/)?/\S+|.+ \((19|20)\d\d\)"  # A page, and a film's title.
)
_USER_ID = re.compile(
    r"(?i:user|usr|cus(t(omer)?)?|client|member|visitor|reader|session|u)[-_:# ]?\d\w*"
    r"|\S+@\S+\.\w+|A(?=\w*\d)[0-9A-Z]{11,27}"  # An address, and a reviewer at Amazon.
)
# The last field of a line in MIND's behaviors.tsv, which has 5 fields, and in its news.tsv, which has 8.
_MINDS_CANDIDATES = re.compile(r"\S+-[01]( \S+-[01])+|N\d+( N\d+)+")
_MINDS_ENTITIES = re.compile(r"\[\]|\[.*WikidataId.*\]")
# Words in a column's name that say that its items were chosen, and words that say that this was at an earlier time.
_CHOSEN = re.compile(r"click|purchas|bought|ordered")
_EARLIER = re.compile(r"hist|prev|prior|past|last|recent|also")


def refuse_matrix(table: Table) -> None:
    """Raise if the `table` has a row for each user and a column for each item, or the other way round."""
    labels, *columns = table.first_rows.values()
    # Without a header, the first row may still name the columns by numbers, beside an empty corner.
    has_names = table.header or labels[:1] == [""]
    fewest_columns = 3 if has_names else 4
    fewest_rows = 3 if has_names else _FEWEST_ROWS + 1
    if len(columns) < fewest_columns or len(labels) < fewest_rows:
        return
    labels = labels[1:]
    columns = [column[1:] for column in columns]
    cells = [cell for column in columns for cell in column if not is_missing(cell)]
    are_small = _share(_SMALL_VALUE, cells) > _NEARLY_ALL
    are_numbers = _share(_NUMBER, cells) > _NEARLY_ALL
    filled = [cell for cell in columns[0] if not is_missing(cell) and not _NOTHING.fullmatch(cell)]
    is_sparse = 2 * len(filled) < len(labels)
    # A matrix has small values and one row for each label, or else numbers of which its first column has few.
    if (are_small and _are_distinct(labels)) or (is_sparse and (are_small or are_numbers)):
        raise DataError(
            f"{table.name} is a matrix of users by items, and no list of events. "
            f"{_ONE_ROW_EACH}, as pandas' `melt` does, and leave out the empty cells."
        )


def refuse_wide_rows(table: Table) -> None:
    """Raise if each row of a `table` without a header is a user, followed by one item in each column."""
    if len(table.columns) < 4:
        return
    users, second, third, fourth = (table.sample[name] for name in table.columns[:4])
    if len(users) < _FEWEST_ROWS or not _are_distinct(users):
        return
    items = set(second)
    if len(items) > _FEWEST_ROWS and all(_are_alike(items, set(cells)) for cells in (third, fourth)):
        raise DataError(f"Each row of {table.name} lists a user's items across its columns. {_ONE_ROW_EACH}.")


def refuse_mind(table: Table) -> None:
    """Raise if the `table` is one of MIND's files, which have a reader of their own."""
    if table.header or table.separator != "\t":
        return
    last_cells = table.sample[table.columns[-1]]
    is_behaviors = len(table.columns) == 5 and _share(_MINDS_CANDIDATES, last_cells) > _NEARLY_ALL
    is_news = len(table.columns) == 8 and _share(_MINDS_ENTITIES, last_cells) > _NEARLY_ALL
    if is_behaviors or is_news:
        raise DataError(f"{table.name} is in MIND's format, which is read from a local folder. Copy its files to one.")


def refuse_other_item_columns(table: Table, item: str, others: Sequence[str]) -> None:
    """Raise if to take the column `item` of a `table` would pass over items that are in the `others`."""
    # Columns such as `item1` and `item2`, beside `item`.
    numbered = [name for name in others if re.fullmatch(rf"{re.escape(plain(item))}\d+", plain(name))]
    if table.header and len(numbered) > 1:
        raise DataError(
            f"{table.name} has items in several columns: {listed([item, *numbered])}. "
            f"{_ONE_ROW_EACH}, or choose one column with {ITEM.flag}."
        )
    for name in others:
        is_choice = _CHOSEN.search(plain(name)) and not _EARLIER.search(plain(name))
        if is_choice and re.search(r"item|article|product|sku|ids", plain(name)) and _holds_lists(table, name):
            raise DataError(
                f"Either {item} or the lists in {name} could be the items of {table.name}. Choose with {ITEM.flag}."
            )


def is_item_first(table: Table, first: str, second: str) -> bool:
    """Whether the ids in these two columns of a `table` show that the `first` holds items, and the `second` users."""

    def likeness_to_users(column: str) -> int:
        """1 if the column's ids look like users', -1 if they look like items', and 0 if they show neither."""
        cells = table.sample[column]
        if _share(_USER_ID, cells) > _NEARLY_ALL:
            return 1
        return -1 if _share(_ITEM_ID, cells) > _NEARLY_ALL else 0

    return likeness_to_users(first) < likeness_to_users(second)


def _holds_lists(table: Table, column: str) -> bool:
    cells = table.sample[column]
    return bool(cells) and all(map(is_bracketed, cells))


def _share(pattern: re.Pattern[str], cells: Sequence[str]) -> float:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) / max(len(cells), 1)


def _are_distinct(cells: Sequence[str]) -> bool:
    return len(set(cells)) > _NEARLY_ALL * len(cells)


def _are_alike(items: set[str], values: set[str]) -> bool:
    """Whether a column's `values` are drawn from the same ids as the `items`: they share over a fifth of each set."""
    return len(values) > _FEWEST_ROWS and 5 * len(items & values) > max(len(items), len(values))
