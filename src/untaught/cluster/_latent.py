"""EM for latent classes, on a table whose items are packed into a few joint codes.

Items are independent within a class, so a group of them acts as one item whose levels are all their
combinations. Six yes/no items then cost a row one look-up, not six.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from untaught._core.levels import Column
from untaught._core.rows import Rows
from untaught._kernels.soft import distinct, latent
from untaught.backend._arrays import aligned_empty
from untaught.backend._checks import check_memory
from untaught.backend._scratch import HasScratch, thread_scratch
from untaught.backend._threads import WORK_PER_BLOCK, shards_for, threads_for
from untaught.cluster._mixture import gain

MAX_LEVELS = 2**16 - 1  # of one item: joint codes have 16 bits, and one of them means "missing"
JOINT_LEVELS = 256  # of a group of items, whose table should stay in the cache
ROWS_PER_JOINT_LEVEL = 32  # with fewer, building the tables costs more than they save
MAX_PATTERNS = 2**21  # that are worth tallying, and the rows that are tallied at once
IMPOSSIBLE = 1e-250  # stands in for a probability of 0, so that every row has a posterior
TINY = 1e-300  # a share of the weight that spares empty classes a division by zero
LOOKUP_COST, BAYES_COST = 6, 80  # multiply-adds for each class
CLASS_PADDING = 8
DENSE_CELLS = 10_000  # a matrix this small multiplies faster than a sparse one is set up


@dataclass(frozen=True)
class Classes:
    """The parameters. `probabilities` has a row for each level and a column for each class."""

    weights: np.ndarray
    probabilities: np.ndarray
    loss: float = math.inf  # of the parameters before these


class PackedTable:
    """How a table's items are packed into joint codes, and the levels that each code stands for."""

    def __init__(self, levels: list[list[Any]], gaps: list[bool], n_samples: int) -> None:
        """`gaps` tells which items may have a cell that is none of their levels."""
        self.levels, self.n_samples = levels, n_samples
        self.n_levels = np.array([len(item) for item in levels])
        radices = [max(len(item) + gap, 1) for item, gap in zip(levels, gaps, strict=True)]
        most = min(JOINT_LEVELS, n_samples // ROWS_PER_JOINT_LEVEL)
        groups, strides, sizes = _group(radices, most)
        self._places, self.sizes = list(zip(groups, strides, strict=True)), np.array(sizes)
        self.offsets = _starts(self.sizes)
        self.holds = self._levels_held(np.array(groups), np.array(strides), np.array(radices))

    def pack(self, columns: list[Column]) -> np.ndarray:
        """The joint codes of these rows."""
        codes = np.zeros((len(self.sizes), len(columns[0].codes)), np.uint16)
        for column, item, (group, stride) in zip(columns, self.levels, self._places, strict=True):
            values = np.array([position * stride for position in column.positions(item)], np.uint16)
            distinct.add_digits(column.codes, values, codes[group])
        return codes.T

    def _levels_held(self, groups: np.ndarray, strides: np.ndarray, radices: np.ndarray) -> Any:
        """Joint codes × levels. A code holds one level of each of its items that is not missing."""
        spans = self.sizes[groups]
        item = np.repeat(np.arange(len(groups)), spans)
        code = np.arange(len(item)) - _starts(spans)[item]
        level = code // strides[item] % radices[item]
        held = level < self.n_levels[item]
        rows = (self.offsets[groups][item] + code)[held]
        columns = (_starts(self.n_levels)[item] + level)[held]
        shape = self.sizes.sum(), self.n_levels.sum()
        if math.prod(shape) > DENSE_CELLS:
            return csc_array((np.ones(len(rows)), (rows, columns)), shape)
        dense = np.zeros(shape)
        dense[rows, columns] = 1
        return dense

    def condensed(self, rows: Rows) -> Rows:
        """If few patterns are possible, each pattern once, with the total weight of its rows."""
        if np.log(self.sizes).sum() > math.log(min(4 * rows.n_samples, MAX_PATTERNS)):
            return rows

        def tally(block: Rows) -> tuple[np.ndarray]:
            patterns = np.ravel_multi_index(tuple(block.values.T), self.sizes)
            return (np.bincount(patterns, block.weights, self.sizes.prod()).astype(np.float64),)

        (totals,) = rows.sum(tally, WORK_PER_BLOCK / MAX_PATTERNS)
        found = np.flatnonzero(totals)
        return Rows(np.array(np.unravel_index(found, self.sizes), np.uint16).T, totals[found])


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _group(radices: list[int], most: int) -> tuple[list[int], list[int], list[int]]:
    """Each item's group and place value, and each group's number of joint levels."""
    groups, strides, sizes = [], [], [1]
    for radix in radices:
        if sizes[-1] > 1 and radix > 1 and sizes[-1] * radix > most:
            sizes.append(1)
        groups.append(len(sizes) - 1)
        strides.append(sizes[-1])
        sizes[-1] *= radix
    return groups, strides, sizes


class LatentPasses(HasScratch):
    """The kernel's buffers, for passes over a packed table."""

    def __init__(self, table: PackedTable, n_components: int) -> None:
        self._table, self._held_by, self.n_components = table, table.holds.T, n_components
        padded = -(-n_components // CLASS_PADDING) * CLASS_PADDING
        n_joint, self.n_levels = table.holds.shape
        check_memory(64 * (n_joint + latent.TILE_ROWS) * padded, f"n_components={n_components}")
        self.row_work = padded * (LOOKUP_COST * len(table.sizes) + BAYES_COST)
        n_threads = threads_for(table.n_samples * self.row_work)
        self._scratch = thread_scratch(n_threads, (2 * latent.TILE_ROWS + 1) * padded, np.float64)
        self._logs = aligned_empty((n_joint + 1, padded), np.float64)
        self._logs.fill(0)
        self._counts = np.empty(0)
        self._n_levels = table.n_levels[table.n_levels > 0]
        self._item_starts = _starts(self._n_levels)

    def load(self, classes: Classes) -> np.ndarray:
        """Make these the parameters of later passes, and return the probabilities' logarithms."""
        logs = np.log(np.maximum(classes.probabilities, IMPOSSIBLE))
        self._logs[:-1, : self.n_components] = self._table.holds @ logs
        np.log(np.maximum(classes.weights, IMPOSSIBLE), out=self._logs[-1, : self.n_components])
        return logs

    def evaluate(self, codes: np.ndarray, **outputs: Any) -> None:
        latent.evaluate(codes, *self._arguments(len(codes)), **outputs)

    def _arguments(
        self, n_samples: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, np.ndarray]:
        scratch = self._scratch[: threads_for(n_samples * self.row_work)]
        return self._table.offsets, self._logs[:-1], self._logs[-1], self.n_components, scratch

    def _count(self, block: Rows) -> tuple[np.ndarray]:
        n_shards = shards_for(block.n_samples, self.row_work, 2 * self._logs.nbytes)
        size = self._logs.size + self._logs.shape[1]
        if len(self._counts) != n_shards:
            self._counts = thread_scratch(n_shards, size, np.float64)
        counts = self._counts
        counts[:, :size] = 0
        latent.accumulate(block.values, block.weights, *self._arguments(block.n_samples), counts)
        return (counts[:, :size].sum(axis=0).reshape(-1, self._logs.shape[1]),)

    def normalized(self, counts: np.ndarray) -> np.ndarray:
        """Scale each class's positive counts to sum to 1 within each item."""
        totals = np.add.reduceat(counts, self._item_starts)
        return counts / totals.repeat(self._n_levels, axis=0)

    def step(self, rows: Rows, alpha: float, old: Classes) -> tuple[Classes, float, float]:
        """One iteration of EM. Smoothing adds the log of its Dirichlet prior to the likelihood."""
        logs = self.load(old)
        (sums,) = rows.sum(self._count, self.row_work)
        counts, totals = sums[:-2, : self.n_components], sums[-2, : self.n_components]
        total = totals.sum()
        loss = -float((sums[-1, 0] + (alpha and alpha * logs.sum())) / total)
        smoothed = (self._held_by @ counts) / total + max(alpha / total, TINY)
        new = Classes(totals / total, self.normalized(smoothed), loss)
        return new, loss, gain(old.loss, loss, old.probabilities, new.probabilities)
