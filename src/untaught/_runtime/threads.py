"""How many threads a job gets, and how its rows are divided among them.

Work is counted in multiply-adds.
"""

import ctypes
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from untaught import _kernels
from untaught._kernels import machine
from untaught._kernels.stopping import check_stop
from untaught._runtime import tuning

# A container's quota of processor time and its period: in one file, or in two under cgroups v1.
QUOTAS = "cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"

_pool_is_lost = False


@cache
def _usable_cores() -> int:
    files = [Path("/sys/fs/cgroup", name) for name in QUOTAS]
    words = [word for file in files if file.exists() for word in file.read_text().split()]
    quota = math.ceil(int(words[0]) / int(words[1])) if words and words[0].isdigit() else math.inf
    return int(min(machine.openmp_cores(), quota))


def _runtime() -> str:
    """LLVM's runtime may be installed under GNU's name, so its own symbols tell."""
    is_llvm = os.name == "nt" or hasattr(ctypes.CDLL(machine.__file__), "kmp_get_blocktime")
    return "libomp" if is_llvm else "libgomp"


def available_threads() -> int:
    """The most threads that we may use now. OMP_NUM_THREADS, where it is set, has the last word."""
    if _pool_is_lost:
        return 1
    allowed = machine.openmp_threads()
    return allowed if os.environ.get("OMP_NUM_THREADS") else min(allowed, _usable_cores())


def threads_for(work: float) -> int:
    """The number of threads that `work` multiply-adds deserve.

    Over half of them is rounded up to all, since OpenMP restarts threads when a team changes size.
    """
    if work < 2 * tuning.WORK_PER_THREAD:
        return 1
    deserved, available = int(work // tuning.WORK_PER_THREAD), available_threads()
    return available if 2 * deserved > available else deserved


def shards_for(n_samples: int, row_work: float, sum_bytes: int = 0) -> int:
    """The number of shards for a pass in which each shard keeps `sum_bytes` of partial sums.

    It depends on the shape alone. Threads take whole shards, whose sums are merged in order, so
    that the number of threads cannot change a result.
    """
    by_work = int(n_samples * row_work // max(tuning.WORK_PER_THREAD // 2, 64 * sum_bytes))
    most = min(by_work, n_samples // 64, tuning.MAX_SHARDS, tuning.SHARD_BYTES // max(sum_bytes, 1))
    return 1 << (max(most, 1).bit_length() - 1)  # a power of two divides evenly among threads


def row_blocks(n_samples: int, row_work: float) -> Iterator[slice]:
    """Cut the rows into blocks that are each short enough for one uninterrupted kernel call."""
    size = max(int(tuning.WORK_PER_BLOCK // max(row_work, 1)) // 256, 1) * 256
    for start in range(0, n_samples, size):
        check_stop()
        yield slice(start, min(start + size, n_samples))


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
        "openmp": _runtime(),
    }


def _release_threads() -> None:
    """GNU OpenMP hangs in a forked child unless its pool is ended before the fork."""
    machine.release_threads()
    # PyTorch loads a runtime of its own globally, and kernels loaded after it bind to that one.
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(1)  # omp_pause_soft


def _note_fork() -> None:
    """Without its fork handlers, LLVM's OpenMP waits in a child for threads that are not there."""
    global _pool_is_lost
    _pool_is_lost = _kernels.fork_handlers_are_off and _runtime() == "libomp"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_threads, after_in_child=_note_fork)
