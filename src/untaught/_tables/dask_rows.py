"""The supplier for Dask arrays and DataFrames: a pass is one task for each block."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from untaught._checks.errors import holding_warnings
from untaught._kernels.common import layout
from untaught._runtime import tuning
from untaught._runtime.tasks import Task
from untaught._tables.arrays import FLOAT32, FLOAT64, as_weights, check_table_shape
from untaught._tables.dask_blocks import Blocks, Functions
from untaught._tables.errors import counting_from
from untaught._tables.frames import Table, bare, float_type, is_sparse, take_rows
from untaught._tables.rows import Block, BlockCache, Result, Rows, Statistics, Step, add_up
from untaught._tables.streams import Jobs, Slices, Stream, after


def _on_block(
    work: Callable[..., Any],
    filters: tuple[Step, ...],
    place: tuple[int, tuple[int, int]],
    arguments: tuple[Any, ...],
    cache: BlockCache | None,
    values: Any,
    weights: Any = None,
) -> Any:
    start, shape = place
    if not filters and values.shape != shape:
        raise ValueError(
            f"A block of X has shape {values.shape}, but was declared or first seen as "
            f"{shape}. If its chunks are wrong, call X.compute_chunk_sizes()."
        )
    with counting_from(start):
        arguments = arguments if cache is None else (cache,)
        return after(filters, work, Block(values, weights), *arguments)


def _in_slices(
    steps: tuple[Step, ...],
    work: Callable[..., Statistics],
    block: Block,
    cache: BlockCache | None = None,
) -> Statistics:
    """Narrow numbers are converted a slice at a time, which the processor's cache then holds."""
    return replace(Slices.of(block.values, block.weights), steps=steps).add_up(work, cache)


def _survey(cache: None, table: Any) -> tuple[int, Any, bool]:
    plain = type(table) is np.ndarray and table.flags.c_contiguous and table.flags.aligned
    if plain and table.dtype.kind not in "biu":
        plain = table.dtype in (FLOAT32, FLOAT64) and layout.all_finite(table.ravel(), 1)
    return table.shape[0], take_rows(table, slice(1)).copy(), plain


def _in_row_blocks(X: Any) -> Any:
    """A DataFrame as it is; an array with whole rows in each block."""
    if X.ndim != 2:
        check_table_shape(X.shape if isinstance(X, da.Array) else (math.nan,) * X.ndim, "X", X)
    if not isinstance(X, da.Array):
        return X
    return (X.copy().compute_chunk_sizes() if math.isnan(X.shape[1]) else X).rechunk({1: -1})


def _add_weights(blocks: Blocks, weights: Any, sizes: tuple[int, ...]) -> None:
    """Check the weights, and cut them as the rows are."""
    n_samples = sum(sizes)
    if not dask.is_dask_collection(weights := bare(weights)):
        return blocks.add(da.from_array(as_weights(weights, n_samples), (sizes,), name=False))
    if not isinstance(weights, da.Array):
        weights = weights.astype(FLOAT64).to_dask_array(lengths=True)
    elif np.isnan(weights.size):
        weights = weights.copy().compute_chunk_sizes()
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight must have shape ({n_samples},), not {weights.shape}.")
    blocks.add(weights.rechunk((sizes,)).map_blocks(np.ascontiguousarray, FLOAT64, dtype=FLOAT64))
    if not 0 < sum(blocks.each(_total_if_valid)) < np.inf:
        as_weights(weights.compute(), n_samples)  # for its error


def _total_if_valid(cache: None, table: Any, weights: np.ndarray) -> float:
    with np.errstate(over="ignore"):
        return float(weights.sum()) if (weights >= 0).all() else math.nan


