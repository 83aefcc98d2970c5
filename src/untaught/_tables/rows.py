"""One pass, one sum: models read their rows block by block, and add up statistics."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._runtime import tuning
from untaught._runtime.threads import row_blocks

MEMORY_FLOOR = 512e6  # a fit may use this many bytes, or twice the size of X

Statistics = tuple[Any, ...]
Result = TypeVar("Result")
Fill = Callable[[np.ndarray, np.ndarray], object]


def add_up(parts: Iterable[Statistics]) -> Statistics:
    return reduce(lambda sums, part: tuple(a + b for a, b in zip(sums, part, strict=True)), parts)


def new_result(n_samples: int, row_shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    shape = (n_samples, *row_shape)
    check_memory(n_samples * np.dtype((dtype, row_shape)).itemsize, f"A result of shape {shape}")
    return np.empty(shape, dtype)


class Rows:
    """A table's rows, with their float64 weights if they have any. Weight 0 means deleted.

    A `Stream` has the same methods but no `values` or `weights`. So a model reads those only from
    the blocks that its functions are given, and from what `take` returns.

    Blocks are fixed by the shape and `row_work`, the multiply-adds that a pass spends on a row.
    """

    converted = False  # whether the values are a copy of the user's, which uses up memory

    def __init__(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.values, self.weights = values, weights

    @property
    def n_samples(self) -> int:
        return self.values.shape[0]

    @property
    def n_features(self) -> int:
        return self.values.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def total_weight(self) -> float:
        return self.n_samples if self.weights is None else float(self.weights.sum())

    def row_weights(self) -> np.ndarray:
        """The weights of a block, or ones."""
        return np.ones(self.n_samples) if self.weights is None else self.weights

    def weigh(self, numbers: np.ndarray) -> np.ndarray:
        """A number for each row of a block, times the row's weight."""
        return numbers if self.weights is None else numbers * self.weights

    def take(self, which: slice | np.ndarray) -> "Rows":
        """Some of the rows, in memory."""
        return Rows(self.values[which], None if self.weights is None else self.weights[which])

    def gathered(self) -> "Rows":
        """All of the rows, in memory."""
        return self

    def columns(self, which: slice | np.ndarray) -> np.ndarray:
        """Some of the columns, in memory."""
        return self.values[:, which]

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """The positions of the rows at these shares, from 0 to 1, of the weights' running total."""
        if self.weights is None:
            return (shares * self.n_samples).astype(np.intp).clip(max=self.n_samples - 1)
        running = np.cumsum(self.weights)
        return np.searchsorted(running[:-1], shares * running[-1], side="right")

    def present(self) -> "Rows":
        """These rows without those of weight 0."""
        if self.weights is None or self.weights.all():
            return self
        return self.apply(lambda rows: rows.take(np.flatnonzero(rows.row_weights())))

    def apply(self, step: Callable[["Rows"], "Rows"]) -> "Rows":
        """The rows that `step` makes of these, one for one. A stream applies it in every pass."""
        rows = step(self)
        rows.converted = self.converted
        return rows

    def kept(self) -> "Rows":
        """These rows, with what `apply` has made of them stored if there is room."""
        return self

    def each(self, work: Callable[["Rows"], Result]) -> Iterable[Result]:
        """What `work` makes of each stored block, in order. None is empty."""
        return [work(self)]

    def add_up(self, work: Callable[["Rows"], Statistics]) -> Statistics:
        """Add up, in order, the tuples that `work` makes of each stored block."""
        return work(self)

    def sum(self, statistics: Callable[["Rows"], Statistics], row_work: float) -> Statistics:
        """The same, in blocks that are each short enough for one uninterrupted kernel call."""
        if 2 * self.n_samples * row_work <= tuning.WORK_PER_BLOCK:
            return statistics(self)
        return add_up(statistics(self.take(part)) for part in row_blocks(self.n_samples, row_work))

    def map(
        self, fill: Fill, row_work: float, row_shape: tuple[int, ...], dtype: DTypeLike
    ) -> np.ndarray:
        """Return a result for each row, which ``fill(values, out)`` writes block by block."""
        out = new_result(self.n_samples, row_shape, dtype)
        for block in row_blocks(self.n_samples, row_work):
            fill(self.values[block], out[block])
        return out
