"""One pass, one sum: models read their rows block by block, and add up statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from untaught.backend._checks import check_memory
from untaught.backend._threads import row_blocks

Statistics = tuple[Any, ...]


@dataclass(frozen=True)
class Rows:
    """A table's rows, with their float64 weights if they have any. Weight 0 means deleted.

    Blocks are fixed by the shape and `row_work`, the multiply-adds that a pass spends on a row.
    """

    values: np.ndarray
    weights: np.ndarray | None = None

    @property
    def n_samples(self) -> int:
        return self.values.shape[0]

    @property
    def n_features(self) -> int:
        return self.values.shape[1]

    @property
    def total_weight(self) -> float:
        return self.n_samples if self.weights is None else float(self.weights.sum())

    def take(self, which: slice | np.ndarray) -> "Rows":
        return Rows(self.values[which], None if self.weights is None else self.weights[which])

    def present(self) -> "Rows":
        """These rows without those of weight 0."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def sum(self, statistics: Callable[["Rows"], Statistics], row_work: float) -> Statistics:
        """Add up, in order, the tuples of float64 arrays that `statistics` makes of each block."""
        blocks = row_blocks(self.n_samples, row_work)
        total = statistics(self.take(next(blocks)))
        for block in blocks:
            total = tuple(a + b for a, b in zip(total, statistics(self.take(block)), strict=True))
        return total

    def map(
        self,
        fill: Callable[[np.ndarray, np.ndarray], object],
        row_work: float,
        row_shape: tuple[int, ...],
        dtype: DTypeLike,
    ) -> np.ndarray:
        """Return a result for each row, which ``fill(values, out)`` writes block by block."""
        shape = (self.n_samples, *row_shape)
        row_bytes = np.dtype((dtype, row_shape)).itemsize
        check_memory(self.n_samples * row_bytes, f"A result of shape {shape}")
        out = np.empty(shape, dtype)
        for block in row_blocks(self.n_samples, row_work):
            fill(self.values[block], out[block])
        return out
