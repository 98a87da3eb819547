"""Reading and writing the CSV files that the benchmarks and Polyrec's commands pass to one another."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from retrieval.model.catalogue import Catalogue, Histories


def read_records(path: Path) -> list[dict[str, str]]:
    """Return the rows of a CSV file, each as a dict by the names in its header."""
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    """Write a CSV file, and return its `path`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
    return path


def write_log(path: Path, catalogue: Catalogue, histories: Histories) -> Path:
    """Write `histories` as a log with the columns `user`, `item` and `time`, and return its `path`."""
    users = histories.users.take(histories.owners())
    items = catalogue.ids.take(histories.items)
    return write_csv(path, ["user", "item", "time"], zip(users, items, histories.times, strict=True))
