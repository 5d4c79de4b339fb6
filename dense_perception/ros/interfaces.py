"""ROS message classes by name."""

import functools
import importlib.util
from typing import Any

import numpy as np


@functools.cache
def has_package(name: str) -> bool:
    """ROS installations include tf2_msgs and std_srvs, but an install from the PyPI wheels may not."""
    return importlib.util.find_spec(name) is not None


def get_message_class(message_type: str) -> Any:
    package, name = message_type.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), name)


def make_message(message_type: str, **fields: Any) -> Any:
    sequences = {name: fields.pop(name) for name in ("data", "ranges", "intensities", "d") if name in fields}
    message = get_message_class(message_type)(**fields)
    for name, values in sequences.items():
        # Assigning to the field would validate each element in Python.
        getattr(message, name).frombytes(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
    return message
