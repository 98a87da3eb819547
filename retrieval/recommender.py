"""Serving a bundle in process."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Self, Unpack

import numpy as np

from retrieval.answer import Answer, Recommendation
from retrieval.errors import QueryError
from retrieval.networks import OnnxNetworks
from retrieval.pipeline import Pipeline
from retrieval.query import Device, History, Options, id_list, make_query
from retrieval.search.selection import top_k
from retrieval.steps.clustering import directions
from retrieval.steps.describe import recommendations
from retrieval.steps.subject import resolve
from retrieval.storage.bundle import Bundle


class Recommender:
    """Answers queries from a bundle, on ONNX Runtime. Make one with `load`; threads can share it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    @classmethod
    def load(cls, bundle: str | PathLike[str] = "artifacts/bundle", *, device: Device = "auto") -> Self:
        """Verify and open a bundle. `auto` uses CUDA where it works, and the CPU elsewhere."""
        return cls(open_pipeline(Path(bundle), device))

    @property
    def device(self) -> str:
        """Where the networks run: `cpu` or `cuda`."""
        return self._pipeline.networks.device

    def recommend(
        self, user: str | int | None = None, history: History = (), *, k: int = 50, **options: Unpack[Options]
    ) -> Answer:
        """The k best items for a user, for a history of items or (item, time) pairs, or for both."""
        return self._pipeline.answer(make_query(user, history, k=k, **options))

    def rank(
        self, candidates: Iterable[str | int], user: str | int | None = None, history: History = ()
    ) -> list[Recommendation]:
        """Every candidate, best first, with its overall score. Those that the bundle lacks come last, at −inf."""
        query, ids, bundle = make_query(user, history), id_list("candidates", candidates), self._pipeline.bundle
        rows = bundle.catalogue.ids.find(ids)
        (scores,) = self._pipeline.scores([(resolve(bundle, query), rows)])
        titles = bundle.catalogue.titles.take(rows.clip(0))
        return [
            Recommendation(ids[place], titles[place] if rows[place] >= 0 else None, rank, float(scores[place]), 0)
            for rank, place in enumerate(np.argsort(-scores, kind="stable"), 1)
        ]

    def similar(self, item: str | int, *, k: int = 10) -> list[Recommendation]:
        """The k items nearest to this one, scored by the cosine of their vectors."""
        (item,), k = id_list("item", [item]), make_query(k=k).k
        bundle = self._pipeline.bundle
        row = bundle.catalogue.ids.row(item)
        if row < 0:
            raise QueryError(f"Item {item!r:.60} is not in the catalogue. Give an id from the log.")
        units = directions(bundle.index.vectors, bundle.spec.dim)
        others = np.arange(len(units)) != row
        rows, scores = top_k((units @ units[row])[None], others, min(k, len(units) - 1))
        return recommendations(bundle.catalogue, rows[0], scores[0], np.zeros_like(rows[0]))


def open_pipeline(folder: Path, device: Device = "auto") -> Pipeline:
    return Pipeline(Bundle.load(folder), OnnxNetworks(folder, device))
