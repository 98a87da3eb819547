"""How long work reports its progress, with no knowledge of who is watching."""

from collections.abc import Callable

Advance = Callable[[int, int], None]
"""Hears how much of some work is done, and of how much."""


def unwatched(done: int, total: int) -> None:
    pass
