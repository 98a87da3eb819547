"""Caches that are bounded in bytes, so that no caller's queries can fill the memory."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

_Value = TypeVar("_Value")
MEGABYTE = 1 << 20
# About what an entry takes beside its value: its key, and its place in the cache.
_OVERHEAD = 500


class Cache(Generic[_Value]):
    """Keeps the values that were used last, up to `most_bytes` as `size_of` counts them. Threads can share it."""

    def __init__(self, most_bytes: int, size_of: Callable[[_Value], int]) -> None:
        self._values: LRUCache = LRUCache(most_bytes, lambda value: size_of(value) + _OVERHEAD)
        self._lock = threading.Lock()  # Even a read changes the cache's order, so every use holds it.

    @property
    def bytes(self) -> int:
        """How many bytes the cache holds."""
        return int(self._values.currsize)

    def get(self, key: Hashable) -> _Value | None:
        """The value under this key, if it is still kept."""
        with self._lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: _Value) -> None:
        """Keep a value, unless it is larger than the whole cache."""
        with self._lock:
            self._values.pop(key, None)
            if self._values.getsizeof(value) <= self._values.maxsize:
                self._values[key] = value

    def made(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """The value under this key, from `make` if it is not kept."""
        value = self.get(key)
        if value is None:
            value = make()
            self.put(key, value)
        return value
