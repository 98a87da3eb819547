"""How long work reports its progress, with no knowledge of who is watching."""

from collections.abc import Callable

Advance = Callable[[int, int], None]
"""A function that is called with how much of some work is done, and how much there is in all."""


def unwatched(done: int, total: int) -> None:
    """Ignore progress. It is the `Advance` for work that nobody watches."""
