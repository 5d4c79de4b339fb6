"""Settings of glibc's allocator. With another C library, these functions do not change the allocator."""

import ctypes
import gc

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h
MMAP_THRESHOLD_BYTES = 2**25  # glibc's maximum, up to which it would also raise the threshold by itself


def tune_allocator(*, single_arena: bool = False) -> None:
    """Reuse large freed blocks. By default each frame's arrays and messages are unmapped, and fault in again.

    `single_arena` is for a program that has not started threads yet: `release_memory` cannot trim a thread's arena.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(M_TRIM_THRESHOLD, 4 * MMAP_THRESHOLD_BYTES)
        if single_arena:
            mallopt(M_ARENA_MAX, 1)


def release_memory() -> None:
    """Call after deleting an estimator. Otherwise reference cycles retain its engines, and glibc their pages."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
