"""Several rigs in one process: one node and namespace per rig, a shared `Perception`, and a shared map."""

import weakref
from typing import Any

from ..core.files import validate_model
from ..mapping.local_map import LocalMap
from ..perception import Perception
from ..settings import ModelSettings, NodeSettings
from .parameters import create_temporary_node

_SHARED_PERCEPTIONS = weakref.WeakValueDictionary[ModelSettings, Perception]()


class SharedMap:
    """The map of all rigs with one `odom_frame`. Its size and resolution are those of the first rig."""

    def __init__(self, settings: NodeSettings) -> None:
        size = LocalMap.compute_default_size(settings.max_range, settings.map_resolution)
        self.local_map = LocalMap(size, settings.map_resolution)
        self.publishers: tuple[Any, ...] = ()  # of the active rigs' map topics; replaced, as other threads read it

    def has_subscribers(self) -> bool:
        return any(publisher.get_subscription_count() for publisher in self.publishers)


_SHARED_MAPS = weakref.WeakValueDictionary[str, SharedMap]()


def read_rig_namespaces(name: str) -> list[str]:
    """Return the absolute namespaces in the `rigs` parameter of the node `name`; empty if it is unset."""
    # A node's namespace cannot change once it exists.
    with create_temporary_node(name) as reader:
        parameter, parent_namespace = reader._parameter_overrides.get("rigs"), reader.get_namespace().rstrip("/")
    settings = validate_model(NodeSettings, {"rigs": parameter.value} if parameter else {}, "parameter")
    return [rig if rig.startswith("/") else f"{parent_namespace}/{rig}" for rig in settings.rigs.split()]


def get_shared_perception(settings: ModelSettings) -> Perception:
    """Return this process's `Perception` for `settings`, and create it if no node holds one."""
    key = ModelSettings(**settings.get_perception_arguments())
    perception = _SHARED_PERCEPTIONS.get(key) or Perception(**key.get_perception_arguments())
    _SHARED_PERCEPTIONS[key] = perception
    return perception


def get_shared_map(settings: NodeSettings) -> SharedMap:
    """Return this process's map in `odom_frame`, and create it if no node holds one."""
    key = settings.odom_frame.lstrip("/")
    shared_map = _SHARED_MAPS[key] = _SHARED_MAPS.get(key) or SharedMap(settings)
    return shared_map
