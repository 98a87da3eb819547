"""The names and the batch size that a Triton server and its clients must agree on."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

_T = TypeVar("_T")

ENSEMBLE = "polyrec"
QUERY = "query"
ANSWER = "answer"
MAX_BATCH = 64
BAD_QUERY = "Bad query"
"""How the message of a refused query starts."""


def step_model(step: str, bundle_id: str) -> str:
    """Steps carry their bundle's id, so that no request can pass through parts of two bundles."""
    return f"{step}_{bundle_id}"


def batched(values: Iterable[_T]) -> Iterator[list[_T]]:
    iterator = iter(values)
    while batch := list(islice(iterator, MAX_BATCH)):
        yield batch
