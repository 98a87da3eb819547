"""Finding the eligible items with the largest inner product: exactly, or through hnswlib's graph."""

from retrieval.index.exact import ExactIndex, Index, Scopes, Search
from retrieval.index.graph import Breadth, GraphIndex
from retrieval.index.grown import GrownIndex, SpareRows, by_direction

__all__ = [
    "Breadth",
    "ExactIndex",
    "GraphIndex",
    "GrownIndex",
    "Index",
    "Scopes",
    "Search",
    "SpareRows",
    "by_direction",
]
