"""Numba's just-in-time compilation, with the settings that all kernels share."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from .hidden_imports import hide_module

# Numba fails to import with a `coverage` older than 7.6.1, which colcon installs on Ubuntu 22.04 and 24.04.
with hide_module("coverage"):
    import numba
    from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., object])


class FaultTolerantCache(FunctionCache):
    """Treats a damaged file or a full disk as a cache miss, where Numba's own cache raises."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with self._discard_index_on_error():
            return super().load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with self._discard_index_on_error():
            super().save_overload(signature, result)

    @contextlib.contextmanager
    def _discard_index_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # unpickling raises arbitrary types
            # After a failed write, the index may refer to the code of an earlier release.
            with contextlib.suppress(OSError):
                os.unlink(self._cache_file._index_path)


def compile_kernel(function: Function) -> Function:
    """Compile `function` at its first call. It releases the GIL, and is cached on disk if a directory is writable.

    Its callees and constants must be defined in its own file, because only that file's changes invalidate the cache.
    """
    kernel: Any = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):
        kernel._cache = FaultTolerantCache(function)
    return cast(Function, kernel)
