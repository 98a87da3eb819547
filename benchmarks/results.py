"""Finished runs, kept as lines of JSON, so that a slow table is made once and can be made in parts."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
from filelock import FileLock
from typer import Option

Row: TypeAlias = dict[str, Any]
"""The fields that identify a run, which are its key, and the figures that it measured."""


@dataclass(frozen=True)
class Results:
    """One benchmark's file of rows. With `again`, finished runs are repeated and their rows are replaced."""

    path: Path
    again: bool = False

    def rows(self, **key: Any) -> list[Row]:
        """Return the rows that have all of these fields and values."""
        if not self.path.exists():
            return []
        rows = [json.loads(line) for line in self.path.read_text().splitlines()]
        return [row for row in rows if _has_key(row, key)]

    def once(self, key: Row, measure: Callable[[], Iterable[Row]]) -> list[Row]:
        """Return the rows with this `key`. If there are none yet, call `measure` and save its rows under the key."""
        if self.again or not self.rows(**key):
            new_rows = [key | row for row in measure()]
            with FileLock(self.path.with_suffix(".lock")):  # Another process may be making another part.
                other_rows = [row for row in self.rows() if not _has_key(row, key)]
                lines = sorted(f"{json.dumps(row)}\n" for row in other_rows + new_rows)
                self.path.write_text("".join(lines))
        return self.rows(**key)


@dataclass(frozen=True)
class ResultFlags:
    """The flags of every benchmark that keeps its results."""

    folder: Annotated[Path, Option("--results", help="Keep finished runs in this folder.")] = Path("benchmarks/results")
    again: Annotated[bool, Option("--again", help="Repeat finished runs, as after a change to the code.")] = False

    def open(self, benchmark: str) -> Results:
        """Return the results of the benchmark with this name."""
        return Results(self.folder / f"{benchmark}.jsonl", self.again)


def digest(*arrays: np.ndarray) -> str:
    """Return a short hash of the `arrays`, which tells two logs of one name apart."""
    return hashlib.sha256(np.concatenate(arrays).data).hexdigest()[:12]


def _has_key(row: Row, key: Row) -> bool:
    return key.items() <= row.items()
