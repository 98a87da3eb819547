"""One run of `batch`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from client.batch.on_ray import on_ray
from client.batch.scoring import Scorer, in_threads, shares
from client.batch.writing import write_parts
from client.commands.flags import Place
from retrieval.answer import Recommendations, text_columns
from retrieval.errors import QueryError
from retrieval.model.networks import cores
from retrieval.query import Query
from retrieval.store.opening import describe
from retrieval.support.console import counted
from retrieval.support.progress import Advance
from retrieval.tables.id_lists import read_ids
from retrieval.tables.names import USER


@dataclass(frozen=True)
class Job:
    place: Place
    template: Query
    titles: bool = False
    workers: int | None = None
    ray: str | None = None

    def run(self, users: str | None, out: str, advance: Advance) -> list[str]:
        """Write to `out` the lists of those in the file `users`, or of everyone. Returns the lines to print.

        `advance` hears how many users are done.
        """
        scorer = Scorer(self.place, self.template, self.titles)
        ids = scorer.engine.users() if users is None else read_ids(users, USER)
        if ids is None:
            raise QueryError("A server does not list its users. Add --users FILE, or --bundle.")
        groups = shares(ids, self.template.k)
        workers = self.workers or cores()
        if self.ray is None:
            parts = in_threads(scorer, groups, workers)
        else:
            parts = on_ray(self.ray, self.place, self.template, self.titles, groups, workers)
        with threadpool_limits(1):
            tally = write_parts(_watched(parts, groups, advance), out, text_columns(self.titles, self.template))
        fallbacks = f", {tally.fallbacks:,} of them without a known history" if tally.fallbacks else ""
        where = f"on Ray, with {counted(workers, 'worker')}" if self.ray else scorer.engine.where
        lines = [f"Wrote {out} for {counted(len(ids), 'user')}{fallbacks} ({where})"]
        if self.place.folder is not None:
            lines.append(f"Answered with {describe(self.place.location)}.")
        if tally.fault:
            lines.append(f"Warning: some answers are degraded. {tally.fault}")
        return lines


def _watched(parts: Iterable[Recommendations], groups: list[list[str]], advance: Advance) -> Iterator[Recommendations]:
    done = 0
    total = sum(map(len, groups))
    for part, users in zip(parts, groups, strict=True):
        done += len(users)
        advance(done, total)
        yield part
