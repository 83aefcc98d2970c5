"""Checks of parameters and of the size of a request. Each error names its cause."""

import math
import os
from collections.abc import Collection
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Choice = TypeVar("Choice")

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(ValueError, MemoryError):
    """A request that cannot fit in memory."""


def check_integer(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    """Return `value` as an int between `low` and `high`, both included."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if not low <= int(value) <= high:
        limit = f"at least {low}" if value < low else f"at most {high}"
        raise ValueError(f"{name} must be {limit}, not {value}.")
    return int(value)


def check_real(
    name: str,
    value: Any,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = math.inf,
    below: float = math.inf,
) -> float:
    """Return `value` as a finite float within the given limits."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not (at_least <= number <= at_most and above < number < below):
        limits = {"at least": at_least, "above": above, "at most": at_most, "below": below}
        rules = [f"{words} {limit:g}" for words, limit in limits.items() if math.isfinite(limit)]
        raise ValueError(f"{name} must be {' and '.join(['finite', *rules])}, not {value}.")
    return number


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[Choice]) -> Choice:
    """Return the one of `choices` that equals `value`."""
    if value is None or np.isscalar(value):
        for choice in choices:
            if choice == value:
                return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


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
