"""The names and the batch size that a Triton server and its clients must agree on."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, TypeVar, get_args

import numpy as np

_T = TypeVar("_T")

Step = Literal["lookup", "encoder", "clustering", "weights", "retrieve"]
STEP_NAMES: tuple[Step, ...] = get_args(Step)

ENSEMBLE = "polyrec"
QUERY = "query"
ANSWER = "answer"
SUBJECT = "subject"
"""The tensor that carries a query and its whole history from lookup to the later steps."""
MAX_BATCH = 64
BAD_QUERY = "Bad query"
"""How the message of a refused query starts."""


def step_model(step: str, bundle_id: str) -> str:
    """Steps carry their bundle's id, so that no request can pass through parts of two bundles."""
    return f"{step}_{bundle_id}"


def text_column(texts: Iterable[bytes]) -> np.ndarray:
    """A string tensor `[batch, 1]`."""
    return np.array([[text] for text in texts], object)


def batched(values: Iterable[_T]) -> Iterator[list[_T]]:
    iterator = iter(values)
    while batch := list(islice(iterator, MAX_BATCH)):
        yield batch
