"""How many threads a job gets, and how its rows are divided among them.

Work is counted in multiply-adds; reading a value from memory counts as `READ_COST` of them.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from time import monotonic
from typing import Any

from untaught import _kernels
from untaught._kernels import machine

READ_COST = 8
WORK_PER_THREAD = 2**21  # about 50 µs: with less, waking a thread costs more than it saves
WORK_PER_BLOCK = 2**32  # about 0.1 s: Python sees Ctrl-C between blocks
# A thread that must wait for a core delays each pass by more than this much work takes.
BRIEF_WORK = 2**24
LOAD, LOAD_SECONDS, SPIN_SECONDS = Path("/proc/loadavg"), 0.05, 2e-4
MAX_SHARDS = 64  # enough to balance dozens of threads, few enough to merge cheaply
SHARD_BYTES = 2**27  # for the partial sums of all shards together

_pool_is_lost = False


@cache
def _usable_cores() -> int:
    from joblib import cpu_count  # knows affinity masks and container quotas; slow to import

    return int(cpu_count())


@lru_cache(maxsize=1)
def _idle_cores(moment: int) -> int:
    """The cores that no other thread wants at this moment. Only Linux tells."""
    if sys.platform != "linux" or not LOAD.exists():
        return sys.maxsize
    deadline = monotonic() + SPIN_SECONDS  # our own idle threads count until they fall asleep
    while (others := int(LOAD.read_text().split()[3].split("/")[0]) - 1) > 0:
        if monotonic() > deadline:
            break
    return max((os.cpu_count() or 1) - others, 1)


def available_threads() -> int:
    """The most threads that we may use now. OMP_NUM_THREADS, where it is set, has the last word."""
    if _pool_is_lost:
        return 1
    allowed = machine.openmp_threads()
    return allowed if os.environ.get("OMP_NUM_THREADS") else min(allowed, _usable_cores())


def threads_for(work: float) -> int:
    """The number of threads that `work` multiply-adds deserve."""
    if work < 2 * WORK_PER_THREAD:
        return 1
    count = min(int(work // WORK_PER_THREAD), available_threads())
    if count > 1 and work < count * BRIEF_WORK and not os.environ.get("OMP_NUM_THREADS"):
        return min(count, _idle_cores(int(monotonic() / LOAD_SECONDS)))
    return count


def shards_for(n_samples: int, row_work: float, sum_bytes: int = 0) -> int:
    """The number of shards for a pass in which each shard keeps `sum_bytes` of partial sums.

    It depends on the shape alone. Threads take whole shards, whose sums are merged in order, so
    that the number of threads cannot change a result.
    """
    by_work = int(n_samples * row_work // max(WORK_PER_THREAD // 2, 64 * sum_bytes))
    most = min(by_work, n_samples // 64, MAX_SHARDS, SHARD_BYTES // max(sum_bytes, 1))
    return 1 << (max(most, 1).bit_length() - 1)  # a power of two divides evenly among threads


def row_blocks(n_samples: int, row_work: float) -> Iterator[slice]:
    """Cut the rows into blocks that are each short enough for one uninterrupted kernel call."""
    size = max(int(WORK_PER_BLOCK // max(row_work, 1)) // 256, 1) * 256
    return (slice(start, min(start + size, n_samples)) for start in range(0, n_samples, size))


def info() -> dict[str, Any]:
    """Describe how the kernels run on this machine.

    Returns
    -------
    dict
        ``isa``, the instruction set in use; ``available_isas``, those that ``UNTAUGHT_ISA`` may
        name; ``threads``, the most that a large job would use now; and ``openmp``, the runtime.

    Examples
    --------
    >>> from untaught import backend
    >>> backend.info()["isa"] in ("baseline", "avx2", "avx512")
    True
    """
    return {
        "isa": _kernels.isa,
        "available_isas": machine.instruction_sets(),
        "threads": available_threads(),
        "openmp": machine.openmp_runtime(),
    }


def _release_threads() -> None:
    """GNU OpenMP hangs in a forked child unless its pool is ended before the fork."""
    machine.release_threads()
    # PyTorch loads a runtime of its own globally, and kernels loaded after it bind to that one.
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(1)  # omp_pause_soft


def _note_fork() -> None:
    """LLVM's OpenMP can wait in a child for threads that are not there, so the child uses none."""
    global _pool_is_lost
    _pool_is_lost = machine.openmp_runtime() == "libomp"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_threads, after_in_child=_note_fork)
