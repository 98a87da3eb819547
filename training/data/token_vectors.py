"""Pretrained vectors of words or entities: on each line a token and its numbers, as in GloVe's files."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from retrieval.errors import DataError
from retrieval.tables.files import File, empty, open_text
from retrieval.tables.mind import malformed


@dataclass(frozen=True)
class TokenVectors:
    rows: list[int]
    vectors: np.ndarray


def read_token_vectors(file: File, wanted: Mapping[str, int], encoding: str = "utf-8") -> TokenVectors:
    """The vectors of the tokens in `wanted`, which gives their rows. A cased one stands in for its lower case."""
    if not file.is_file():
        raise DataError(f"There is no file at {file}. Check the path.")
    found: dict[int, np.ndarray] = {}
    width = 0
    with open_text(file, encoding) as text:
        for number, line in enumerate(text, 1):
            head = line.split(maxsplit=1)
            if not head or (not width and len(line.split()) == 2 and "".join(line.split()).isdecimal()):
                continue  # word2vec's format opens with the table's shape.
            row = wanted.get(head[0]) or wanted.get(head[0].lower())
            if width and (row is None or (row in found and head[0] not in wanted)):
                continue
            cells = line.split()[1:]
            width = width or len(cells)
            if len(cells) > width and not _numbers(cells[:1]).size:
                continue  # A token with spaces in it, which no title is split into.
            if len(vector := _numbers(cells)) != width or not width:
                raise malformed(file, number, f"is not a token and {width or 'its'} numbers")
            if row is not None:
                found[row] = vector
    if not width:
        raise empty(file)
    return TokenVectors(list(found), np.array(list(found.values()), np.float32).reshape(len(found), width))


def _numbers(cells: list[str]) -> np.ndarray:
    """Empty unless all are finite numbers."""
    try:
        numbers = np.array(cells, np.float32)
    except ValueError:
        return np.empty(0)
    return numbers if np.isfinite(numbers).all() else np.empty(0)
