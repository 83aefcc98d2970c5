"""Rows that are never in memory all at once, and their supplier for files and large tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from untaught._runtime.tasks import side_by_side
from untaught._tables.rows import Fill, Result, Rows, Statistics, add_up, new_result

# Blocks of 8 MB stay in the cache from conversion to kernel. Wide rows get up to eight times as
# much, since their statistics are large too.
BLOCK_BYTES, WIDE_BLOCK_ROWS, WIDE_FACTOR = 2**23, 8192, 8
KEPT_BYTES = 2**25  # what `apply` makes of a file is stored if it is no larger

Step = Callable[[Rows], Rows]
Jobs = dict[int, tuple[Any, ...]]  # by the number of a block: further arguments for the work on it


class Memo(dict[Any, Any]):
    """What a model notes about a block, to speed up its next pass. A copy starts empty."""

    def __reduce__(self) -> Any:
        return Memo, ()


@contextmanager
def counting_from(start: int | str) -> Iterator[None]:
    """Make an error name its row in the whole table, or else in the block that `start` names."""

    def moved(match: re.Match[str]) -> str:
        row = f"{match[0]} of {start}" if isinstance(start, str) else int(match[0]) + start
        return str(row)

    try:
        yield
    except (TypeError, ValueError) as error:
        if type(error) in (TypeError, ValueError):
            error.args = (re.sub(r"(?:(?<=at row )|(?<=^Row ))\d+", moved, str(error), count=1),)
        raise


def by_position(table: Any) -> Any:
    """An array or a DataFrame, ready to be indexed by positions."""
    return getattr(table, "iloc", table)


def joined(parts: Iterable[np.ndarray], n_samples: int) -> np.ndarray:
    """Concatenate arrays, holding only one of them at a time."""
    start = 0
    for part in parts:
        if start == 0:
            out = new_result(n_samples, part.shape[1:], part.dtype)
        out[start : start + len(part)] = part
        start += len(part)
    return out


def after(steps: tuple[Step, ...], work: Callable[..., Any], block: Rows, *arguments: Any) -> Any:
    for step in steps:
        block = step(block)
    return work(block, *arguments)


def _picked(steps: tuple[Step, ...], block: Rows, which: Any, columns: Any = slice(None)) -> Rows:
    weights = None if block.weights is None else block.weights[which]
    return after(steps, Rows.gathered, Rows(by_position(block.values)[which, columns], weights))


@dataclass(eq=False, repr=False)
class Stream(Rows):
    """Stored blocks, and the steps that turn each into what a model sees.

    A supplier has only to run a function on its stored blocks. It may run several at once, so only
    the functions that `sum` and `map` are given may keep buffers from call to call.
    """

    sizes: np.ndarray  # of the blocks
    example: Rows  # one row, after the steps
    steps: tuple[Step, ...]
    memo_bytes: float  # the memory that each row may take up in memos

    def run(self, work: Callable[..., Result], jobs: Jobs) -> Iterable[Result]:
        """``work(stored_block, *arguments)`` for each job, in order."""
        raise NotImplementedError

    def _without_absent(self, sizes: np.ndarray) -> Rows:
        """A stream whose stored blocks lack their rows of weight 0, and then have these sizes."""
        raise NotImplementedError

    def _in_turn(self) -> Self:
        """This stream, for a function whose calls would otherwise share its buffers."""
        return self

    def add_up(self, work: Callable[..., Statistics], memos: Memo | None = None) -> Statistics:
        """With `memos` to keep a memo for each block in, the call is ``work(block, memo)``."""
        jobs = self._jobs
        if memos is not None:
            jobs = {i: (memos.setdefault(i, Memo()),) for i in jobs}
        return add_up(self.run(partial(after, self.steps, work), jobs))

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
    def weighted(self) -> bool:
        return self.example.weighted

    @property
    def total_weight(self) -> float:
        return float(self._block_weights.sum())

    def take(self, which: slice | np.ndarray) -> Rows:
        if isinstance(which, slice):
            which = np.arange(*which.indices(self.n_samples))
        places = _by_block(np.array(self.edges), which)
        jobs: Jobs = {i: (which[place] - self.edges[i],) for i, place in places.items()}
        parts = self.run(partial(_picked, self.steps), jobs)
        return self._assembled(len(which), places.values(), parts)

    def gathered(self) -> Rows:
        places = (slice(*self.edges[i : i + 2]) for i in self._jobs)
        return self._assembled(self.n_samples, places, self.each(Rows.gathered))

    def _assembled(self, n_samples: int, places: Iterable[Any], parts: Iterable[Rows]) -> Rows:
        values = new_result(n_samples, (self.n_features,), self.dtype)
        weights = np.empty(n_samples) if self.weighted else None
        for place, part in zip(places, parts, strict=True):
            values[place] = part.values
            if weights is not None:
                weights[place] = part.weights
        return Rows(values, weights)

    def columns(self, which: slice | np.ndarray) -> np.ndarray:
        """They are picked before the steps, which must treat each column on its own."""
        jobs: Jobs = dict.fromkeys(self._jobs, (slice(None), which))
        parts = self.run(partial(_picked, self.steps), jobs)
        return joined((part.values for part in parts), self.n_samples)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        if not self.weighted:
            return (shares * self.n_samples).astype(np.intp).clip(max=self.n_samples - 1)
        totals = self._block_weights
        marks = np.concatenate([[0], totals.cumsum()])
        targets = np.minimum(shares * marks[-1], np.nextafter(marks[-1], 0))
        places = _by_block(marks, targets)
        jobs: Jobs = {i: ((targets[place] - marks[i]) / totals[i],) for i, place in places.items()}
        positions = np.empty(len(shares), np.intp)
        found = self.run(partial(after, self.steps, Rows.quantiles), jobs)
        for (i, place), within in zip(places.items(), found, strict=True):
            positions[place] = self.edges[i] + within
        return positions

    def present(self) -> Rows:
        if not self.weighted:
            return self
        sizes = self.sizes.copy()  # The steps run too, while an error can still name its row.
        sizes[sizes > 0] = list(self.each(lambda block: np.count_nonzero(block.row_weights())))
        return self if np.array_equal(sizes, self.sizes) else self._without_absent(sizes)

    def apply(self, step: Step) -> Self:
        return replace(self, example=step(self.example), steps=(*self.steps, step))

    def each(self, work: Callable[[Rows], Result]) -> Iterable[Result]:
        return self.run(partial(after, self.steps, work), self._jobs)

    def sum(self, statistics: Callable[[Rows], Statistics], row_work: float) -> Statistics:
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


def without_absent(block: Rows) -> Rows:
    return _picked((), block, np.flatnonzero(block.row_weights()))


@dataclass(eq=False, repr=False)
class Slices(Stream):
    """The rows of a memory-mapped array, or of a table that is too large to convert whole."""

    source: Rows  # as the user stores it
    block_rows: int
    sparse: bool = False  # whether rows of weight 0 are left out
    open_bytes: int = 2**27  # of all the blocks that are worked on at once

    @classmethod
    def of(cls, table: Any, weights: np.ndarray | None, spare_bytes: float = 0) -> Self:
        n_samples, n_features = table.shape
        usual = BLOCK_BYTES / (8 * n_features)
        block_rows = int(max(usual, min(WIDE_BLOCK_ROWS, WIDE_FACTOR * usual), 1))
        sizes = np.diff(np.arange(0, n_samples, block_rows), append=n_samples)
        source = Rows(table, weights)
        example = _picked((), source, slice(1))
        return cls(sizes, example, (), spare_bytes / n_samples, source, block_rows)

    def _on_block(self, work: Callable[..., Result], i: int, *arguments: Any) -> Result:
        start = i * self.block_rows
        block = _picked((), self.source, slice(start, start + self.block_rows))
        with counting_from(start):
            return work(without_absent(block) if self.sparse else block, *arguments)

    def run(self, work: Callable[..., Result], jobs: Jobs) -> Iterator[Result]:
        calls = [partial(self._on_block, work, i, *arguments) for i, arguments in jobs.items()]
        return side_by_side(
            calls, self.open_bytes // (8 * self.block_rows * self.source.n_features)
        )

    def _in_turn(self) -> Self:
        return replace(self, open_bytes=0)

    def _without_absent(self, sizes: np.ndarray) -> Rows:
        return replace(self, sizes=sizes, sparse=True)

    def kept(self) -> Rows:
        row_bytes = self.example.values.nbytes + 8 * self.weighted
        return self.gathered() if self.n_samples * row_bytes <= KEPT_BYTES else self
