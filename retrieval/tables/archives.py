"""Zip files and workbooks. Each is read as a folder, whose files are its members or its sheets."""

import csv
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from retrieval.errors import DataError
from retrieval.tables.files import OLD_WORKBOOK, WORKBOOKS, ZIP, TableFile, named_as, named_as_table, starts_with

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

SHEET = ".sheet"
"""The suffix of a sheet's copy, which is CSV in UTF-8."""


def unpacked(files: Sequence[TableFile], scratch: Path) -> list[TableFile]:
    """These `files`, with each archive replaced by copies of its tables, which go into the folder `scratch`."""
    tables = []
    for number, file in enumerate(files):
        if not starts_with(file.path, ZIP) and not starts_with(file.path, OLD_WORKBOOK):
            tables.append(file)
            continue
        try:
            tables += _tables_in(file, scratch / f"archive{number}")
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise DataError(f"Cannot unpack {file.name}: {error}. Copy it again, or unpack it yourself.") from None
    return tables


def _tables_in(archive: TableFile, folder: Path) -> Iterator[TableFile]:
    folder.mkdir()
    return _sheets(archive, folder) if _is_workbook(archive.path) else _members(archive, folder)


def _is_workbook(archive: Path) -> bool:
    """Whether an archive is a workbook. Newer ones are zip files themselves, and are told by their members."""
    is_old_workbook = not starts_with(archive, ZIP)  # That is the only other kind of archive that gets here.
    return is_old_workbook or _has_member(archive, "xl/workbook.") or _is_open_document(archive)


def _is_open_document(archive: Path) -> bool:
    return starts_with(archive, ZIP) and _has_member(archive, "content.xml")


def _has_member(archive: Path, start_of_name: str) -> bool:
    with zipfile.ZipFile(archive) as zipped:
        return any(member.startswith(start_of_name) for member in zipped.namelist())


def _members(archive: TableFile, folder: Path) -> Iterator[TableFile]:
    """A zip's tables, or else the sheets of its workbooks."""
    with zipfile.ZipFile(archive.path) as zipped:
        members = sorted(member.filename for member in zipped.infolist() if member.file_size)
        tables = [member for member in members if named_as_table(Path(member))]
        workbooks = [member for member in members if named_as(Path(member), WORKBOOKS)]
        for number, member in enumerate(tables or workbooks):
            copy = TableFile(Path(zipped.extract(member, folder / str(number))), f"{archive.name}/{member}")
            if tables:
                yield copy
            else:
                yield from _tables_in(copy, folder / f"sheets{number}")


def _sheets(workbook: TableFile, folder: Path) -> Iterator[TableFile]:
    """A workbook's visible sheets."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    can_read_merges = not _is_open_document(workbook.path)  # calamine refuses to read those of an .ods file.
    try:
        with workbook.path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=can_read_merges) for name in visible]
            sheets = [sheet for sheet in sheets if sheet.height]
            # A sheet of one row or one column is taken for notes, unless there is no other.
            tables = [sheet for sheet in sheets if min(sheet.width, sheet.height) > 1]
            for number, sheet in enumerate(tables or sheets):
                copy = folder / f"{number}{SHEET}"
                with copy.open("w", encoding="utf-8", newline="") as out:
                    csv.writer(out).writerows(_rows(sheet, can_read_merges))
                yield TableFile(copy, f"{workbook.name}/{sheet.name}")
    except CalamineError as error:
        raise DataError(f"Cannot read the workbook {workbook.name}: {error}. Save it as CSV.") from None


def _rows(sheet: "CalamineSheet", can_read_merges: bool) -> Iterator[list[object]]:
    """The rows of a `sheet` as they are to be written to CSV, without any empty columns on the left."""
    rows = sheet.to_python(skip_empty_area=False)
    # Cells merged downwards share the top one's value, which is how pandas writes an index.
    merged_ranges = sheet.merged_cell_ranges if can_read_merges else None
    for (top, column), (bottom, _) in merged_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    first_column = sheet.start[1] if sheet.start else 0
    for row in rows:
        # A workbook holds every number as a float of 15 digits, so the id 53 must not be written as 53.0.
        yield [f"{value:.15G}" if isinstance(value, float) else value for value in row[first_column:]]
