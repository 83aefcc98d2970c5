"""EM for latent classes, on a table whose items are packed into a few joint codes.

Items are independent within a class, so a group of them acts as one item whose levels are all their
combinations. Six yes/no items then cost a row one look-up, not six.
"""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.soft import items, latent
from untaught._runtime import tuning
from untaught._runtime.scratch import HasScratch, thread_scratch
from untaught._runtime.threads import shards_for, threads_for
from untaught._tables.arrays import aligned_zeros
from untaught._tables.levels import Column
from untaught._tables.rows import Rows
from untaught.cluster.mixture._mixture import gain

MAX_LEVELS = 2**16 - 1  # of one item: joint codes have 16 bits, and one of them means "missing"
JOINT_LEVELS = 256  # of a group of items, whose table should stay in the cache
ROWS_PER_JOINT_LEVEL = 64  # with fewer, building the tables costs more than they save
MAX_PATTERNS = 2**21  # that are worth tallying, and the rows that are tallied at once
LOOKUP_COST, BAYES_COST = 16, 60  # multiply-adds for each class
CLASS_PADDING = 8
STILL, CRAWL = 1e-12, 1e-4  # gains in the mean log-likelihood between which EM gets momentum


class Classes(NamedTuple):
    """The parameters. `chances` has a column for each class: Pr(level | class), then Pr(class)."""

    chances: np.ndarray
    loss: float = math.inf  # of the parameters that these were estimated from
    earlier: np.ndarray | None = None  # the estimate before this one
    streak: int = 0  # of the iterations that have crawled in one direction


class PackedTable:
    """How a table's items are packed into joint codes. items.pyx describes `items`."""

    def __init__(self, n_levels: list[int], gaps: list[bool], n_samples: int) -> None:
        """`gaps` tells which items may have a cell that is none of their levels."""
        self.n_samples, self.n_levels = n_samples, sum(n_levels)
        most = min(JOINT_LEVELS, n_samples // ROWS_PER_JOINT_LEVEL)
        places: list[int] = []
        sizes, offset = [1], 0
        for count, gap in zip(n_levels, gaps, strict=True):
            radix = count + gap or 1
            if sizes[-1] * radix > most and sizes[-1] > 1 and radix > 1:
                offset += sizes[-1]
                sizes.append(1)
            places += len(sizes) - 1, offset, sizes[-1], radix, count
            sizes[-1] *= radix
        self.items, self.sizes = np.array(places, np.intp).reshape(-1, 5), np.array(sizes)
        self.offsets = np.array([0, *accumulate(sizes)], np.intp)

    def pack(self, columns: list[Column], positions: list[list[int]]) -> np.ndarray:
        """The joint codes of these rows, given where each column's cells are among its levels."""
        codes = np.zeros((len(self.sizes), len(columns[0].codes)), np.uint16)
        digits = np.empty(max(map(len, positions)), np.uint16)
        items.pack([column.codes for column in columns], positions, self.items, digits, codes)
        return codes.T

    def condensed(self, rows: Rows) -> Rows:
        """If few patterns are possible, each pattern once, with the total weight of its rows."""
        if np.log(self.sizes).sum() > math.log(min(4 * rows.n_samples, MAX_PATTERNS)):
            return rows

        def tally(block: Rows) -> tuple[np.ndarray]:
            patterns = np.ravel_multi_index(tuple(block.values.T), self.sizes)
            return (np.bincount(patterns, block.weights, self.sizes.prod()).astype(np.float64),)

        (totals,) = rows.sum(tally, tuning.WORK_PER_BLOCK / MAX_PATTERNS)
        found = np.flatnonzero(totals)
        return Rows(np.array(np.unravel_index(found, self.sizes), np.uint16).T, totals[found])


class LatentPasses(HasScratch):
    """The kernel's buffers, for passes over a packed table."""

    def __init__(self, table: PackedTable, n_components: int) -> None:
        self.table, self.n_components = table, n_components
        padded, n_joint = -(-n_components // CLASS_PADDING) * CLASS_PADDING, int(table.offsets[-1])
        check_memory(64 * (n_joint + latent.TILE_ROWS) * padded, f"n_components={n_components}")
        self.row_work = padded * (LOOKUP_COST * len(table.sizes) + BAYES_COST)
        n_threads = threads_for(table.n_samples * self.row_work)
        self._scratch = thread_scratch(n_threads, (2 * latent.TILE_ROWS + 1) * padded, np.float64)
        self._logs = aligned_zeros((n_joint + 1, padded), np.float64)
        self._counts = np.empty(0)

    def load(self, chances: np.ndarray) -> None:
        """Make these the parameters of later passes."""
        items.tabulate(self.table.items, chances, self._logs)

    def evaluate(self, codes: np.ndarray, **outputs: Any) -> None:
        latent.evaluate(codes, *self._arguments(len(codes)), **outputs)

    def _arguments(self, n_samples: int) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
        scratch = self._scratch[: threads_for(n_samples * self.row_work)]
        return self.table.offsets[:-1], self._logs, self.n_components, scratch

    def _count(self, block: Rows) -> tuple[np.ndarray]:
        n_shards = shards_for(block.n_samples, self.row_work, 2 * self._logs.nbytes)
        size = self._logs.size + self._logs.shape[1]
        if len(self._counts) != n_shards:
            self._counts = thread_scratch(n_shards, size, np.float64)
        counts = self._counts
        counts.fill(0)
        latent.accumulate(block.values, block.weights, *self._arguments(block.n_samples), counts)
        return (counts[:, :size].sum(axis=0) if n_shards > 1 else counts[0].copy(),)

    def normalized(self, chances: np.ndarray) -> np.ndarray:
        items.normalize(self.table.items, chances)
        return chances

    def improved(self, rows: Rows, alpha: float, chances: np.ndarray) -> tuple[np.ndarray, float]:
        """One iteration of EM, and the loss before it, in which smoothing is a Dirichlet prior."""
        self.load(chances)
        counts = rows.sum(self._count, self.row_work)[0].reshape(-1, self._logs.shape[1]).copy()
        new = np.empty(chances.shape)
        total = items.count_levels(self.table.items, counts, alpha, new)
        prior = alpha and alpha * np.log(np.maximum(chances[:-1], items.IMPOSSIBLE)).sum()
        return self.normalized(new), -float(counts[-1, 0] + prior) / total

    def step(
        self, rows: Rows, alpha: float, tol: float, old: Classes
    ) -> tuple[Classes, float, float]:
        """An iteration that never loses likelihood.

        Along a flat ridge, as with too many classes, EM takes thousands of like steps. So once it
        crawls, it starts from further along its path, by Nesterov's rule, for as long as that pays.
        """
        if old.streak and old.earlier is not None:
            growth = (old.chances + items.IMPOSSIBLE) / (old.earlier + items.IMPOSSIBLE)
            ahead = self.normalized(old.chances * growth ** (old.streak / (old.streak + 3)))
            chances, loss = self.improved(rows, alpha, ahead)
            if old.loss - loss > tol:
                return Classes(chances, loss, old.chances, old.streak + 1), loss, math.inf
        chances, loss = self.improved(rows, alpha, old.chances)
        change = gain(old.loss, loss, old.chances, chances)
        return Classes(chances, loss, old.chances, int(STILL < change < CRAWL)), loss, change
