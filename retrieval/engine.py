"""The one implementation of a query, for validation, evaluation, `batch` and every way of serving.

history → encode → cluster → weigh → candidates → score → allocate → explain
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retrieval.answer import Answer, Recommendations
from retrieval.bundle import Bundle
from retrieval.catalogue import Lists
from retrieval.cluster import cluster
from retrieval.explain import explain, tabulate
from retrieval.exposure import fair_lifts
from retrieval.history import History, HistoryBatch, resolve, windows
from retrieval.interests import read_interests
from retrieval.live import Live
from retrieval.networks import Networks, Tensors
from retrieval.query import Query
from retrieval.select import Batch, Results, overall_scores, select
from retrieval.snapshot import Snapshot
from retrieval.wire import batched, in_parts

StepDone = Callable[[str], None]
_SURVEYED = 256


def _unobserved(step: str) -> None:
    pass


@dataclass(frozen=True)
class Engine:
    bundle: Bundle
    networks: Networks
    live: Live | None = None

    def run(self, queries: Sequence[Query], done: StepDone = _unobserved) -> Results:
        """One query is a batch of one. `done` hears of each step as it ends, for timing."""
        snapshot, histories = self.look_up(queries)
        return select(self.weigh(snapshot, histories, done))

    def look_up(self, queries: Sequence[Query]) -> tuple[Snapshot, list[History]]:
        if (live := self.live) is None:
            return (snapshot := Snapshot.of(self.bundle)), [resolve(snapshot, query) for query in queries]
        snapshot, recorded = live.look(
            [query.user for query in queries], self.fair_lifts, timely=live.needs_time(queries)
        )
        return snapshot, [resolve(snapshot, *pair) for pair in zip(queries, recorded, strict=True)]

    def snapshot(self, queries: Sequence[Query] = ()) -> Snapshot:
        """As these queries need it, without their users' events."""
        if (live := self.live) is None:
            return Snapshot.of(self.bundle)
        return live.look([], self.fair_lifts, timely=live.needs_time(queries))[0]

    def weigh(self, snapshot: Snapshot, each: Sequence[History], done: StepDone = _unobserved) -> Batch:
        histories = HistoryBatch.of(each)
        tensors = self.tensors(histories, done, snapshot.bundle)
        return Batch(snapshot, histories, read_interests(snapshot.bundle, histories, tensors))

    def tensors(self, histories: HistoryBatch, done: StepDone = _unobserved, bundle: Bundle | None = None) -> Tensors:
        """`bundle` is a snapshot's, where the histories may have items that this engine's own lacks."""
        tensors = windows(bundle or self.bundle, histories)
        done("lookup")
        tensors |= self.networks.run("encoder", tensors)
        done("encoder")
        tensors |= cluster(self.bundle, histories.queries, tensors)
        done("clustering")
        tensors |= self.networks.run("weights", tensors)
        done("weights")
        return tensors

    def answer(self, query: Query, done: StepDone | None = None) -> Answer:
        answer = explain(self.run([query], done or _unobserved), 0)
        (done or _unobserved)("retrieve")
        return answer

    def table(self, users: Iterable[str | int], template: Query, titles: bool = False) -> Recommendations:
        return in_parts(users, template, titles, lambda some: self.tabulate(some, titles))

    def tabulate(self, queries: Sequence[Query], titles: bool) -> Recommendations:
        return tabulate(self.run(queries), titles)

    def batches(self, histories: Iterable[History]) -> Iterator[Batch]:
        """For histories that no store adds to."""
        return (self.weigh(Snapshot.of(self.bundle), some) for some in batched(histories))

    def scores(self, cases: Iterable[tuple[History, np.ndarray]]) -> Iterator[np.ndarray]:
        """The overall scores of each history's given catalogue rows."""
        for some in batched(cases):
            (batch,) = self.batches(history for history, _ in some)
            yield from overall_scores(batch, Lists.of([rows for _, rows in some]))

    def fair_lifts(
        self,
        rows: np.ndarray,
        tables: Sequence[np.ndarray],
        rates: Sequence[float],
        histories: Sequence[History] | None = None,
    ) -> list[float]:
        """As `exposure.fair_lifts` finds them, by default on a fixed sample of the bundle's users."""
        own = self.bundle.histories
        query = Query(k=int(np.clip(len(self.bundle.catalogue) // 10, 1, 50)), order="score")
        if histories is None:
            histories = [History.stored(query, own, user) for user in range(0, len(own), len(own) // _SURVEYED + 1)]
        asked = (history._replace(query=query) for history in histories if len(history.items))
        return fair_lifts(Engine(self.bundle.without_ranker(), self.networks).batches(asked), rows, tables, rates)

    def warm_ups(self) -> dict[str, Query]:
        """Queries that between them load each kernel and library that a query can need."""
        some: list[Any] = self.bundle.catalogue.ids.take(slice(8))
        rare = Query(history=some, include_seen=True, clustering="kmeans", interests=2, allow=some)
        return {"usual": Query(history=some, include_seen=True), "rare": rare, "stranger": Query()}

    @property
    def where(self) -> str:
        return f"in process, on {self.networks.device}"

    def users(self) -> list[str]:
        """The bundle's but for the forgotten, and then those that only the store knows."""
        users, (snapshot, _) = self.bundle.histories.users.take(), self.look_up([])
        users = [user for user in users if user not in snapshot.forgotten]
        return users + ([] if self.live is None else self.live.other_users())
