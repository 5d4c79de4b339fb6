"""Suppression of an optional module while a library is imported."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def hide_module(module: str) -> Iterator[None]:
    """Within this block, importing `module` raises ImportError, even if it has been imported before."""
    loaded = sys.modules.get(module)
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if loaded is None:
            del sys.modules[module]
        else:
            sys.modules[module] = loaded
