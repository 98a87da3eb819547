"""Zip files and workbooks. Each is read as a folder, whose files are its members or its sheets."""

import csv
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from retrieval.errors import DataError
from retrieval.tables.files import WORKBOOKS, find_files, named_as_table, starts_with
from retrieval.tables.names import listed

SHEET = ".sheet"


def unpacked(path: Path, scratch: Path) -> dict[Path, Path]:
    """Each file to read, with the name that the user knows it by. `book.xlsx/Orders` names one sheet or member."""
    holder = next((parent for parent in path.parents if parent.is_file()), None)
    found: dict[Path, Path] = {}
    for number, file in enumerate([holder] if holder else find_files(path)):
        if not starts_with(file, b"PK\x03\x04") and not starts_with(file, b"\xd0\xcf\x11\xe0"):
            found[file] = file
            continue
        try:
            found |= _members(file, file, scratch / f"archive{number}")
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise DataError(f"Cannot unpack {file}: {error}. Copy it again, or unpack it yourself.") from None
    chosen = {file: name for file, name in found.items() if not holder or path in (name, *name.parents)}
    if not chosen:
        others = f" It has {listed(list(map(str, found.values())))}." if found else ""
        raise DataError(f"There is no table at {path}.{others}")
    return chosen


def _members(file: Path, name: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    folder.mkdir()
    if starts_with(file, b"PK"):
        with zipfile.ZipFile(file) as archive:
            members = sorted(own.filename for own in archive.infolist() if own.file_size)
            if not any(own.startswith(("xl/workbook.", "content.xml")) for own in members):
                for number, member in enumerate(filter(lambda own: named_as_table(Path(own)), members)):
                    yield Path(archive.extract(member, folder / str(number))), name / member
                if not any(folder.iterdir()):
                    for member in (own for own in members if own.endswith(WORKBOOKS) and not own.startswith("_")):
                        book = Path(archive.extract(member, folder))
                        yield from _members(book, name / member, book.with_suffix(".sheets"))
                return
    yield from _sheets(file, name, folder)


def _sheets(file: Path, name: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            shown = [own.name for own in book.sheets_metadata if own.visible == SheetVisibleEnum.Visible]
            sheets = [sheet for sheet in map(book.get_sheet_by_name, shown) if sheet.height]
            # Beside a table, one row or column is a page of notes.
            for number, sheet in enumerate([own for own in sheets if min(own.width, own.height) > 1] or sheets):
                rows = sheet.to_python(skip_empty_area=False)
                # Cells merged downwards share the top one's value, which is how pandas writes an index.
                for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[column : column + 1] = rows[top][column : column + 1]
                left = sheet.start[1] if sheet.start else 0
                with (copy := folder / f"{number}{SHEET}").open("w", encoding="utf-8", newline="") as out:
                    csv.writer(out).writerows(map(_cell, row[left:]) for row in rows)
                yield copy, name / sheet.name
    except CalamineError as error:
        raise DataError(f"Cannot read the workbook {name}: {error}. Save it as CSV.") from None


def _cell(value: object) -> object:
    """A workbook holds every number as a float, of 15 digits."""
    return f"{value:.15G}" if isinstance(value, float) else value
