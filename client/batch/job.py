"""One run of `batch`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from client.batch.on_ray import score_on_ray
from client.batch.scoring import Scorer, group_users, score_in_threads
from client.batch.writing import Tally, write_parts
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
    """Asks the same query for many users.

    Args:
        place: Where the queries run.
        template: The query, without its user.
        titles: Whether the file has a column of titles.
        workers: How many threads, or how many of Ray's actors. By default there is one for each core.
        ray: The address of Ray, or `local`. Without it, the work is done in this process.
    """

    place: Place
    template: Query
    titles: bool = False
    workers: int | None = None
    ray: str | None = None

    def run(self, users: str | None, out: str, advance: Advance) -> list[str]:
        """Write each user's list to one file.

        Args:
            users: A file of user ids. Without one, every user gets a list.
            out: The path or the URL to write to.
            advance: It is told how many users are done.

        Returns:
            The lines to print about the run.
        """
        scorer = Scorer(self.place, self.template, self.titles)
        user_ids = scorer.engine.users() if users is None else read_ids(users, USER)
        if user_ids is None:
            raise QueryError("A server does not list its users. Add --users FILE, or --bundle.")
        groups = group_users(user_ids, self.template.k)
        workers = self.workers or cores()
        if self.ray is None:
            parts = score_in_threads(scorer, groups, workers)
        else:
            parts = score_on_ray(
                self.ray, self.place, self.template, titles=self.titles, groups=groups, workers=workers
            )
        parts = _with_progress(parts, groups, advance)
        # The parts are scored only as they are written. Each worker is to use one core, so BLAS gets one thread.
        with threadpool_limits(1):
            tally = write_parts(parts, out, text_columns(self.titles, self.template))
        where = f"on Ray, with {counted(workers, 'worker')}" if self.ray else scorer.engine.where
        return self._summary(out, len(user_ids), tally, where)

    def _summary(self, out: str, user_count: int, tally: Tally, where: str) -> list[str]:
        whom = counted(user_count, "user")
        if tally.fallbacks:
            whom += f", {tally.fallbacks:,} of them without a known history"
        lines = [f"Wrote {out} for {whom} ({where})"]
        if self.place.folder is not None:
            lines.append(f"Answered with {describe(self.place.location)}.")
        if tally.fault:
            lines.append(f"Warning: some answers are degraded. {tally.fault}")
        return lines


def _with_progress(
    parts: Iterable[Recommendations], groups: list[list[str]], advance: Advance
) -> Iterator[Recommendations]:
    """Pass on the `parts`, one for each of the `groups` of users, and tell `advance` how many users are done."""
    done = 0
    total = sum(map(len, groups))
    for part, users in zip(parts, groups, strict=True):
        done += len(users)
        advance(done, total)
        yield part
