"""EM for latent classes, on a table whose items are packed into a few joint codes.

Items are independent within a class, so a group of them acts as one item whose levels are all their
combinations. Six yes/no items then cost a row one look-up, not six.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from untaught._core.rows import Rows
from untaught._kernels.soft import distinct, latent
from untaught.backend._arrays import aligned_empty
from untaught.backend._checks import check_memory
from untaught.backend._threads import shards_for, threads_for
from untaught.cluster._levels import Column
from untaught.cluster._mixture import gain

MAX_LEVELS = 2**16 - 1  # of one item: joint codes have 16 bits, and one of them means "missing"
JOINT_LEVELS = 256  # of a group of items, whose table should stay in the cache
ROWS_PER_JOINT_LEVEL = 64  # with fewer, building the tables costs more than they save
IMPOSSIBLE = 1e-250  # stands in for a probability of 0, so that every row has a posterior
LOOKUP_COST, BAYES_COST = 6, 80  # multiply-adds for each class
CLASS_PADDING = 8


@dataclass(frozen=True)
class Classes:
    """The parameters. `probabilities` has a row for each level and a column for each class."""

    weights: np.ndarray
    probabilities: np.ndarray
    loss: float = math.inf  # of the parameters before these


class PackedTable:
    """A table's joint codes, and the levels that each code stands for."""

    def __init__(self, columns: list[Column], levels: list[list[Any]]) -> None:
        n_samples = len(columns[0].codes)
        self.n_levels = np.array([len(item) for item in levels])
        digits = [column.positions(item) for column, item in zip(columns, levels, strict=True)]
        radices = [max(positions) + 1 for positions in digits]
        groups, strides, sizes = _group(
            radices, min(JOINT_LEVELS, n_samples // ROWS_PER_JOINT_LEVEL)
        )

        codes = np.zeros((len(sizes), n_samples), np.uint16)
        for column, positions, group, stride in zip(columns, digits, groups, strides, strict=True):
            values = np.array([position * stride for position in positions], np.uint16)
            distinct.add_digits(column.codes, values, codes[group])
        self.codes, self.sizes = np.ascontiguousarray(codes.T), np.array(sizes)
        self.offsets = np.cumsum(self.sizes) - self.sizes

        # Each joint code holds one level of each of its group's items, unless that cell is missing.
        spans = self.sizes[groups]
        item = np.repeat(np.arange(len(levels)), spans)
        code = np.arange(len(item)) - (np.cumsum(spans) - spans)[item]
        level = code // np.take(strides, item) % np.take(radices, item)
        held = level < self.n_levels[item]
        where = (
            self.offsets[groups][item] + code,
            (np.cumsum(self.n_levels) - self.n_levels)[item] + level,
        )
        self.holds = csc_array(
            (np.ones(held.sum()), (where[0][held], where[1][held])),
            shape=(sum(sizes), self.n_levels.sum()),
        )

    def distinct_rows(self, weights: np.ndarray | None) -> Rows:
        """The rows; if few patterns are possible, each pattern once, with its total weight."""
        if np.log(self.sizes).sum() > math.log(4 * len(self.codes)):
            rows = Rows(self.codes, weights)
            return rows if weights is None else rows.take(np.flatnonzero(weights))
        totals = np.bincount(np.ravel_multi_index(tuple(self.codes.T), self.sizes), weights)
        patterns = np.flatnonzero(totals)
        codes = np.column_stack(np.unravel_index(patterns, self.sizes)).astype(np.uint16)
        return Rows(codes, totals[patterns].astype(np.float64))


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


class LatentPasses:
    """The kernel's buffers, for passes over a packed table."""

    def __init__(self, table: PackedTable, n_components: int) -> None:
        self._table, self._held_by, self.n_components = table, table.holds.T, n_components
        padded = -(-n_components // CLASS_PADDING) * CLASS_PADDING
        n_joint, self.n_levels = table.holds.shape
        check_memory(8 * 8 * n_joint * padded, f"n_components={n_components}")
        self.row_work = padded * (LOOKUP_COST * len(table.sizes) + BAYES_COST)
        n_threads = threads_for(len(table.codes) * self.row_work)
        self._scratch = aligned_empty((n_threads, (2 * latent.TILE_ROWS + 1) * padded), np.float64)
        self._logs = aligned_empty((n_joint + 1, padded), np.float64)
        self._scratch.fill(0)
        self._logs.fill(0)
        self._n_levels = table.n_levels[table.n_levels > 0]
        self._item_starts = np.cumsum(self._n_levels) - self._n_levels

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
        n_shards = shards_for(block.n_samples, self.row_work, 4 * self._logs.nbytes)
        counts = aligned_empty((n_shards, len(self._logs) + 1, self._logs.shape[1]), np.float64)
        counts.fill(0)
        latent.accumulate(block.values, block.weights, *self._arguments(block.n_samples), counts)
        return (counts.sum(axis=0) if n_shards > 1 else counts[0],)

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
        loss = -float(sums[-1, 0] + (alpha and alpha * logs.sum())) / total
        smoothed = (self._held_by @ counts) / total + max(alpha / total, IMPOSSIBLE**1.2)
        new = Classes(totals / total, self.normalized(smoothed), loss)
        return new, loss, gain(old.loss, loss, old.probabilities, new.probabilities)
