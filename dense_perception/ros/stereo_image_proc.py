"""The mapping of stereo_image_proc's parameters to the node's settings."""

from collections.abc import Mapping
from typing import Any

from ..core.errors import InputError

NODE_NAMES = ("disparity_node", "point_cloud_node")  # the keys in parameter files for stereo_image_proc
APPROXIMATE_SYNC_TOLERANCE_S = 0.05  # for `approximate_sync` without a tolerance
SUPPORTED_PARAMETERS = {"approximate_sync": bool, "approximate_sync_tolerance_seconds": float, "image_transport": str}
IGNORED_PARAMETERS = (
    *("stereo_algorithm", "prefilter_size", "prefilter_cap", "correlation_window_size", "texture_threshold"),
    *("min_disparity", "disparity_range", "speckle_size", "speckle_range", "uniqueness_ratio", "disp12_max_diff"),
    *("P1", "P2", "sgbm_mode", "full_dp"),
    *("queue_size", "use_system_default_qos", "avoid_point_cloud_padding", "container"),
)


def convert_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings equivalent to `parameters`. Raise InputError for an unsupported `image_transport`."""
    settings: dict[str, Any] = {}
    if parameters.get("approximate_sync"):
        settings["sync_tolerance"] = (
            parameters.get("approximate_sync_tolerance_seconds") or APPROXIMATE_SYNC_TOLERANCE_S
        )
    transport = parameters.get("image_transport", "raw")
    if transport == "compressed":
        settings["compressed"] = True
    elif transport != "raw":
        raise InputError(f"image_transport is {transport!r}, and must be raw or compressed")
    return settings
