"""The flags that advice offers, written so that they can be pasted into a shell."""

import re
import shlex

import duckdb

from retrieval.tables.sql import identifier


def flag_with(flag: str, value: str) -> str:
    """Return a `flag` followed by its `value`, quoted for a shell."""
    return f"{flag} {shlex.quote(value)}"


def condition_flag(flag: str, condition: str) -> str:
    """Return a `flag` followed by an SQL `condition`, in double quotes where those are safe, as they read better."""
    shell_would_act = re.search(r'["$`!\\]', condition)
    return flag_with(flag, condition) if shell_would_act else f'{flag} "{condition}"'


def column_in_sql(name: str) -> str:
    """Return a column's `name` as a condition must spell it, with quotes only if it needs them."""
    keywords = duckdb.execute(
        "FROM duckdb_keywords() WHERE keyword_name = ? AND keyword_category != 'unreserved'", [name.lower()]
    )
    is_reserved = bool(keywords.fetchall())
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not is_reserved else identifier(name)
