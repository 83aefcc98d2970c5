"""One pass, one sum: models read their rows block by block, and add up statistics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._runtime import tuning
from untaught._runtime.threads import row_blocks
from untaught._tables.arrays import FLOAT32, FLOAT64, as_floats
from untaught._tables.frames import float_type, is_sparse
from untaught._tables.sparse import as_csr

MEMORY_FLOOR = 512e6  # a fit may use this many bytes, or twice the size of X

Statistics = tuple[Any, ...]
Result = TypeVar("Result")
Fill = Callable[[np.ndarray, np.ndarray], object]
Step = Callable[["Block"], "Block"]
Keep = Callable[["Block"], np.ndarray]


class BlockCache(dict[Hashable, Any]):
    """What a model notes about a block, to speed up its next pass. A copy starts empty."""

    def __reduce__(self) -> tuple[object, ...]:
        return BlockCache, ()


def add_up(parts: Iterable[Statistics]) -> Statistics:
    return reduce(lambda sums, part: tuple(a + b for a, b in zip(sums, part, strict=True)), parts)


def new_result(n_samples: int, row_shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    shape = (n_samples, *row_shape)
    check_memory(n_samples * np.dtype((dtype, row_shape)).itemsize, f"A result of shape {shape}")
    return np.empty(shape, dtype)


class Rows(ABC):
    """A table's rows, with their weights if they have any, wherever they are kept.

    A model sees values only in a `Block`: one that its function is given, or that `take` returns.
    Blocks are fixed by the shape and `row_work`, the multiply-adds that a pass spends on a row.
    """

    cache_bytes: float = 0  # the memory that each row may take up in a `BlockCache`
    # If there may be gaps, the missing cells in each column of the table that these rows are from.
    missing: np.ndarray | None = None

    @property
    @abstractmethod
    def n_samples(self) -> int: ...

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype:
        """The float type of results, which the values have unless they were read as `narrow`."""

    @property
    @abstractmethod
    def sparse(self) -> bool:
        """Whether the values are CSR arrays (see `as_csr`)."""

    @property
    @abstractmethod
    def weighted(self) -> bool: ...

    @property
    @abstractmethod
    def total_weight(self) -> float: ...

    @property
    def resident(self) -> "Block | None":
        """The block that holds all of the rows, if one does: for kernels that make many passes."""
        return None

    @abstractmethod
    def take(self, which: slice | np.ndarray) -> "Block":
        """Some of the rows, in memory."""

    @abstractmethod
    def gathered(self) -> "Block":
        """All of the rows, in memory."""

    @abstractmethod
    def columns(self, which: slice | np.ndarray) -> np.ndarray:
        """Some of the columns, in memory."""

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """The positions of the rows at these shares, from 0 to 1, of the weights' running total."""
        return (shares * self.n_samples).astype(np.intp).clip(max=self.n_samples - 1)

    @abstractmethod
    def apply(self, step: Step) -> "Rows":
        """The rows that `step` makes of these, one for one. It may run again in every pass."""

    @abstractmethod
    def where(self, keep: Keep) -> "Rows":
        """The rows for which ``keep(block)`` is true."""

    @abstractmethod
    def present(self) -> "Rows":
        """These rows without those of weight 0, which count as deleted."""

    def with_missing(self, missing: np.ndarray | None) -> Self:
        rows = object.__new__(type(self))
        rows.__dict__ = vars(self) | {"missing": missing}
        return rows

    @abstractmethod
    def dense(self) -> "Rows":
        """These rows in dense blocks, each of which is small enough to make when it is needed."""

    def astype(self, dtype: DTypeLike) -> "Rows":
        """These rows in another float type."""
        if self.sparse:
            return self.apply(lambda block: block.as_csr(dtype))
        return self.apply(lambda block: block.as_floats(dtype, any_order=True))

    def row_major(self) -> "Rows":
        """These rows in C order, if they were read in any order."""
        return self if self.sparse else self.apply(Block.as_floats)

    def narrowed(self) -> "Rows":
        """For exact kernels: the same numbers, in float32 blocks where that saves work."""
        return self

    def kept(self) -> "Rows":
        """These rows, with what `apply` has made of them stored if there is room."""
        return self

    def in_blocks(self, cache_bytes: float = 0) -> "Rows":
        """These rows in blocks that are small enough to copy. Caches get `cache_bytes` in all."""
        return self

    @abstractmethod
    def each(self, work: Callable[["Block"], Result]) -> Iterable[Result]:
        """What `work` makes of each stored block, in order. None is empty."""

    @abstractmethod
    def add_up(
        self, work: Callable[..., Statistics], caches: BlockCache | None = None
    ) -> Statistics:
        """Add up, in order, the tuples that `work` makes of each stored block.

        With `caches` to keep a cache for each block in, the call is ``work(block, cache)``.
        """

    @abstractmethod
    def sum(self, statistics: Callable[["Block"], Statistics], row_work: float) -> Statistics:
        """The same, in blocks that are each short enough for one uninterrupted kernel call.

        Only the functions that `sum` and `map` are given may keep buffers from call to call. The
        others may run on several blocks at once.
        """

    @abstractmethod
    def map(
        self, fill: Fill, row_work: float, row_shape: tuple[int, ...], dtype: DTypeLike
    ) -> np.ndarray:
        """Return a result for each row, which ``fill(values, out)`` writes block by block."""


