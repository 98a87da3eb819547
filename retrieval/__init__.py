"""Polyrec's serving core: `Recommender.load("artifacts/bundle").recommend(user="42", k=50)`."""

from typing import TYPE_CHECKING

from retrieval.answer import (
    Answer,
    Audience,
    HomePage,
    Interest,
    Member,
    NamePart,
    Recommendation,
    Recommendations,
    Row,
)
from retrieval.errors import PolyrecError
from retrieval.store.recording import Receipt
from retrieval.store.verbs import Store

if TYPE_CHECKING:
    from retrieval.recommender import Recommender

__all__ = [
    "Answer",
    "Audience",
    "HomePage",
    "Interest",
    "Member",
    "NamePart",
    "PolyrecError",
    "Receipt",
    "Recommendation",
    "Recommendations",
    "Recommender",
    "Row",
    "Store",
]


def __getattr__(name: str) -> object:
    # numba and ONNX Runtime take most of a second to load, which `--help` should not wait for.
    if name == "Recommender":
        from retrieval.recommender import Recommender

        return Recommender
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
