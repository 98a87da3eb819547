"""A file of ids, one on each line."""

import csv
import re
import tempfile
from pathlib import Path

from retrieval.errors import DataError
from retrieval.tables.archives import unpacked
from retrieval.tables.files import open_text, starts_with
from retrieval.tables.layout import TITLE_ROWS
from retrieval.tables.names import Role, is_known, listed, plain

ROUNDED = r"\d([.,]\d+)?[eE]\+\d+|(\d{17,}|9\d{15})\.0"


def read_ids(path: Path, role: Role) -> list[str]:
    """The distinct ids, under an optional header such as `user`."""
    rows = _rows(path)
    ids = [row[0] for row in rows]
    names = re.split("[;\t]", "".join(ids[:1]))
    if any(len(row) > 1 for row in rows) or (len(names) > 1 and any(map(is_known, names))):
        raise DataError(f"{path} has several columns. Give one {role.name} id on each line.")
    if role.fits(names[0]) or plain(names[0]) == "id":
        ids = ids[1:]
    elif header := role.matches(ids[:TITLE_ROWS]):
        raise DataError(
            f"{path} has lines above its header, {header[0]}. Remove them, or start with the line `{role.name}`."
        )
    if not ids:
        raise DataError(f"{path} is empty. Give one {role.name} id on each line.")
    if rounded := next(filter(re.compile(ROUNDED).fullmatch, ids), None):
        raise DataError(f"{path} holds {rounded}, an id that was rounded as a number. Export the ids as text.")
    if not any(re.fullmatch(r"-?\d+\.0*[1-9]\d*", own) for own in ids):  # As `id_expression` reads a column.
        ids = [re.sub(r"^(-?\d+)\.0+$", r"\1", own) for own in ids]
    return list(dict.fromkeys(ids))


def _rows(path: Path) -> list[list[str]]:
    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:
        file, *others = files = unpacked(path, Path(scratch))
        if others:
            raise DataError(f"{path} holds {listed(list(map(str, files.values())))}. Name one.")
        if starts_with(file, b"PAR1"):
            raise DataError(f"{path} is Parquet. Save its ids as text, one on each line.")
        with open_text(file, "utf-8", files[file]) as text:
            return [cells for row in csv.reader(text) if (cells := [cell.strip() for cell in row if cell.strip()])]
