"""A list of users or items: text with one id on each line, or a column of a database's table or a Parquet file.

A `role` is the user or the item, with the names that such a column usually has.
"""

import csv
import re
import tempfile
from pathlib import Path

from retrieval.errors import DataError
from retrieval.tables import Place
from retrieval.tables.fetching import fetch_tables
from retrieval.tables.files import PARQUET, TableFile, open_text, starts_with
from retrieval.tables.ids import ROUNDED, id_expression
from retrieval.tables.layout import TITLE_ROWS
from retrieval.tables.locations import parse_location
from retrieval.tables.names import Role, is_known, listed, plain
from retrieval.tables.tables import open_table


def read_ids(place: Place, role: Role) -> list[str]:
    """The distinct ids at a `place`, which is a path, a URL or `-`. `role` says whether they are users or items."""
    location = parse_location(place)
    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:
        files = fetch_tables(location, Path(scratch))
        if len(files) > 1:
            raise DataError(f"{location} holds {listed([file.name for file in files])}. Name one.")
        is_parquet = starts_with(files[0].path, PARQUET)
        ids = _from_column(files[0], role) if is_parquet else _from_lines(files[0], role)
    if not ids:
        raise DataError(f"{location} is empty. Give one {role.name} id on each line.")
    return list(dict.fromkeys(ids))


def _from_column(file: TableFile, role: Role) -> list[str]:
    with open_table(file.path) as table:
        table.name = file.name
        named_id = [name for name in table.columns if plain(name) == "id"]
        columns = role.matches(table.columns) or named_id or table.columns
        if len(columns) > 1:
            raise DataError(f"Any of {listed(columns)} in {file.name} could hold the {role.name}s. Select one column.")
        table.load(columns)
        ids = table.db.execute(f"SELECT {id_expression(table, columns[0])} AS id FROM cells WHERE id NOTNULL")
        return [name for (name,) in ids.fetchall()]


def _from_lines(file: TableFile, role: Role) -> list[str]:
    """The ids in a text file with one on each line, which may be under a header such as `user`."""
    with open_text(file.path, "utf-8", file.name) as text:
        rows = [[cell.strip() for cell in row if cell.strip()] for row in csv.reader(text)]
    ids = [row[0] for row in rows if row]
    if not ids:
        return []
    # Commas have been parted already. The first line may still be a header with another separator.
    names = re.split("[;\t]", ids[0])
    has_commas = any(len(row) > 1 for row in rows)
    has_several_names = len(names) > 1 and any(map(is_known, names))
    if has_commas or has_several_names:
        raise DataError(f"{file.name} has several columns. Give one {role.name} id on each line.")

    # A header may stand under a title, within the first `TITLE_ROWS` lines.
    later_headers = role.matches(ids[:TITLE_ROWS])
    if role.fits(names[0]) or plain(names[0]) == "id":
        ids = ids[1:]
    elif later_headers:
        raise DataError(
            f"{file.name} has lines above its header, {later_headers[0]}. "
            f"Remove them, or start with the line `{role.name}`."
        )
    rounded = [name for name in ids if re.fullmatch(ROUNDED, name)]
    if rounded:
        raise DataError(f"{file.name} holds {rounded[0]}, an id that was rounded as a number. Export the ids as text.")
    # As `id_expression` reads a column: 53.0 is 53, unless other ids have fractions.
    has_fractions = any(re.fullmatch(r"-?\d+\.0*[1-9]\d*", name) for name in ids)
    return ids if has_fractions else [re.sub(r"^(-?\d+)\.0+$", r"\1", name) for name in ids]