@dataclass(eq=False, repr=False, kw_only=True)
class DaskRows(Stream):
    """Blocks that stay where they are. Functions travel to them, and statistics come back."""

    blocks: Blocks  # of values, and of weights if there are any
    stored: Any  # a row of values, before the steps
    meta: Any  # no rows, in the types that the collection declares

    @classmethod
    def of(cls, X: Any, sample_weight: Any, survey: bool) -> Self:
        X = _in_row_blocks(X)
        blocks = Blocks()
        blocks.add(X)
        is_declared = isinstance(X._meta, np.ndarray) and X.dtype.kind in "biuf"
        if survey or not is_declared or np.isnan(X.size):
            sizes, heads, plains = zip(*blocks.each(_survey), strict=True)
            head, plain = max(heads, key=lambda head: head.shape[0]), all(plains)
        else:
            sizes, head, plain = X.chunks[0], np.ones((1, X.shape[1]), X.dtype), True
        check_table_shape((sum(sizes), head.shape[1]), "X")
        if sample_weight is not None:
            _add_weights(blocks, sample_weight, sizes)
        return cls(
            sizes=np.array(sizes),
            example=Block(head, None if sample_weight is None else np.ones(1)),
            cache_bytes=tuning.DASK_CACHE_SHARE
            * max(0 if is_sparse(head) else np.asarray(head).nbytes, 32),
            plain=plain,
            blocks=blocks,
            stored=head,
            meta=X._meta,
        )

    def declared(self) -> Block:
        """Partitions of a DataFrame can differ in type."""
        return Block(self.meta)

    def _cut(self, block_rows: int) -> Self:
        stored = self.blocks.each(lambda cache, values, *weights: values.shape[0])
        pieces = [
            (i, slice(start, min(start + block_rows, size)))
            for i, size in zip(self.blocks.numbers, stored, strict=True)
            for start in range(0, size, block_rows)
        ]
        sizes = np.array([rows.stop - rows.start for _, rows in pieces])
        return replace(self, sizes=sizes, blocks=self.blocks.cut(pieces))

    def _functions(self, work: Callable[..., Any], jobs: Jobs) -> Functions:
        task, width = Task(partial(_on_block, work, self.filters)), self.stored.shape[1]
        return {
            i: partial(task, (self.edges[i], (int(self.sizes[i]), width)), arguments)
            for i, arguments in jobs.items()
        }

    def run(self, work: Callable[..., Result], jobs: Jobs) -> Sequence[Result]:
        return self.blocks.compute(self._functions(work, jobs))

    def add_up(
        self, work: Callable[..., Statistics], caches: BlockCache | None = None
    ) -> Statistics:
        narrow = self.plain and self.stored.dtype != self.example.values.dtype
        work = partial(_in_slices if narrow else after, self._all_steps, work)
        return add_up(self.blocks.compute(self._functions(work, self._jobs), True, caches))

    def present(self) -> Rows:
        rows = super().present()
        return self if rows is self else rows.kept()

    def kept(self) -> Rows:
        if self.blocks.client is None or (is_sparse(self.stored) and not self.sparse):
            return self
        work = partial(after, self.steps, lambda block: (block.values, block.weights))
        blocks = self.blocks.stored(self._functions(work, self._jobs), 1 + self.weighted)
        return replace(
            self, steps=(), blocks=blocks, stored=self.example.values, filters=(), narrow_steps=None
        )


def lazily(function: Callable[[Any], np.ndarray], X: Any, trial_cell: int) -> Any:
    """A Dask array of what `function` makes of each block."""
    X = _in_row_blocks(X)
    if isinstance(X, da.Array):
        trial = np.full((1, X.shape[1]), trial_cell, X.dtype)
    else:
        trial = _trial_frame(X._meta, trial_cell)
    with holding_warnings():  # about cells that are not the user's
        empty = function(trial)[:0]
    task = Task(partial(_counted_from, _starts(X), function, empty))
    if not isinstance(X, da.Array):
        return X.map_partitions(_on_partition, task, meta=empty, enforce_metadata=False)
    chunks, dropped = (X.chunks[0], *empty.shape[1:]), [1] * (empty.ndim == 1)
    return X.map_blocks(_on_chunk, task, chunks=chunks, drop_axis=dropped, meta=empty)


def each_block_replaced(
    function: Callable[[Table], Table], X: Any, others: Container[int] = ()
) -> Any:
    """A collection like X, of what `function` makes of each block: floats, but in `others`."""
    X = _in_row_blocks(X)
    if isinstance(X, da.Array):
        X = X if X.dtype.kind in "OUST" and others else X.astype(float_type(X.dtype))
    else:  # any partition may have gaps in a column whose type allows them
        X = X.astype(
            {
                name: FLOAT64
                for j, (name, t) in enumerate(X.dtypes.items())
                if j not in others
                and t.kind not in "f"
                and not (isinstance(t, np.dtype) and t.kind in "biu")
            }
        )
    task = Task(partial(_counted_from, _starts(X), function, None))
    if isinstance(X, da.Array):
        return X.map_blocks(_on_chunk, task, meta=X._meta)
    return X.map_partitions(_on_partition, task, meta=X._meta)


def _starts(X: Any) -> list[float]:
    """The first row of each block, or NaN."""
    if isinstance(X, da.Array):
        return np.cumsum([0, *X.chunks[0]]).tolist()
    return [math.nan] * X.npartitions


def _counted_from(
    starts: list[float], function: Callable[[Table], Any], empty: Any, table: Table, number: int
) -> Any:
    if not table.shape[0]:
        return table if empty is None else empty
    start = starts[number]
    with counting_from(0, number) if math.isnan(start) else counting_from(int(start)):
        return function(table)


def _trial_frame(empty: Any, cell: int) -> Any:
    types = {j: t if t.kind == "f" else FLOAT64 for j, t in enumerate(empty.dtypes)}
    row = type(empty)(np.full((1, len(types)), cell))
    return row.astype(types).set_axis(empty.columns, axis=1)


def _on_partition(table: Any, task: Task, partition_info: Any = None) -> np.ndarray:
    return task(table, partition_info["number"])


def _on_chunk(table: Any, task: Task, block_id: Any = None) -> np.ndarray:
    return task(table, block_id[0])
