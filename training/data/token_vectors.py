"""Pretrained vectors of words or entities: on each line a token and its numbers, as in GloVe's files."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from retrieval.errors import DataError
from retrieval.tables.files import File, empty, open_text
from retrieval.tables.mind import malformed


@dataclass(frozen=True)
class TokenVectors:
    """The `vectors` `[tokens, width]` that some `rows` of an embedding table start from."""

    rows: list[int]
    vectors: np.ndarray


def read_token_vectors(file: File, wanted: Mapping[str, int], encoding: str = "utf-8") -> TokenVectors:
    """Read the vectors of some tokens.

    Args:
        file: A text file in GloVe's or word2vec's format.
        wanted: The row of each token in the embedding table, from 1. Where the file lacks a token in lower case, the
            first spelling of it with capitals stands in.
        encoding: The file's encoding.
    """
    if not file.is_file():
        raise DataError(f"There is no file at {file}. Check the path.")
    vector_of_row: dict[int, np.ndarray] = {}
    width = 0  # Unknown until the first vector, which is therefore read whether or not it is wanted.
    with open_text(file, encoding) as text:
        for line_number, line in enumerate(text, 1):
            if line.isspace() or (not width and _is_shape(line)):
                continue
            token = line.split(maxsplit=1)[0]
            row = wanted.get(token) or wanted.get(token.lower())
            is_needed = row is not None and (token in wanted or row not in vector_of_row)
            if width and not is_needed:
                continue
            cells = line.split()[1:]
            width = width or len(cells)
            if len(cells) > width and not _numbers(cells[:1]).size:
                continue  # A token with spaces in it, which no title is split into.
            vector = _numbers(cells)
            if not width or len(vector) != width:
                raise malformed(file, line_number, f"is not a token and {width or 'its'} numbers")
            if row is not None:
                vector_of_row[row] = vector
    if not width:
        raise empty(file)
    vectors = np.array(list(vector_of_row.values()), np.float32).reshape(len(vector_of_row), width)
    return TokenVectors(list(vector_of_row), vectors)


def _is_shape(line: str) -> bool:
    """Whether a line is the table's two sizes, with which word2vec's format opens."""
    cells = line.split()
    return len(cells) == 2 and all(cell.isdecimal() for cell in cells)


def _numbers(cells: list[str]) -> np.ndarray:
    """Return the `cells` as numbers, or an empty array unless all are finite numbers."""
    try:
        numbers = np.array(cells, np.float32)
    except ValueError:
        return np.empty(0)
    return numbers if np.isfinite(numbers).all() else np.empty(0)
