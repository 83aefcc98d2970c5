"""Rows that are never in memory all at once, and their supplier for files and large tables."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from untaught._runtime import tuning
from untaught._runtime.tasks import side_by_side
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.errors import counting_from
from untaught._tables.frames import Table, is_sparse, stacked, take_rows
from untaught._tables.rows import (
    Block,
    BlockCache,
    Fill,
    Keep,
    Result,
    Rows,
    Statistics,
    Step,
    add_up,
    new_result,
)

Jobs = dict[int, tuple[Any, ...]]  # by the number of a block: further arguments for the work on it


def joined(parts: Iterable[np.ndarray], n_samples: int) -> np.ndarray:
    """Concatenate arrays, holding only one of them at a time."""
    start = 0
    for part in parts:
        if start == 0:
            out = new_result(n_samples, part.shape[1:], part.dtype)
        out[start : start + len(part)] = part
        start += len(part)
    return out


def after(steps: tuple[Step, ...], work: Callable[..., Any], block: Block, *arguments: Any) -> Any:
    for step in steps:
        block = step(block)
    return work(block, *arguments)


def _picked(
    steps: tuple[Step, ...],
    block: Block,
    which: slice | np.ndarray,
    columns: slice | np.ndarray = np.s_[:],
) -> Block:
    weights = None if block.weights is None else block.weights[which]
    return after(steps, Block.gathered, Block(take_rows(block.values, which, columns), weights))


def _chosen(keep: Keep, block: Block) -> Block:
    return _picked((), block, np.flatnonzero(keep(block)))


def _marked(missing: np.ndarray, block: Block) -> Block:
    return block.with_missing(missing)


def dense_block_rows(n_features: float) -> int:
    usual = tuning.BLOCK_BYTES / (8 * n_features)
    return int(max(usual, min(tuning.WIDE_BLOCK_ROWS, tuning.WIDE_FACTOR * usual), 1))


def _narrow_floats(convert: Step, block: Block) -> Block:
    fits = np.can_cast(getattr(block.values, "dtype", FLOAT64), FLOAT32)
    return block.as_floats(FLOAT32) if fits else convert(block)


@dataclass(eq=False, repr=False, kw_only=True)
class Stream(Rows):
    """Stored blocks, and the steps that turn each into what a model sees.

    A supplier has only to run a function on its stored blocks, after the `filters`.
    """

    sizes: np.ndarray  # of the blocks, after the filters
    example: Block  # one row, after the steps
    cache_bytes: float = 0
    missing: np.ndarray | None = None
    filters: tuple[Step, ...] = ()  # steps that need a whole block, since they drop rows
    steps: tuple[Step, ...] = ()  # these follow, and may be given any rows of a block
    narrow_steps: tuple[Step, ...] | None = None  # the steps of `narrowed`, if they differ
    plain: bool | None = None  # whether the stored blocks are finite and row-major, if known

    @abstractmethod
    def run(self, work: Callable[..., Result], jobs: Jobs) -> Iterable[Result]:
        """``work(stored_block, *arguments)`` for each job, in order."""

    @abstractmethod
    def _cut(self, block_rows: int) -> Self:
        """This stream with no stored block of more rows. Its sizes are those before the filters."""

    def cut_for_dense(self) -> Self:
        """This stream, with sparse blocks cut into pieces that can be made dense."""
        if not self.sparse:
            return self
        cut = self._cut(dense_block_rows(self.n_features))
        if not self.filters:
            return cut
        return replace(cut, sizes=cut._counted(lambda block: np.ones(block.n_samples)))

    def dense(self) -> Self:
        return self.cut_for_dense().apply(Block.as_floats) if self.sparse else self

    @property
    def _all_steps(self) -> tuple[Step, ...]:
        return self.steps if self.missing is None else (*self.steps, partial(_marked, self.missing))

    def declared(self) -> Block:
        """A stored block whose types stand for those of all."""
        return self.example

    def _in_turn(self) -> Self:
        """This stream, for a function whose calls would otherwise share its buffers."""
        return self

    def add_up(
        self, work: Callable[..., Statistics], caches: BlockCache | None = None
    ) -> Statistics:
        jobs = self._jobs
        if caches is not None:
            jobs = {i: (caches.setdefault(i, BlockCache()),) for i in jobs}
        return add_up(self.run(partial(after, self._all_steps, work), jobs))

    @cached_property
    def _jobs(self) -> Jobs:
        return dict.fromkeys(np.flatnonzero(self.sizes).tolist(), ())

    @cached_property
    def edges(self) -> list[int]:
        return [0, *np.cumsum(self.sizes).tolist()]

    @cached_property
    def _block_weights(self) -> np.ndarray:
        totals = self.sizes.astype(np.float64)
        if self.weighted:
            totals[self.sizes > 0] = list(self.each(lambda block: block.total_weight))
        return totals

    @property
    def n_samples(self) -> int:
        return self.edges[-1]

    @property
    def n_features(self) -> int:
        return self.example.n_features

    @property
    def dtype(self) -> np.dtype:
        return self.example.dtype

    @property
    def sparse(self) -> bool:
        return self.example.sparse

    @property
    def weighted(self) -> bool:
        return self.example.weighted

    @property
    def total_weight(self) -> float:
        return float(self._block_weights.sum())

    def take(self, which: slice | np.ndarray) -> Block:
        if isinstance(which, slice):
            which = np.arange(*which.indices(self.n_samples))
        return self._assembled(len(which), *self._parts(self._all_steps, which))

    def stored_rows(self, which: np.ndarray) -> Table:
        """Some of the rows, as the user stores them."""
        places, parts = self._parts((), which)
        table = stacked([part.values for part in parts])
        return take_rows(table, np.argsort(np.concatenate(places)))

    def _parts(
        self, steps: tuple[Step, ...], which: np.ndarray
    ) -> tuple[list[np.ndarray], Iterable[Block]]:
        """For each block that has some of these rows, which of them those are, and the rows."""
        places = _by_block(np.array(self.edges), which)
        jobs: Jobs = {i: (which[place] - self.edges[i],) for i, place in places.items()}
        return list(places.values()), self.run(partial(_picked, steps), jobs)

    def gathered(self) -> Block:
        places = [slice(*self.edges[i : i + 2]) for i in self._jobs]
        return self._assembled(self.n_samples, places, self.each(Block.gathered))

    def _assembled(self, n_samples: int, places: list[Any], parts: Iterable[Block]) -> Block:
        if not places:
            return self.example.take(slice(0))
        weights = np.empty(n_samples) if self.weighted else None
        if self.sparse:  # the parts are stacked, and each row notes where it is in the stack
            values, stack, start = np.empty(n_samples, np.intp), [], 0
        else:
            values = new_result(n_samples, (self.n_features,), self.example.values.dtype)
        for place, part in zip(places, parts, strict=True):
            if self.sparse:
                values[place] = np.arange(start, start := start + part.n_samples)
                stack.append(part.values)
            else:
                values[place] = part.values
            if weights is not None:
                weights[place] = part.weights
        block = Block(stacked(stack)[values] if self.sparse else values, weights)
        return block.with_missing(self.missing)

    def columns(self, which: slice | np.ndarray) -> np.ndarray:
        """They are picked before the steps, which must treat each column on its own."""
        jobs: Jobs = dict.fromkeys(self._jobs, (slice(None), which))
        parts = self.run(partial(_picked, self._all_steps), jobs)
        values = (part.values for part in parts)
        return stacked(list(values)) if self.sparse else joined(values, self.n_samples)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        if not self.weighted:
            return super().quantiles(shares)
        totals = self._block_weights
        marks = np.concatenate([[0], totals.cumsum()])
        targets = np.minimum(shares * marks[-1], np.nextafter(marks[-1], 0))
        places = _by_block(marks, targets)
        jobs: Jobs = {i: ((targets[place] - marks[i]) / totals[i],) for i, place in places.items()}
        positions = np.empty(len(shares), np.intp)
        found = self.run(partial(after, self._all_steps, Block.quantiles), jobs)
        for (i, place), within in zip(places.items(), found, strict=True):
            positions[place] = self.edges[i] + within
        return positions

    def _counted(self, keep: Keep) -> np.ndarray:
        sizes = self.sizes.copy()
        sizes[sizes > 0] = list(self.each(lambda block: np.count_nonzero(keep(block))))
        return sizes

    def where(self, keep: Keep) -> Rows:
        if np.array_equal(sizes := self._counted(keep), self.sizes):
            return self
        if not sizes.any():
            return self.example.take(slice(0))
        filters: tuple[Step, ...] = (*self.filters, *self.steps, partial(_chosen, keep))
        return replace(self, sizes=sizes, filters=filters, steps=(), narrow_steps=None).kept()

    def present(self) -> Rows:
        """Weights are known before the steps, so those never run on a deleted row."""
        if not self.weighted or np.array_equal(
            sizes := self._counted(Block.row_weights), self.sizes
        ):
            return self
        filters: tuple[Step, ...] = (*self.filters, partial(_chosen, Block.row_weights))
        return replace(self, sizes=sizes, filters=filters)

    def apply(self, step: Step) -> Self:
        steps = (*self.steps, step)
        return replace(self, example=step(self.example), steps=steps, narrow_steps=None)

    def as_floats(self, dtype: DTypeLike, any_order: bool) -> Self:
        """The first step, from cells as the user stores them."""
        convert = partial(Block.as_floats, dtype=dtype, any_order=any_order)
        return replace(self.apply(convert), narrow_steps=(partial(_narrow_floats, convert),))

    def narrowed(self) -> Self:
        return replace(self, steps=self.narrow_steps or self.steps)

    def each(self, work: Callable[[Block], Result]) -> Iterable[Result]:
        return self.run(partial(after, self._all_steps, work), self._jobs)

    def sum(self, statistics: Callable[[Block], Statistics], row_work: float) -> Statistics:
        return self._in_turn().add_up(lambda block: block.sum(statistics, row_work))

    def map(
        self, fill: Fill, row_work: float, row_shape: tuple[int, ...], dtype: DTypeLike
    ) -> np.ndarray:
        parts = self._in_turn().each(lambda block: block.map(fill, row_work, row_shape, dtype))
        return joined(parts, self.n_samples)

    def __reduce__(self) -> Any:
        raise TypeError("A function of one block must not refer to the whole stream.")


def _by_block(edges: np.ndarray, points: np.ndarray) -> dict[int, np.ndarray]:
    """For each interval between `edges` that has points, which of the points those are."""
    blocks = np.searchsorted(edges, points, side="right") - 1
    order = np.argsort(blocks, kind="stable")
    numbers, firsts = np.unique(blocks[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False))


@dataclass(eq=False, repr=False, kw_only=True)
class Slices(Stream):
    """The rows of a memory-mapped array, or of a table that is too large to convert whole."""

    source: Block  # as the user stores it
    block_rows: int
    one_at_a_time: bool = False

    @classmethod
    def of(cls, table: Table, weights: np.ndarray | None, cache_bytes: float = 0) -> Self:
        n_samples, n_features = table.shape
        block_rows = dense_block_rows(1 + table.nnz / n_samples if is_sparse(table) else n_features)
        source = Block(table, weights)
        return cls(
            sizes=np.diff(np.arange(0, n_samples, block_rows), append=n_samples),
            example=_picked((), source, slice(1)),
            cache_bytes=cache_bytes / n_samples,
            source=source,
            block_rows=block_rows,
        )

    def _cut(self, block_rows: int) -> Self:
        n_samples = self.source.n_samples
        sizes = np.diff(np.arange(0, n_samples, block_rows), append=n_samples)
        return replace(self, sizes=sizes, block_rows=block_rows)

    def _on_block(self, work: Callable[..., Result], i: int, *arguments: Any) -> Result:
        start = i * self.block_rows
        block = _picked((), self.source, slice(start, start + self.block_rows))
        with counting_from(start):
            return after(self.filters, work, block, *arguments)

    def run(self, work: Callable[..., Result], jobs: Jobs) -> Iterator[Result]:
        calls = [partial(self._on_block, work, i, *arguments) for i, arguments in jobs.items()]
        fitting = tuning.OPEN_BYTES // (8 * self.block_rows * self.source.n_features)
        return side_by_side(calls, 1 if self.one_at_a_time else fitting)

    def _in_turn(self) -> Self:
        return replace(self, one_at_a_time=True)

    def kept(self) -> Rows:
        row_bytes = self.n_features * self.example.values.dtype.itemsize + 8 * self.weighted
        is_small = self.n_samples * row_bytes <= tuning.KEPT_BYTES
        return self.gathered() if is_small else self
