"""Finished runs, one JSON line each, so that a table is made once and can be made in parts."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from filelock import FileLock
from typer import Option

Row = dict[str, Any]


@dataclass(frozen=True)
class Results:
    path: Path
    again: bool = False

    def rows(self, **key: Any) -> list[Row]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [row for row in map(json.loads, lines) if key.items() <= row.items()]

    def once(self, key: Row, run: Callable[[], Iterable[Row]]) -> list[Row]:
        """The rows with this key, from `run` unless they are there already."""
        if self.again or not self.rows(**key):
            new_rows = [key | row for row in run()]
            with FileLock(self.path.with_suffix(".lock")):  # Another process may be making another part.
                other_rows = [row for row in self.rows() if not key.items() <= row.items()]
                lines = sorted(f"{json.dumps(row)}\n" for row in other_rows + new_rows)
                self.path.write_text("".join(lines))
        return self.rows(**key)


@dataclass(frozen=True)
class Kept:
    """The flags that say where results are kept."""

    folder: Annotated[Path, Option("--results", help="Where finished runs are kept.")] = Path("benchmarks/results")
    again: Annotated[bool, Option("--again", help="Repeat finished runs, as after a change to the code.")] = False

    def results(self, table: str) -> Results:
        return Results(self.folder / f"{table}.jsonl", self.again)


def digest(*arrays: np.ndarray) -> str:
    """Tells two logs of one name apart."""
    return hashlib.sha256(np.concatenate(arrays).data).hexdigest()[:12]
