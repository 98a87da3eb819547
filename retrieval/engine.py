"""The one implementation of a query, for validation, evaluation, `batch` and every way of serving.

history → encode → cluster → weigh → candidates → score → allocate → rules → explain

A *snapshot* is the bundle with the store laid over it, as of one moment. It never changes, so a query sees one state of
the store. A `Look` is a snapshot together with the events that the store has recorded for some users.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from retrieval.answer import Answer, HomePage, Recommendations
from retrieval.errors import QueryError
from retrieval.live import Live, Look
from retrieval.live.past import LATER_FIT, bundle_until, is_within_log, present_at
from retrieval.live.snapshot import Snapshot
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Lists
from retrieval.model.networks import Networks, Tensors
from retrieval.pipeline.batch import Batch, Results
from retrieval.pipeline.cluster import cluster
from retrieval.pipeline.encode import windows
from retrieval.pipeline.explain import explain, tabulate
from retrieval.pipeline.history import History, HistoryBatch, resolve
from retrieval.pipeline.home_page import home_page
from retrieval.pipeline.new_item_lift import fair_lifts, for_survey
from retrieval.pipeline.score import overall_scores
from retrieval.pipeline.select import select
from retrieval.pipeline.weigh import read_interests
from retrieval.query import Query, RowsQuery
from retrieval.support.plain import plain_id
from retrieval.support.wire import batched, in_parts

StepDone = Callable[[str], None]
# The lift of new items is measured on this many users at most.
_SURVEYED = 256


def _unobserved(step: str) -> None:
    pass


@dataclass(frozen=True)
class Engine:
    """Answers queries from a `bundle` with its `networks`, and from a store if it is `live`. Threads can share it."""

    bundle: Bundle
    networks: Networks
    """The encoder, which reads a history's events, and the weight network, which makes interests of them."""
    live: Live | None = None
    """What reads the store, or None if there is no store."""

    def run(self, queries: Sequence[Query], done: StepDone = _unobserved) -> Results:
        """The lists for these `queries`, as catalogue rows. `done` hears of each step as it ends, for timing."""
        snapshot, histories = self.look_up(queries)
        batch = self.weigh(snapshot, histories, done)
        return select(batch)

    def look_up(self, queries: Sequence[Query]) -> tuple[Snapshot, list[History]]:
        """The snapshot that these queries read, and their histories. They must all have the same `now`."""
        look = self._look(queries, [query.user for query in queries if query.user is not None])
        histories = []
        for query in queries:
            recorded = look.events.get(plain_id(query.user)) if look.events else None
            histories.append(resolve(look.snapshot, query, recorded))
        return look.snapshot, histories

    def snapshot(self, queries: Sequence[Query] = ()) -> Snapshot:
        """The snapshot that these `queries` would read. Their users' events are not fetched."""
        return self._look(queries, []).snapshot

    def warm(self) -> None:
        """Make ready to serve: from now on, no query waits for a large write to the store or for its first new item."""
        if self.live is not None:
            # The store may bring new items, so `live` is handed the function that measures their lift.
            self.live.warm(self.fair_lifts)

    def catch_up(self) -> None:
        """Take in what this process has just written to the store, so that the next query need not."""
        if self.live is not None:
            self.live.catch_up(self.fair_lifts, timely=self.bundle.is_live)

    def _look(self, queries: Sequence[Query], users: Sequence[str]) -> Look:
        """Get the snapshot for these `queries`, and the events that the store has recorded for these `users`."""
        if any(query.now != queries[0].now for query in queries):
            raise QueryError("Queries that are answered together must have the same `now`.")
        # A look is *timely* if it must first take in everyone's recorded events, which move the clock and the trends.
        if not self.bundle.histories.timed:
            now = None
            timely = False
        else:
            now = queries[0].moment() if queries else None
            has_ages = any(query.max_age is not None for query in queries)
            timely = self.bundle.is_live or has_ages or now is not None
        if self.live is not None:
            return self.live.look(users, self.fair_lifts, timely=timely, now=now)
        if now is not None and is_within_log(self.bundle, now):
            return Look(self._past(now), {})
        return self._as_trained

    @cached_property
    def _as_trained(self) -> Look:
        """The look at the bundle alone, with no recorded events."""
        return Look(Snapshot.of(self.bundle), {})

    @cached_property
    def _past(self) -> Callable[[int], Snapshot]:
        """A function that gives the snapshot at a moment within the log.

        It keeps the last snapshot, since a backtest asks for one moment many times over.
        """
        bundle = self.bundle

        @lru_cache(1)
        def snapshot_at(now: int) -> Snapshot:
            # The bundle as of `now`, the items that were there by then, and a note that the networks know more.
            return Snapshot(bundle_until(bundle, now), present_at(bundle, bundle.everything, now), notes=(LATER_FIT,))

        return snapshot_at

    def weigh(self, snapshot: Snapshot, each: Sequence[History], done: StepDone = _unobserved) -> Batch:
        """The interests of `each` history, with their weights, in this `snapshot`."""
        histories = HistoryBatch.of(each)
        tensors = self.tensors(histories, done, snapshot.bundle)
        interests = read_interests(snapshot.bundle, histories, tensors)
        return Batch(snapshot, histories, interests)

    def tensors(self, histories: HistoryBatch, done: StepDone = _unobserved, bundle: Bundle | None = None) -> Tensors:
        """What the networks take for these `histories`, and what the weight network gives.

        `bundle` is a snapshot's, where the histories may have items that this engine's own lacks.
        """
        tensors = windows(bundle or self.bundle, histories)
        done("lookup")
        if self.bundle.spec.clusters_first and done is _unobserved:  # To time the networks, they must run apart.
            tensors |= cluster(self.bundle, histories.options, tensors)
            return tensors | self.networks.run_both(tensors)
        tensors |= self.networks.run("encoder", tensors)
        done("encoder")
        tensors |= cluster(self.bundle, histories.options, tensors)
        done("clustering")
        tensors |= self.networks.run("weights", tensors)
        done("weights")
        return tensors

    def answer(self, query: Query, done: StepDone | None = None) -> Answer:
        """Answer one `query`, as a batch of one. `done` is told of each step as it ends, for timing."""
        done = done or _unobserved
        (answer,) = explain(self.run([query], done))
        done("retrieve")
        return answer

    def answers(self, queries: Sequence[Query]) -> list[Answer]:
        """The answer to each of these `queries`, which must all have the same `now`."""
        return explain(self.run(queries))

    def rows(self, query: RowsQuery) -> HomePage:
        """One user's home page."""
        snapshot, histories = self.look_up([query])
        return home_page(self.weigh(snapshot, histories))

    def table(self, users: Iterable[str | int], template: Query, titles: bool = False) -> Recommendations:
        """The lists of any number of `users`, who all ask the query `template`, with a column of `titles` or not."""
        return in_parts(users, template, titles, lambda some: self.tabulate(some, titles))

    def tabulate(self, queries: Sequence[Query], titles: bool) -> Recommendations:
        """The lists of one batch of `queries` that differ only in their users, with a column of `titles` or not."""
        return tabulate(self.run(queries), titles)

    def batches(self, histories: Iterable[History]) -> Iterator[Batch]:
        """These `histories`, to which no store adds, weighed a batch at a time."""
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
        have_traits: bool = True,
        histories: Sequence[History] | None = None,
    ) -> list[float]:
        """Find how much must be added to new items' biases for them to be listed at a given rate.

        That amount is the *lift*. A *bias* is the last column of an item's vector, where the model has one.

        Args:
            rows: Items of the catalogue that stand in for new ones.
            tables: For each lift to find, the vectors `[rows, width]` that those items would have had as new ones.
            rates: For each lift to find, how many times as often as the average item such an item is to be listed.
            have_traits: Whether the items are scored with their attributes.
            histories: The users to measure on. By default they are a fixed sample of the bundle's.

        Returns:
            A lift for each of the `tables`.
        """
        log = self.bundle.histories
        # The lists that are measured hold a tenth of the catalogue, and 50 items at most.
        query = Query(k=int(np.clip(len(self.bundle.catalogue) // 10, 1, 50)), order="score")
        if histories is None:
            histories = [History.stored(query, log, user) for user in range(0, len(log), len(log) // _SURVEYED + 1)]
        asked = (history._replace(query=query) for history in histories if len(history.items))
        # Where trends or repeats would distort the measurement, this engine scores by the network alone.
        surveyed = Engine(for_survey(self.bundle), self.networks)
        return fair_lifts(surveyed.batches(asked), rows, tables, rates, have_traits)

    def warm_ups(self) -> dict[str, Query]:
        """Queries that between them load each kernel and library that a query can need."""
        some: list[Any] = self.bundle.catalogue.ids.take(slice(8))
        rare = Query(history=some, include_seen=True, clustering="kmeans", interests=2, allow=some)
        # It asks for more rows than so short a history can fill, so that every kind of row is tried.
        rows = RowsQuery(history=some[:2], include_seen=True, rows=12, per_row=1)
        return {"usual": Query(history=some, include_seen=True), "rare": rare, "stranger": Query(), "rows": rows}

    @property
    def where(self) -> str:
        """Where queries run, for people to read."""
        return f"in process, on {self.networks.device}"

    def users(self) -> list[str]:
        """The ids of the bundle's users who are not forgotten, and then of those that only the store knows.

        A guest who has been merged into an account is listed as that account, and no account is listed twice.
        """
        snapshot = self.snapshot()
        users = [user for user in self.bundle.histories.users.take() if not snapshot.is_forgotten(user)]
        users += [] if self.live is None else self.live.other_users()
        accounts: dict[str, str] = {}
        for account in map(snapshot.account_of, users):
            accounts.setdefault(plain_id(account), account)
        return list(accounts.values())
