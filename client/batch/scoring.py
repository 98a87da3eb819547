"""Recommending for groups of users, on this machine's cores."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from client.commands.flags import Place
from retrieval.answer import Recommendations
from retrieval.query import Query

# The most users in a group, and the most rows in its table. `k` is 10,000 at most, so a group is never empty.
_USERS_AT_ONCE = 256
_ROWS_AT_ONCE = 200_000


class Scorer:
    """Opens an engine at `place`, to ask the query `template` for groups of users. The tables may have `titles`."""

    def __init__(self, place: Place, template: Query, titles: bool) -> None:
        self.engine = place.open()
        self._template = template
        self._titles = titles

    def __call__(self, users: list[str]) -> Recommendations:
        """The lists of these `users`, as one table."""
        return self.engine.table(users, self._template, self._titles)


def group_users(users: Sequence[str], k: int) -> list[list[str]]:
    """Split the `users` into groups that are scored together, each user for `k` items.

    The groups do not depend on the number of workers, so any number gives the same scores to the last digit.
    """
    size = min(_USERS_AT_ONCE, _ROWS_AT_ONCE // k)
    return [list(users[start : start + size]) for start in range(0, len(users), size)]


def score_in_threads(scorer: Scorer, groups: list[list[str]], workers: int) -> Iterator[Recommendations]:
    """Yield the table of each of the `groups`, in order. The `workers` stay only a few groups ahead of the reader."""
    with ThreadPoolExecutor(workers) as pool:
        under_way: deque[Future[Recommendations]] = deque()
        for users in groups:
            under_way.append(pool.submit(scorer, users))
            if len(under_way) > workers:
                yield under_way.popleft().result()
        for future in under_way:
            yield future.result()
