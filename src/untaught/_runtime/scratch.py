"""Working memory for the threads of a kernel."""

import math
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE, PAGE = 64, 4096  # bytes
WIDEST_VECTOR = 16  # lanes


def padded(size: int) -> int:
    """Round a size up to whole vectors, on any instruction set."""
    return -(-size // WIDEST_VECTOR) * WIDEST_VECTOR


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`, on a cache line, so that no vector load straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -addressof(c_char.from_buffer(raw.data)) % CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    zeros = aligned_empty(shape, dtype)
    zeros.fill(0)
    return zeros


def thread_scratch(n_threads: int, size: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros, with a row of at least `size` for each thread.

    The rows are a page apart. A core prefetches past the end of its own row, and if that is the
    start of another core's, two threads are slower than one.
    """
    page = PAGE // np.dtype(dtype).itemsize
    width = size if n_threads == 1 else (size // page + 2) * page
    return aligned_zeros((n_threads, width), dtype)


class HasScratch:
    """An owner of `thread_scratch`. A copy that travels to a Dask task has it for one thread."""

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self)
        return state | {name: state[name][:1] for name in state.keys() & {"_scratch", "_queues"}}


def shard_sums(n_shards: int, n_rows: int, *row_shape: int) -> np.ndarray:
    """Float64 zeros for each shard, which spare rows after `n_rows` keep a page apart."""
    spare = 0 if n_shards == 1 else PAGE // (8 * math.prod(row_shape)) + 1
    return np.zeros((n_shards, n_rows + spare, *row_shape))
