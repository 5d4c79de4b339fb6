"""Blocks of device or pinned memory, and the layout of tensors in them."""

import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from ..base import TensorSpec

ALIGNMENT_BYTES = 256  # TensorRT's requirement for tensor addresses


class MemoryBlock:
    """An allocation that is released when it is garbage-collected."""

    def __init__(self, address: int, size: int, release: Callable[[int], object]) -> None:
        self.address, self.size = address, size
        weakref.finalize(self, release, address).atexit = False


class Buffer(NamedTuple):
    """One tensor within a block of memory."""

    block: MemoryBlock
    offset: int
    size: int  # in bytes, including the padding before the next tensor
    spec: TensorSpec

    @property
    def address(self) -> int:
        return self.block.address + self.offset

    @property
    def array_interface(self) -> dict[str, object]:
        """The value for both `__array_interface__` and `__cuda_array_interface__`."""
        return {"shape": self.spec.shape, "typestr": self.spec.dtype.str, "data": (self.address, False), "version": 3}

    def as_array(self) -> np.ndarray:
        """Return a view that keeps the block alive. Valid for pinned memory only."""
        return np.asarray(SimpleNamespace(__array_interface__=self.array_interface, buffer=self))


def find_pinned_buffer(array: np.ndarray) -> Buffer | None:
    """Return the buffer whose `as_array` is `array`, or has the same bytes in the same order. Else None."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    buffer = getattr(owner.base, "buffer", None)
    is_whole = isinstance(buffer, Buffer) and array.flags.c_contiguous and array.nbytes == buffer.spec.nbytes
    return buffer if is_whole else None


class BufferLayout:
    """A contiguous layout of tensors, sorted by name, so that one copy transfers them all."""

    def __init__(self, specs: Mapping[str, TensorSpec]) -> None:
        self._entries: dict[str, tuple[int, int, TensorSpec]] = {}
        self.size = 0
        for name in sorted(specs):
            padded_size = math.ceil(specs[name].nbytes / ALIGNMENT_BYTES) * ALIGNMENT_BYTES
            self._entries[name] = self.size, padded_size, specs[name]
            self.size += padded_size

    def create_buffers(self, block: MemoryBlock) -> dict[str, Buffer]:
        return {name: Buffer(block, *entry) for name, entry in self._entries.items()}


class MemoryCopy(NamedTuple):
    target: int
    source: int
    size: int


def coalesce_copies(pairs: Iterable[tuple[Buffer, Buffer]]) -> list[MemoryCopy]:
    """Return the copies for (target, source) `pairs`, merging tensors that are contiguous on both sides."""
    copies: list[MemoryCopy] = []
    contiguous_position, size = None, 0
    for target, source in pairs:
        preceding_size = (
            size if contiguous_position == (target.block, target.offset, source.block, source.offset) else 0
        )
        size = preceding_size + target.size
        if preceding_size:
            copies.pop()
        copies.append(MemoryCopy(target.address - preceding_size, source.address - preceding_size, size))
        contiguous_position = target.block, target.offset + target.size, source.block, source.offset + target.size
    return copies


class MemoryPool:
    """Reuses blocks of one size after they are garbage-collected, because an allocation stalls the whole device."""

    def __init__(self, allocate: Callable[[int], MemoryBlock], size: int) -> None:
        self._allocate, self._size, self._allocated_count = allocate, size, 0
        self._free_blocks: list[MemoryBlock] = []

    @property
    def in_use_count(self) -> int:
        return self._allocated_count - len(self._free_blocks)

    def acquire_block(self) -> MemoryBlock:
        free_blocks = self._free_blocks
        if not free_blocks:
            free_blocks.append(self._allocate(self._size))
            self._allocated_count += 1
        block = free_blocks.pop()
        return MemoryBlock(block.address, block.size, lambda _: free_blocks.append(block))
