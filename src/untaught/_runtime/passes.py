"""The driver of a pass over rows: cut them into shards, call a kernel, and merge in order."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from untaught._kernels.common import shards
from untaught._runtime import tuning
from untaught._runtime.scratch import PAGE, aligned_zeros, thread_scratch
from untaught._runtime.threads import shards_for, threads_for


class Passes:
    """One team of threads and its scratch, for all the passes of a fit over `n_samples` rows.

    Every kernel gets the whole team or a single thread, since OpenMP ends and restarts threads when
    a team changes size. Only one Python thread at a time may use an instance. A pickled copy, as in
    a Dask task, makes a new team of the threads that it has there.
    """

    def __init__(
        self, n_samples: int, row_work: float, scratch_size: int, dtype: DTypeLike
    ) -> None:
        self.row_work, self.n_threads = row_work, threads_for(n_samples * row_work)
        self._arguments = n_samples, row_work, scratch_size, dtype
        self._scratch = thread_scratch(self.n_threads, scratch_size, dtype)
        self._sums = np.empty(0)  # zeros, between passes
        self._last_block: tuple[int, tuple[int, ...]] | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Passes, self._arguments

    def threads_for(self, work: float) -> int:
        """The team's size if `work` deserves more than one thread, and else 1."""
        return self.n_threads if self.n_threads > 1 and threads_for(work) > 1 else 1

    def scratch(self, n_samples: int) -> np.ndarray:
        """A row for each of the threads that a block of so many rows gets."""
        return self._scratch[: self.threads_for(n_samples * self.row_work)]

    def sum(
        self,
        kernel: Callable[[np.ndarray, np.ndarray], object],
        n_samples: int,
        shape: tuple[int, ...],
    ) -> np.ndarray:
        """Call ``kernel(scratch, sums)`` for a block, and return the total of ``sums[shard]``.

        Each shard's sums are float64 zeros of this shape, and spare rows that keep shards a page
        apart. The total has exactly this shape, so totals of blocks of any sizes add up.
        """
        size = math.prod(shape)
        if (n_samples, shape) != self._last_block:
            # A shard's sums cost half as much as in `shards_for`'s other uses: threads merge them.
            self._n_shards = shards_for(n_samples, self.row_work, 4 * size)
            self._last_block = n_samples, shape
        if self._n_shards == 1:
            sums = np.zeros((1, *shape))
            kernel(self._scratch[:1], sums)
            return sums[0]
        n_rows = (shape[0] + PAGE // 8 * shape[0] // size + 8) // 8 * 8
        if self._sums.shape != (layout := (self._n_shards, n_rows, *shape[1:])):
            self._sums = aligned_zeros(layout, np.float64)
        sums, self._sums, total = self._sums, np.empty(0), np.empty(shape)  # in case of an error
        kernel(self.scratch(n_samples), sums)
        n_threads = self.threads_for(tuning.MERGE_COST * sums.size)
        shards.merge(sums.reshape(len(sums), -1), total.reshape(-1), n_threads)
        self._sums = sums
        return total
