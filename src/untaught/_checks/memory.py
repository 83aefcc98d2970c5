"""The memory that a fit may use, and the refusal of what cannot fit at all."""

import math
import os
from functools import cache
from pathlib import Path

from untaught._checks.errors import TooLargeError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def _memory_limit() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf  # Windows does not overcommit: there the allocation itself fails at once
    quotas = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(quota) for quota in quotas if quota.isdigit())])


def check_memory(n_bytes: float, purpose: str) -> None:
    """Refuse a request for more memory than the machine has, before any of it is touched."""
    if n_bytes > _memory_limit():
        raise TooLargeError(
            f"{purpose} would need {n_bytes / 1e9:,.1f} GB of memory, "
            f"and there are {_memory_limit() / 1e9:,.1f} GB."
        )
