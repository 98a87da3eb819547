"""From some users to columns of their recommendations, on this machine's cores."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import numpy as np
from msgspec import structs

from client.commands.flags import ENSEMBLE, STEPS, Place
from retrieval.pipeline import Pipeline
from retrieval.query import Query
from retrieval.steps.describe import numbered_owners
from retrieval.wire import batched

if TYPE_CHECKING:
    from client.paths import Ensemble, Steps

_USERS_AT_ONCE = 256
_ROWS_AT_ONCE = 200_000


@dataclass
class Part:
    """The lists of some users. `columns` holds their items, titles, scores and interests, end to end."""

    users: list[str]
    lengths: list[int] = field(default_factory=list)
    columns: list[list[np.ndarray]] = field(default_factory=list)
    fallbacks: int = 0
    fault: str | None = None


class Scorer:
    def __init__(self, place: Place, template: Query, titles: bool) -> None:
        self.engine, self._path, self._template, self._titles = place.open(), place.paths[-1], template, titles
        self._names: list[np.ndarray] = []

    def __call__(self, users: list[str]) -> Part:
        part = Part(users)
        for queries in batched(structs.replace(self._template, user=user) for user in users):
            if self._path == ENSEMBLE:
                self._add_answers(part, cast("Ensemble", self.engine), queries)
            elif self._path == STEPS:
                self._add_slates(part, cast("Steps", self.engine).pipeline(), queries)
            else:
                self._add_slates(part, cast(Pipeline, self.engine), queries)
        return part

    def _add_slates(self, part: Part, pipeline: Pipeline, queries: list[Query]) -> None:
        """Rows go straight to columns, without an object for each item."""
        bundle, subjects = pipeline.bundle, list(map(pipeline.subject, queries))
        if not self._names:
            titles = bundle.catalogue.titles.take() if self._titles else [None] * len(bundle.catalogue)
            self._names = [np.array(texts, object) for texts in (bundle.catalogue.ids.take(), titles)]
        slates = list(pipeline.slates(subjects))
        own = [(slate.rows, slate.scores, numbered_owners(bundle, slate)) for slate in slates]
        rows, scores, owners = map(np.concatenate, zip(*own, strict=True))
        part.lengths += [len(slate.rows) for slate in slates]
        part.columns.append([*(names[rows] for names in self._names), scores, owners])
        part.fallbacks += sum(slate.interests is None for slate in slates)
        part.fault = next(filter(None, (subject.present.fault for subject in subjects)), part.fault)

    def _add_answers(self, part: Part, server: "Ensemble", queries: list[Query]) -> None:
        answers = server.answers(queries)
        items = [item for answer in answers for item in answer.items]
        kinds = {"item": object, "title": object, "score": float, "interest": int}
        part.lengths += [len(answer.items) for answer in answers]
        part.columns.append([np.array([getattr(item, name) for item in items], kind) for name, kind in kinds.items()])
        part.fallbacks += sum(answer.fallback for answer in answers)
        part.fault = next((answer.notes[-1] for answer in answers if answer.degraded), part.fault)


def shares(users: Sequence[str], k: int) -> list[list[str]]:
    """The same for any number of workers, so that they all give the same scores to the last digit."""
    size = min(_USERS_AT_ONCE, _ROWS_AT_ONCE // k)
    return [list(users[start : start + size]) for start in range(0, len(users), size)]


def in_threads(scorer: Scorer, groups: list[list[str]], workers: int) -> Iterator[Part]:
    """In order, and only a few ahead of the reader."""
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[Part]] = deque()
        for users in groups:
            waiting.append(pool.submit(scorer, users))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
