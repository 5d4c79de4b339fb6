"""An in-memory cache of values that are slow to build, such as compiled graphs."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

from ..core.errors import BackendError

MAX_CACHED_SIZES = 4  # image sizes that stay compiled

Value = TypeVar("Value")


class BuildCache(Generic[Value]):
    """Holds the `capacity` most recently used values. A cache hit never waits for another thread's build."""

    def __init__(self, capacity: int) -> None:
        self._entries: LRUCache[Hashable, Value | BackendError] = LRUCache(capacity)
        self._entries_lock, self._build_lock = threading.Lock(), threading.RLock()

    def get_entry(self, key: Hashable) -> Value | BackendError | None:
        """Return the result of the build for `key`, or None if it has not been built."""
        with self._entries_lock:
            return self._entries.get(key)

    def get_or_build(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """Return the value for `key`. A BackendError is cached and re-raised, because a retry can take minutes."""
        entry = self.get_entry(key)
        if entry is None:
            with self._build_lock:
                entry = self.get_entry(key) or self._build_entry(key, build)
        if isinstance(entry, BackendError):
            raise BackendError(*entry.args)
        return entry

    def _build_entry(self, key: Hashable, build: Callable[[], Value]) -> Value:
        try:
            value = build()
        except BackendError as error:
            self._store_entry(key, BackendError(*error.args))  # without the traceback, which retains memory
            raise
        self._store_entry(key, value)
        return value

    def _store_entry(self, key: Hashable, entry: Value | BackendError) -> None:
        with self._entries_lock:
            self._entries[key] = entry
