"""Categorical columns in a mixture, whose items are packed into a few joint codes.

Items are independent within a class, so a group of them acts as one item whose levels are all their
combinations. Six yes/no items then cost a row one look-up, not six.

The parameters are *chances*: Pr(level | class), with a row for each level and a column for each
class.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Self

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.soft import items, latent
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty
from untaught._tables.levels import Column
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_sample
from untaught.cluster.mixture._em import EM, Kind, State
from untaught.cluster.mixture._passes import Term
from untaught.cluster.mixture._search import Starts

MAX_LEVELS = 2**16 - 1  # of one item: joint codes have 16 bits, and one of them means "missing"
LOOKUP_COST = 16  # multiply-adds for each class
CLASS_PADDING = 8
START_SPREAD = 0.3  # of the log probabilities: classes that start alike find better optima
START_ROWS = 10_000  # that are enough to tell the levels' frequencies


class PackedTable:
    """How a table's items are packed into joint codes. items.pyx describes `items`."""

    def __init__(self, n_levels: list[int], gaps: list[bool], n_samples: int) -> None:
        """`gaps` tells which items may have a cell that is none of their levels."""
        self.n_levels = sum(n_levels)
        most = min(tuning.JOINT_LEVELS, n_samples // tuning.ROWS_PER_JOINT_LEVEL)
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
        self.n_joint = sum(sizes)

    def pack(self, columns: list[Column], positions: list[list[int]]) -> np.ndarray:
        """The joint codes of these rows, given where each column's cells are among its levels."""
        codes = np.zeros((len(self.sizes), len(columns[0].codes)), np.uint16)
        digits = np.empty(max(map(len, positions)), np.uint16)
        items.pack([column.codes for column in columns], positions, self.items, digits, codes)
        return codes.T

    def condensed(self, rows: Rows) -> Rows:
        """If few patterns are possible, each pattern once, with the total weight of its rows."""
        if np.log(self.sizes).sum() > math.log(min(4 * rows.n_samples, tuning.MAX_PATTERNS)):
            return rows

        def tally(block: Block) -> tuple[np.ndarray]:
            patterns = np.ravel_multi_index(tuple(block.values.T), self.sizes)
            return (np.bincount(patterns, block.weights, self.sizes.prod()).astype(np.float64),)

        (totals,) = rows.sum(tally, tuning.WORK_PER_BLOCK / tuning.MAX_PATTERNS)
        found = np.flatnonzero(totals)
        return Block(np.array(np.unravel_index(found, self.sizes), np.uint16).T, totals[found])

    def normalized(self, chances: np.ndarray) -> np.ndarray:
        items.normalize(self.items, chances)
        return chances


def _bind(offsets: np.ndarray, logs: np.ndarray, codes: np.ndarray) -> tuple[object, ...]:
    return latent.bind(codes, offsets, logs)


@dataclass(frozen=True, eq=False)
class CategoricalKind(Kind[np.ndarray]):
    """Items that are independent within a class. Smoothing by `alpha` is a Dirichlet prior."""

    table: PackedTable
    alpha: float
    always_momentum = True

    def term(self, parameters: np.ndarray, dtype: np.dtype) -> Term:
        table, padded = self.table, -(-parameters.shape[1] // CLASS_PADDING) * CLASS_PADDING
        logs = aligned_empty((table.n_joint, padded), np.float64)
        items.tabulate(table.items, parameters, logs)
        row_work, size = padded * LOOKUP_COST * len(table.sizes), latent.scratch_size(padded)
        return Term(partial(_bind, table.offsets, logs), self.place, row_work, size, logs.size)

    def estimate(
        self, sums: np.ndarray, sizes: np.ndarray, old: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        counts, chances = sums.reshape(self.table.n_joint, -1), np.empty(old.shape)
        # The least count spares an empty class a division by zero.
        items.count_levels(self.table.items, counts, max(self.alpha, 1e-290), chances)
        return self.table.normalized(chances)

    def extrapolate(self, earlier: np.ndarray, later: np.ndarray, share: float) -> np.ndarray:
        growth = (later + items.IMPOSSIBLE) / (earlier + items.IMPOSSIBLE)
        return self.table.normalized(later * growth**share)

    def change(self, old: np.ndarray, new: np.ndarray, gain: float) -> float:
        return gain or math.ulp(0) * (not np.array_equal(old, new))

    def listed(self, parameters: np.ndarray) -> np.ndarray:
        return parameters.T

    def for_sample(self) -> Self:
        """EM never revives a probability of 0, which a level that the sample lacks would get."""
        return replace(self, alpha=0.5)

    def log_prior(self, parameters: np.ndarray) -> float:
        return self.alpha and self.alpha * np.log(np.maximum(parameters, items.IMPOSSIBLE)).sum()


class RandomClasses(Starts[np.ndarray]):
    """Classes of equal weight, scattered about the levels' overall frequencies."""

    def __init__(self, table: PackedTable, n_components: int, rows: Rows) -> None:
        size = (table.n_joint + latent.scratch_size(1)) * (n_components + CLASS_PADDING)
        check_memory(64 * size, f"n_components={n_components}")
        some, uniform = (
            even_sample(rows, START_ROWS),
            table.normalized(np.ones((table.n_levels, 1))),
        )
        kind = CategoricalKind(table, some.total_weight / START_ROWS)  # for levels that they lack
        (overall,) = EM(some, [kind]).improved(State(np.ones(1), (uniform,))).parameters
        self._table, self._overall = table, overall.repeat(n_components, axis=1)

    def draw(self, attempt: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        shape = self._overall.shape
        chances = self._overall * np.exp(START_SPREAD * rng.standard_normal(shape))
        return np.full(shape[1], 1 / shape[1]), self._table.normalized(chances)

    def alike(self) -> np.ndarray:
        return self._overall
