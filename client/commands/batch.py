"""Recommendations for many users, as one CSV file."""

import csv
from collections.abc import Iterable
from pathlib import Path

from retrieval.answer import Answer
from retrieval.errors import DataError
from retrieval.reading.files import open_text
from retrieval.reading.layout import TITLE_ROWS
from retrieval.reading.names import USER
from retrieval.storage.files import writing_text


def read_users(path: Path) -> list[str]:
    """One id on each line, under an optional header such as `user`."""
    with open_text(path, "utf-8") as text:
        rows = [cells for row in csv.reader(text) if (cells := [cell.strip() for cell in row if cell.strip()])]
    if any(len(row) > 1 for row in rows):
        raise DataError(f"{path} has several columns. Give one user id on each line.")
    users = [row[0] for row in rows]
    if USER.matches(users[:1]):
        users = users[1:]
    elif header := USER.matches(users[:TITLE_ROWS]):
        raise DataError(f"{path} has lines above its header, {header[0]}. Remove them, or start with the line `user`.")
    if not users:
        raise DataError(f"{path} is empty. Give one user id on each line.")
    return list(dict.fromkeys(users))


def write_recommendations(answers: Iterable[Answer], out: Path) -> int:
    """Returns how many of the users got the popular items."""
    unknown = 0
    with writing_text(out) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["user", "item", "rank", "score", "interest"])
        for answer in answers:
            unknown += answer.fallback
            writer.writerows((answer.user, i.item, i.rank, f"{i.score:.6g}", i.interest) for i in answer.items)
    return unknown
