"""From some users to columns of their recommendations, on this machine's cores."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from client.commands.flags import Place
from retrieval.answer import Recommendations
from retrieval.query import Query

_USERS_AT_ONCE = 256
_ROWS_AT_ONCE = 200_000


class Scorer:
    def __init__(self, place: Place, template: Query, titles: bool) -> None:
        self.engine, self._template, self._titles = place.open(), template, titles

    def __call__(self, users: list[str]) -> Recommendations:
        return self.engine.table(users, self._template, self._titles)


def shares(users: Sequence[str], k: int) -> list[list[str]]:
    """The same for any number of workers, so that they all give the same scores to the last digit."""
    size = min(_USERS_AT_ONCE, _ROWS_AT_ONCE // k)
    return [list(users[start : start + size]) for start in range(0, len(users), size)]


def in_threads(scorer: Scorer, groups: list[list[str]], workers: int) -> Iterator[Recommendations]:
    """In order, and only a few ahead of the reader."""
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[Recommendations]] = deque()
        for users in groups:
            waiting.append(pool.submit(scorer, users))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
