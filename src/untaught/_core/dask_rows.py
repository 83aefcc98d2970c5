"""The supplier for Dask arrays and DataFrames: a pass is one task for each block."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from untaught._core.placement import compute_in_place, current_client, on
from untaught._core.rows import Result, Rows, Statistics, add_up
from untaught._core.streams import (
    Jobs,
    Step,
    Stream,
    after,
    by_position,
    counting_from,
    without_absent,
)
from untaught._core.tasks import Task
from untaught.backend._arrays import FLOAT64, as_weights, check_table_shape

FAN_IN = 32  # the statistics of more blocks than this are added up on the workers, so many at once


def _persisted(*collections: Any) -> tuple[Any, ...]:
    """A cluster keeps blocks, spills them to disk if it must, and recomputes any that it loses.

    Dask's local schedulers cannot spill, so with them every pass computes its blocks anew.
    """
    return dask.persist(*collections) if current_client() else collections


def _stored_blocks(X: Any) -> tuple[Any, ...]:
    return _persisted(*(X.to_delayed().ravel() if isinstance(X, da.Array) else X.to_delayed()))


def _call(function: Callable[..., Any], *arguments: Any, n_results: int | None = None) -> Any:
    return dask.delayed(function, pure=False, nout=n_results)(*arguments)


def _on_block(work: Callable[..., Any], start: int, values: Any, weights: Any, *more: Any) -> Any:
    with counting_from(start):
        return work(Rows(values, weights), *more)


def _survey(table: Any) -> tuple[int, Any, bool]:
    row_major = type(table) is np.ndarray and table.flags.c_contiguous
    return len(table), by_position(table)[:1].copy(), row_major


def _in_row_blocks(X: Any) -> Any:
    """A DataFrame as it is; an array with whole rows in each block."""
    if X.ndim != 2:
        check_table_shape((1,) * X.ndim if not isinstance(X, da.Array) else X.shape, "X")
    if not isinstance(X, da.Array):
        return X
    return (X.copy().compute_chunk_sizes() if math.isnan(X.shape[1]) else X).rechunk({1: -1})


def _weight_blocks(weights: Any, sizes: tuple[int, ...]) -> list[Any]:
    """Checked weights, cut as the rows are."""
    n_samples = sum(sizes)
    if not dask.is_dask_collection(weights):
        weights = da.from_array(as_weights(weights, n_samples), (sizes,), name=False)
    elif isinstance(weights, da.Array):
        weights = weights.copy().compute_chunk_sizes() if np.isnan(weights.size) else weights
    else:
        weights = weights.astype(FLOAT64).to_dask_array(lengths=True)
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight must have shape ({n_samples},), not {weights.shape}.")
    weights = weights.rechunk((sizes,)).map_blocks(np.ascontiguousarray, FLOAT64, dtype=FLOAT64)
    valid, positive = dask.compute(((weights >= 0) & (weights < np.inf)).all(), weights.any())
    if not (valid and positive):
        as_weights(weights.compute(), n_samples)  # for its error
    return list(_stored_blocks(weights))


@dataclass(eq=False, repr=False)
class DaskRows(Stream):
    """Blocks that stay where they are. Functions travel to them, and statistics come back."""

    blocks: list[tuple[Any, Any]]  # delayed values, and delayed weights or None
    row_major: bool  # whether converting a block costs too little to store the result

    @classmethod
    def of(cls, X: Any, sample_weight: Any) -> Self:
        tables = _stored_blocks(_in_row_blocks(X))
        surveys = dask.compute(*(_call(_survey, table) for table in tables))
        sizes, heads, row_major = zip(*surveys, strict=True)
        head = max(heads, key=len)
        check_table_shape((sum(sizes), head.shape[1]), "X")
        weighted = sample_weight is not None
        weights = _weight_blocks(sample_weight, sizes) if weighted else [None] * len(sizes)
        example = Rows(head, np.ones(1) if weighted else None)
        blocks = list(zip(tables, weights, strict=True))
        return cls(np.array(sizes), example, (), blocks, all(row_major))

    def _tasks(
        self, work: Callable[..., Any], jobs: Jobs, homes: dict[int, str], **options: Any
    ) -> list[Any]:
        task, tasks = Task(partial(_on_block, work)), []
        for i, arguments in jobs.items():
            with on(homes.get(i)):
                tasks.append(_call(task, self.edges[i], *self.blocks[i], *arguments, **options))
        return tasks

    def _compute(self, tasks: Callable[[dict[int, str]], list[Any]]) -> Sequence[Any]:
        return compute_in_place({i: self.blocks[i][0] for i in self._jobs}, tasks)

    def run(self, work: Callable[..., Result], jobs: Jobs) -> Sequence[Result]:
        return self._compute(partial(self._tasks, work, jobs))

    def _add_up(self, work: Callable[[Rows], Statistics]) -> Statistics:
        def partial_sums(homes: dict[int, str]) -> list[Any]:
            parts = self._tasks(work, self._jobs, homes)
            while len(parts) > FAN_IN:
                parts = [_call(add_up, parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
            return parts

        return add_up(self._compute(partial_sums))

    def _stored(self, steps: tuple[Step, ...]) -> list[tuple[Any, Any]]:
        work = partial(after, steps, lambda block: (block.values, block.weights))
        pairs = self._tasks(work, self._jobs, {}, n_results=2)
        stored = _persisted(
            *((values, weights if self.weighted else None) for values, weights in pairs)
        )
        by_number = dict(zip(self._jobs, stored, strict=True))
        return [by_number.get(i, block) for i, block in enumerate(self.blocks)]

    def _without_absent(self, sizes: np.ndarray) -> Rows:
        return replace(self, sizes=sizes, blocks=self._stored((without_absent,)))

    def kept(self) -> Rows:
        return replace(self, steps=(), blocks=self._stored(self.steps))


def lazily(function: Callable[[Any], np.ndarray], X: Any) -> Any:
    """A Dask array of what `function` makes of each block. A trial row gives its shape and type."""
    X = _in_row_blocks(X)
    if isinstance(X, da.Array):
        trial, starts = np.ones((1, X.shape[1]), X.dtype), np.cumsum([0, *X.chunks[0]]).tolist()
    else:
        trial, starts = _trial_frame(X._meta), [math.nan] * X.npartitions
    empty = function(trial)[:0]

    def on_block(table: Any, number: int) -> np.ndarray:
        start = starts[number]
        with counting_from(f"block {number}" if math.isnan(start) else int(start)):
            return function(table) if len(table) else empty

    task = Task(on_block)
    if not isinstance(X, da.Array):
        return X.map_partitions(_on_partition, task, meta=empty, enforce_metadata=False)
    chunks, dropped = (X.chunks[0], *empty.shape[1:]), [1] * (empty.ndim == 1)
    return X.map_blocks(_on_chunk, task, chunks=chunks, drop_axis=dropped, meta=empty)


def _trial_frame(empty: Any) -> Any:
    types = {j: t if t.kind == "f" else FLOAT64 for j, t in enumerate(empty.dtypes)}
    return type(empty)(np.ones((1, len(types)))).astype(types).set_axis(empty.columns, axis=1)


def _on_partition(table: Any, task: Task, partition_info: Any = None) -> np.ndarray:
    return task(table, partition_info["number"])


def _on_chunk(table: Any, task: Task, block_id: Any = None) -> np.ndarray:
    return task(table, block_id[0])
