"""Memory-mapped arrays, and columns of text stored as such."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np


def save_arrays(folder: Path, prefix: str, **arrays: np.ndarray) -> None:
    for name, array in arrays.items():
        np.save(folder / f"{prefix}.{name}.npy", array, allow_pickle=False)


def load_arrays(folder: Path, prefix: str, *names: str) -> list[np.ndarray]:
    # Indexing a plain view is several times faster than indexing numpy's memmap subclass.
    return [np.asarray(np.load(folder / f"{prefix}.{name}.npy", mmap_mode="r")) for name in names]


def read_only(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """A view with a mapped array's flags, so that numba compiles one kernel for both."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


@dataclass(frozen=True)
class Ids:
    """Distinct ids by row, as fixed-width UTF-8, with the order that sorts them."""

    values: np.ndarray
    order: np.ndarray

    @classmethod
    def of(cls, ids: Iterable[str]) -> Self:
        values = np.array([text.encode() for text in ids], dtype=np.bytes_)
        return cls(values, np.argsort(values, kind="stable"))

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice = slice(None)) -> list[str]:
        return list(map(bytes.decode, self.values[rows].tolist()))

    def row(self, name: str) -> int:
        """`find` for one id, at a third of the cost."""
        encoded = name.encode()
        place = self.values.searchsorted(np.array(encoded, self.values.dtype), sorter=self.order)
        found = place < len(self.values) and self.values.item(self.order.item(place)) == encoded
        return self.order.item(place) if found else -1

    def find(self, ids: Sequence[str]) -> np.ndarray:
        """The row of each id, or -1."""
        if not ids or not len(self):
            return np.full(len(ids), -1)
        encoded = [text.encode() for text in ids]
        places = self.values.searchsorted(np.array(encoded, dtype=self.values.dtype), sorter=self.order)
        rows = self.order.take(places, mode="clip")
        # Compared as Python bytes, since the fixed width above cuts a longer id short.
        found = [have == want for have, want in zip(self.values[rows].tolist(), encoded, strict=True)]
        return np.where(found, rows, -1)

    def save(self, folder: Path, prefix: str) -> None:
        save_arrays(folder, prefix, ids=self.values, order=self.order)

    @classmethod
    def load(cls, folder: Path, prefix: str) -> Self:
        return cls(*load_arrays(folder, prefix, "ids", "order"))


@dataclass(frozen=True)
class Texts:
    """Text of any length by row. Empty text reads back as None."""

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        encoded = [(text or "").encode() for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: np.ndarray | None = None) -> list[str | None]:
        if not len(self.data):
            return [None] * len(self if rows is None else rows)
        spans: Iterable[tuple[int, int]]
        if rows is None:
            spans = pairwise(self.offsets.tolist())
        else:
            spans = zip(self.offsets[rows].tolist(), self.offsets[1:][rows].tolist(), strict=True)
        data = self.data.data
        return [str(data[start:end], "utf-8") if end > start else None for start, end in spans]

    def save(self, folder: Path, prefix: str) -> None:
        save_arrays(folder, prefix, text=self.data, offsets=self.offsets)

    @classmethod
    def load(cls, folder: Path, prefix: str) -> Self:
        return cls(*load_arrays(folder, prefix, "text", "offsets"))
