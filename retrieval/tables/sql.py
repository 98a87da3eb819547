"""Putting users' text into SQL, and DuckDB's errors into messages."""

import glob
from collections.abc import Iterable


def literal(text: str) -> str:
    """SQL for a string with this `text`."""
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    """SQL for strings with these `texts`, between commas."""
    return ", ".join(map(literal, texts))


def identifier(name: str) -> str:
    """SQL for the column or the table with this `name`."""
    return '"' + name.replace('"', '""') + '"'


def file_list(paths: Iterable[str]) -> str:
    """SQL for a list of the files at these `paths`, none of which DuckDB may take for a glob."""
    return f"[{literals(map(glob.escape, paths))}]"


def first_line(error: Exception) -> str:
    """What a DuckDB `error` says, without its kind and its last stop."""
    line = str(error).partition("\n")[0]
    return line.partition("Error: ")[2].rstrip(".!")[:300]
