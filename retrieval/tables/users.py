"""A users file: a column of ids, and attributes such as country or device.

The rows that have an id go into the DuckDB table `people`, each with its `id` and its `line`, which is its place in the
file. `table.key` gives a column's name there.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retrieval.errors import DataError
from retrieval.model.catalogue import Ids
from retrieval.model.catalogue.columns import is_missing
from retrieval.model.catalogue.people import UNKNOWN, People, spelling_of
from retrieval.tables import Rows
from retrieval.tables.ids import id_expression
from retrieval.tables.names import USER, listed, plain
from retrieval.tables.table import Table
from retrieval.tables.tables import open_table

# A value that fewer users share teaches nothing, and may well be a name or an address, which a model should not hold.
_FEWEST_USERS = 5
# If more than this share of the users have several values in a column, it is about their events, and not about them.
_MOST_CHANGING = 0.2


class UsersFile(NamedTuple):
    """The users' attributes that `read_users` has read, and what the user should know of how it read them."""

    people: People
    notes: list[str]


def read_users(rows: Rows, encoding: str, user_column: str | None) -> UsersFile:
    """The attributes in a table of users. Of a user's several rows, the last that has a value holds.

    Args:
        rows: A frame, a path or a URL.
        encoding: The encoding of text files.
        user_column: What the log calls its users, which the table may do too.
    """
    with open_table(rows, encoding, expected=[user_column] if user_column else []) as table:
        id_column = _id_column(table, user_column)
        attributes = [column for column in table.columns if column != id_column]
        if not attributes:
            raise DataError(f"{table.name} has only the users' ids. Add a column such as their country.")
        table.load(table.columns)
        user_id = id_expression(table, id_column)
        table.db.execute(f"CREATE TABLE people AS SELECT {user_id} AS id, rowid AS line, * FROM cells WHERE id NOTNULL")
        ids = [user for (user,) in table.db.execute("SELECT DISTINCT id FROM people ORDER BY id").fetchall()]
        cells = {name: _last_cells(table, name) for name in attributes if not _changes_often(table, name)}
        name = table.name
        notes = list(table.notes)

    shared = {attribute: _shared_values(texts) for attribute, texts in cells.items()}
    values = {attribute: texts for attribute, texts in shared.items() if texts}
    if not values:
        raise DataError(f"No column of {name} has a value that {_FEWEST_USERS} users share, such as a country.")
    left_out = [attribute for attribute in attributes if attribute not in values]
    if left_out:
        notes.append(f"Left out of {name}, since their values are not shared or not steady: {listed(left_out)}.")
    return UsersFile(People(Ids.of(ids), values, _codes(values, cells)), notes)


def _id_column(table: Table, user_column: str | None) -> str:
    if not table.header:
        raise DataError(f"{table.name} has no header. Add a first line that names its columns, such as user,country.")
    as_in_log = [column for column in table.columns if user_column and plain(column) == plain(user_column)]
    named_id = [column for column in table.columns if plain(column) == "id"]
    columns = as_in_log or USER.matches(table.columns) or named_id
    if len(columns) != 1:
        raise DataError(f"Which of {listed(table.columns)} in {table.name} holds the users? Name that column `user`.")
    return columns[0]


def _changes_often(table: Table, attribute: str) -> bool:
    """Whether more than `_MOST_CHANGING` of the users have several values of an `attribute`."""
    counts = f"SELECT count(DISTINCT lower({table.key(attribute)})) AS kinds FROM people GROUP BY id"
    return (table.value(f"SELECT avg((kinds > 1)::INT) FROM ({counts})") or 0) > _MOST_CHANGING


def _last_cells(table: Table, attribute: str) -> list[str | None]:
    """Each user's value, in the order of their ids."""
    query = f"SELECT arg_max({table.key(attribute)}, line) FROM people GROUP BY id ORDER BY id"
    cells = [cell for (cell,) in table.db.execute(query).fetchall()]
    # NA is Namibia or North America, as well as a gap. As a value of its own it does no harm in either case.
    return [None if cell is None or (is_missing(cell) and cell != "NA") else spelling_of(cell) for cell in cells]


def _shared_values(texts: Sequence[str | None]) -> list[str]:
    """The values among these `texts`, one for each user, that at least `_FEWEST_USERS` users have."""
    counts = Counter(filter(None, texts))
    return sorted(text for text, count in counts.items() if count >= _FEWEST_USERS)


def _codes(values: dict[str, list[str]], cells: dict[str, list[str | None]]) -> np.ndarray:
    """`[users, attributes]`: the code of each user's value, or `UNKNOWN`. Codes count on through all of `values`."""
    columns = []
    first_code = 0
    for attribute, texts in values.items():
        codes = {text: code for code, text in enumerate(texts, first_code)}
        columns.append([codes.get(cell or "", UNKNOWN) for cell in cells[attribute]])
        first_code += len(texts)
    return np.array(columns, np.int32).T.copy()
