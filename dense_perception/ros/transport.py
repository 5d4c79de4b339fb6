"""Environment variables for fast, lossless DDS transport of large images. Runs before rclpy, so does not import it."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

FAST_DDS_PREFIX = "rmw_fastrtps"  # prefix of both Fast DDS RMW implementations, one of which is the ROS default
OLD_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"  # Fast DDS 2, up to Jazzy
NEW_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"  # Fast DDS 3, from Kilted on
PROFILE_VARIABLES = (OLD_VARIABLE, NEW_VARIABLE)
# Fast DDS also reads these from the working directory.
DEFAULT_PROFILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
PROFILE = Path(__file__).with_name("large_images.xml")
LOCAL_PROFILE = Path(__file__).with_name("large_images_local.xml")
MAX_PACKET_BYTES = 65500  # Fast DDS's default
PACKET_SIZE_PATTERN = re.compile(rb"(?<=<maxMessageSize>)\s*\d+")


def _get_distribution() -> str:
    """Return the ROS distribution; names sort by release date. The PyPI builds are Jazzy, and set no ROS_DISTRO."""
    return os.environ.get("ROS_DISTRO") or "jazzy"


def get_profile_variable() -> str:
    """Return the name of the profile variable that this ROS distribution's Fast DDS reads."""
    return NEW_VARIABLE if _get_distribution() >= "kilted" else OLD_VARIABLE


def is_discovery_local() -> bool:
    """Return whether discovery is restricted to localhost, in which case ROS adds a UDP transport to the profile."""
    localhost_only = os.environ.get("ROS_LOCALHOST_ONLY") == "1" and _get_distribution() < "kilted"
    localhost_range = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST" and _get_distribution() > "humble"
    return localhost_only or localhost_range


def select_profile() -> Path:
    """Return the profile's path. Its UDP transport would bypass local discovery, but is required otherwise."""
    return LOCAL_PROFILE if is_discovery_local() else PROFILE


def build_transport_environment() -> dict[str, str]:
    """Return the environment variables to add, excluding those that are already set."""
    variables: dict[str, str] = {}
    uses_fast_dds = (os.environ.get("RMW_IMPLEMENTATION") or FAST_DDS_PREFIX).startswith(FAST_DDS_PREFIX)
    if uses_fast_dds and not any(Path(name).exists() for name in DEFAULT_PROFILES):
        # A user-defined profile applies under either variable name.
        user_profile = next(filter(None, map(os.environ.get, PROFILE_VARIABLES)), None)
        # Kilted warns about the old name. The new name is harmless, and covers a wrongly assumed distribution.
        variables |= dict.fromkeys((get_profile_variable(), NEW_VARIABLE), user_profile or str(select_profile()))
    return {name: value for name, value in variables.items() if name not in os.environ}


def restrict_discovery_to_localhost() -> None:
    """Set localhost-only discovery and the large-image profile for this process and its children."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if not is_discovery_local():  # Humble
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ.update(build_transport_environment())


@contextlib.contextmanager
def limit_packet_size() -> Iterator[str]:
    """Replace a profile whose `maxMessageSize` exceeds `MAX_PACKET_BYTES` while a process starts, and yield a warning.

    Fast DDS 2.14 cuts 60 bytes off such a packet if the first of them is 0x80, which it takes for a statistics trailer.
    """
    path, content = os.environ.get(OLD_VARIABLE, ""), b""
    with contextlib.suppress(OSError):
        content = Path(path).read_bytes()
    if max(map(int, PACKET_SIZE_PATTERN.findall(content)), default=0) <= MAX_PACKET_BYTES:
        yield ""
        return
    with tempfile.NamedTemporaryFile(suffix=".xml", buffering=0) as copy:
        copy.write(PACKET_SIZE_PATTERN.sub(lambda size: b"%d" % min(int(size[0]), MAX_PACKET_BYTES), content))
        os.environ[OLD_VARIABLE] = copy.name
        try:
            yield (
                f"{path} has a maxMessageSize over {MAX_PACKET_BYTES}, with which Fast DDS truncates some images: "
                "this node uses that limit; remove the setting for the camera's driver too"
            )
        finally:
            os.environ[OLD_VARIABLE] = path
