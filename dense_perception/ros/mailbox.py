"""Passes message pairs to the processing thread."""

import threading
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Mailbox(Generic[Item]):
    """A one-item queue in which `put` overwrites, so that latency stays bounded when the camera is too fast."""

    def __init__(self) -> None:
        self._changed, self._closed = threading.Condition(), False
        self._item: Item | None = None
        self.overwritten_count = 0

    def put(self, item: Item) -> None:
        with self._changed:
            self.overwritten_count += self._item is not None
            self._item = item
            self._changed.notify()

    def take(self) -> Item | None:
        """Block until an item is available and return it, or return None after `close`."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._item is not None)
            item, self._item = self._item, None
            return None if self._closed else item

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
