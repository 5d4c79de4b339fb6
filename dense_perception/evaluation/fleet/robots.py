"""Assignment of recordings to robots."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ..tables import escape_unprintable


def identify_robots(
    paths: Mapping[str, Path], rigs: Mapping[str, str], pattern: re.Pattern[str] | None
) -> dict[str, str]:
    """Return the robot name of every recording in `rigs`.

    The name is the match of `pattern` in the recording's path. Without a match, it is the name of the parent directory,
    followed by the rig if that directory holds recordings of several rigs.
    """
    rigs_by_directory = defaultdict[str, set[str]](set)
    for name, rig in rigs.items():
        rigs_by_directory[paths[name].parent.name].add(rig)
    robots = {}
    for name, rig in rigs.items():
        directory = paths[name].parent.name
        match = pattern.search(str(paths[name])) if pattern else None
        default_name = directory if len(rigs_by_directory[directory]) == 1 else f"{directory} ({rig})"
        robots[name] = escape_unprintable((match and match[min(match.re.groups, 1)]) or default_name)
    return robots
