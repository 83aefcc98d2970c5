"""Working memory for the threads of a kernel."""

import math
from collections.abc import Callable
from ctypes import addressof, c_char
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE, PAGE = 64, 4096  # bytes
WIDEST_VECTOR = 16  # lanes


def padded(size: int) -> int:
    """Round a size up to whole vectors, on any instruction set."""
    return -(-size // WIDEST_VECTOR) * WIDEST_VECTOR


def _aligned(
    allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray:
    raw = allocate(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -addressof(c_char.from_buffer(raw.data)) % CACHE_LINE)


# Like NumPy's, on a cache line, so that no vector load straddles two. Large zeros cost nothing
# until a thread first writes to them.
aligned_empty, aligned_zeros = partial(_aligned, np.empty), partial(_aligned, np.zeros)


def in_lines(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy whose rows are padded to whole cache lines."""
    width = values.shape[-1]
    copy = aligned_zeros(
        (*values.shape[:-1], width + -width % (CACHE_LINE // dtype.itemsize)), dtype
    )
    copy[..., :width] = values
    return copy


def thread_scratch(n_threads: int, size: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros, with a row of at least `size` for each thread.

    The rows are a page apart. A core prefetches past the end of its own row, and if that is the
    start of another core's, two threads are slower than one.
    """
    page = PAGE // np.dtype(dtype).itemsize
    width = size if n_threads == 1 else (size // page + 2) * page
    return aligned_zeros((n_threads, width), dtype)
