"""A file that preallocates disk space, so that it can be finalised even if another process fills the disk."""

import os
from pathlib import Path


class PreallocatedFile:
    def __init__(self, path: Path) -> None:
        self.path, self.stream = path, path.open("xb")
        self._allocated_bytes = 0

    def reserve_bytes(self, byte_count: int) -> None:
        """Allocate `byte_count` bytes after the current position. Raises OSError if the disk has too little space."""
        end_offset = self.stream.tell() + byte_count
        if end_offset <= self._allocated_bytes or not hasattr(os, "posix_fallocate"):
            return
        try:
            os.posix_fallocate(self.stream.fileno(), self._allocated_bytes, end_offset - self._allocated_bytes)
        except OSError as error:
            error.filename = str(self.path)
            raise
        self._allocated_bytes = end_offset

    def close(self) -> None:
        """Release the unused allocation and close the file."""
        with self.stream:
            self.stream.truncate()