class Block(Rows):
    """Rows in memory: a dense or sparse array of values, and float64 weights or None."""

    converted = False  # whether the values are a copy of the user's, which uses up memory

    def __init__(self, values: Any, weights: np.ndarray | None = None) -> None:
        self.values, self.weights = values, weights

    @property
    def n_samples(self) -> int:
        return self.values.shape[0]

    @property
    def n_features(self) -> int:
        return self.values.shape[1]

    @property
    def dtype(self) -> np.dtype:
        dtype = self.values.dtype
        return dtype if dtype is FLOAT64 or dtype is FLOAT32 else float_type(dtype)

    @property
    def sparse(self) -> bool:
        return type(self.values) is not np.ndarray and is_sparse(self.values)

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def total_weight(self) -> float:
        return self.n_samples if self.weights is None else float(self.weights.sum())

    @property
    def resident(self) -> "Block":
        return self

    def row_weights(self) -> np.ndarray:
        """The weights, or ones."""
        return np.ones(self.n_samples) if self.weights is None else self.weights

    def weigh(self, numbers: np.ndarray) -> np.ndarray:
        """A number for each row, times the row's weight."""
        return numbers if self.weights is None else numbers * self.weights

    def as_floats(self, dtype: DTypeLike | None = None, any_order: bool = False) -> "Block":
        return Block(as_floats(self.values, "X", dtype, any_order=any_order), self.weights)

    def as_csr(self, dtype: DTypeLike | None = None) -> "Block":
        return Block(as_csr(self.values, "X", dtype), self.weights)

    def dense(self) -> Rows:
        if not self.sparse:
            return self
        if self.n_samples * self.n_features * self.dtype.itemsize > tuning.DENSE_BYTES:
            return self.in_blocks(MEMORY_FLOOR / 4).dense()
        block = self.as_floats()
        block.converted = True
        return block

    def take(self, which: slice | np.ndarray) -> "Block":
        block = Block(self.values[which], None if self.weights is None else self.weights[which])
        block.missing = self.missing
        return block

    def gathered(self) -> "Block":
        return self

    def columns(self, which: slice | np.ndarray) -> np.ndarray:
        return self.values[:, which]

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return super().quantiles(shares)
        running = np.cumsum(self.weights)
        return np.searchsorted(running[:-1], shares * running[-1], side="right")

    def apply(self, step: Step) -> "Block":
        block = step(self)
        block.converted, block.missing = self.converted, self.missing
        return block

    def where(self, keep: Keep) -> "Block":
        mask = keep(self)
        return self if mask.all() else self.apply(lambda block: block.take(np.flatnonzero(mask)))

    def present(self) -> "Block":
        return self if self.weights is None else self.where(Block.row_weights)

    def in_blocks(self, cache_bytes: float = 0) -> Rows:
        from untaught._tables.streams import Slices  # which is made of blocks

        return Slices.of(self.values, self.weights, cache_bytes).with_missing(self.missing)

    def each(self, work: Callable[["Block"], Result]) -> Iterable[Result]:
        return [work(self)]

    def add_up(
        self, work: Callable[..., Statistics], caches: BlockCache | None = None
    ) -> Statistics:
        return work(self) if caches is None else work(self, caches)

    def sum(self, statistics: Callable[["Block"], Statistics], row_work: float) -> Statistics:
        if 2 * self.n_samples * row_work <= tuning.WORK_PER_BLOCK:
            return statistics(self)
        return add_up(statistics(self.take(part)) for part in row_blocks(self.n_samples, row_work))

    def map(
        self, fill: Fill, row_work: float, row_shape: tuple[int, ...], dtype: DTypeLike
    ) -> np.ndarray:
        out = new_result(self.n_samples, row_shape, dtype)
        for block in row_blocks(self.n_samples, row_work):
            whole = block.stop - block.start == len(out)  # a slice of sparse rows is a copy
            fill(self.values if whole else self.values[block], out[block])
        return out
