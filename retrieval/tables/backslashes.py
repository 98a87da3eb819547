"""Files in which a backslash protects a quote or a separator, as MySQL, Spark and R write them.

A `copy` is a temporary copy of the user's file, which may be changed. Its `layout` has its separator, its columns, and
how many lines to `skip` above the data. `QUOTED` has the separators that quotes can protect.
"""

import csv
import mmap
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from retrieval.tables.files import TableFile
from retrieval.tables.layout import QUOTED, Layout
from retrieval.tables.table import open_quote

_SAMPLED_LINES = 1000


def escapes_with_backslashes(copy: Path, layout: Layout) -> bool:
    """Whether more lines of a UTF-8 `copy` fit its `layout` with backslashes as escapes than with them as text.

    A file is taken for standard CSV unless it shows otherwise, since `"C:\\"` is a whole field there.
    """
    if layout.separator not in QUOTED or not _has_backslash(copy):
        return False
    separator = re.escape(layout.separator)
    # A field is in quotes or is bare. The standard doubles a quote within it, and the other way puts a backslash first.
    standard = _row_pattern(rf' *"(?:[^"]|"")*" *|[^"{separator}]*', layout)
    escaped = _row_pattern(rf' *"(?:[^"\\]|\\.)*" *|(?:[^"\\{separator}]|\\.)*', layout)
    with copy.open(encoding="utf-8", newline="\n") as text:
        telling = (line.rstrip("\n") for line in text if '\\"' in line or f"\\{layout.separator}" in line)
        lines = list(islice(telling, _SAMPLED_LINES))
    fitting_escaped = sum(bool(escaped.fullmatch(line)) for line in lines)
    fitting_standard = sum(bool(standard.fullmatch(line)) for line in lines)
    return fitting_escaped > fitting_standard


def rewrite_without_backslashes(copy: TableFile, layout: Layout) -> None:
    """Turn a `copy` with this `layout` into standard CSV, with each row on the lines that it was on."""
    rewritten = copy.path.with_suffix(".standard")
    with (
        copy.path.open(encoding="utf-8", newline="\n") as text,
        rewritten.open("w", encoding="utf-8", newline="") as out,
    ):
        out.writelines(islice(text, layout.skip))
        writer = csv.writer(out, delimiter=layout.separator, lineterminator="\n")
        writer.writerows(_rows(text, copy.name, layout))
    rewritten.replace(copy.path)


def _has_backslash(copy: Path) -> bool:
    if not copy.stat().st_size:
        return False
    with copy.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"\\") >= 0


def _row_pattern(field: str, layout: Layout) -> re.Pattern[str]:
    """A pattern for a line with one `field`, itself a pattern, for each column of the `layout`."""
    return re.compile(f"(?:{field})(?:{re.escape(layout.separator)}(?:{field})){{{len(layout.columns) - 1}}}")


def _rows(lines: Iterator[str], name: str, layout: Layout) -> Iterator[list[str]]:
    """The rows of these `lines`. One that cannot be read becomes a row of one field, to be counted as malformed."""
    protected = "\"'\\\n" + layout.separator

    def keep_if_text(backslash: re.Match[str]) -> str:
        """Double a backslash that protects nothing, since Python's reader would drop that of `\\N` or `C:\\temp`."""
        return backslash[0] if backslash[1] in protected else f"\\{backslash[0]}"

    lines = (re.sub(r"\\(.)", keep_if_text, line) for line in lines)
    reader = csv.reader(lines, delimiter=layout.separator, escapechar="\\", skipinitialspace=True, strict=True)
    while True:
        first_line = reader.line_num + 1
        try:
            yield next(reader)
        except StopIteration:
            return
        except csv.Error:
            if reader.line_num > first_line:
                raise open_quote(f"line {layout.skip + first_line} of {name}") from None
            yield ["malformed"]
