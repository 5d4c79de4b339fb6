"""Information about the host machine."""

import os
import platform
import re
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")


def describe_processor() -> str:
    """Return the CPU's model name, architecture and core count."""
    match = re.search(r"^model name\s*:\s*(.+)$", CPU_INFO.read_text(), re.MULTILINE) if CPU_INFO.exists() else None
    return f"{match[1].strip() if match else 'CPU'} ({platform.machine()}, {os.cpu_count()} cores)"
