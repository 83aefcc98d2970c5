"""Wild cells: the few values, such as a -999 for "missing", that swamp the rest of their column.

A model that was fitted on them spends its code on them, and then reconstructs them well.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from untaught._tables.rows import Block, Rows
from untaught._tables.units import Units
from untaught.decompose.sums import column_ranges

SAMPLE_ROWS = 256
FENCE = 10  # times the distance from the median that four fifths of a column stay within
GAP = 5  # times the distance of the next value on that side: a long tail has no such gap
# More than these shares of a column are a pattern, such as a small cluster or a long tail.
MOST_CELLS, MOST_DISTINCT = 0.1, 0.01
FEW = 3  # distinct values are never a pattern


@dataclass(frozen=True)
class WildCells:
    """The cells beyond their column's fence and a gap, if few and holding most of its variance."""

    rows: np.ndarray
    columns: np.ndarray
    distances: np.ndarray  # from the median
    medians: np.ndarray  # of every column, in a sample

    @classmethod
    def of(cls, table: Rows, ignored: np.ndarray) -> Self:
        n_samples = table.n_samples
        sample = table.take(slice(0, None, n_samples // SAMPLE_ROWS | 1)).values
        medians = np.median(sample.astype(np.float64), axis=0)
        gaps = np.abs(sample - medians)
        fences = FENCE * np.quantile(gaps, 0.8, axis=0, method="lower")
        fences[fences == 0] = np.inf  # a sparse column's rare values are its point
        fences[ignored] = np.inf
        ordinary = n_samples * np.square(gaps * (gaps <= fences)).mean(axis=0)

        sizes, ranges, blocks = zip(*table.each(partial(_beyond, medians, fences)), strict=True)
        rows, columns, distances = map(np.concatenate, zip(*blocks, strict=True))
        rows += np.repeat(np.cumsum(sizes) - sizes, [len(block[0]) for block in blocks])
        count = partial(np.bincount, minlength=table.n_features)
        apart = _past_a_gap(columns, distances, np.max(ranges, axis=0))
        ordinary += count(columns[~apart], distances[~apart] ** 2)
        rows, columns, distances = rows[apart], columns[apart], distances[apart]
        is_wild = count(columns, distances**2) > ordinary
        is_wild &= count(columns) <= max(MOST_CELLS * n_samples, 1)
        distinct = np.unique(np.column_stack([columns, distances])[is_wild[columns]], axis=0)
        is_wild &= count(distinct[:, 0].astype(np.intp)) <= max(MOST_DISTINCT * n_samples, FEW)
        kept = is_wild[columns]
        return cls(rows[kept], columns[kept], distances[kept], medians)

    def misses(self, units: Units) -> np.ndarray:
        """The squared distances, in standard units."""
        return np.square(self.distances * units.terms(np.float64)[1, self.columns])

    def among(self, rows: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Which of the cells lie in these rows, and where in a table of just those."""
        shown, order = np.isin(self.rows, rows), np.argsort(rows)
        places = order[rows.searchsorted(self.rows[shown], sorter=order)]
        return shown, (places, self.columns[shown])


def _beyond(
    medians: np.ndarray, fences: np.ndarray, block: Block
) -> tuple[int, np.ndarray, tuple[np.ndarray, ...]]:
    """A block's length, its reach within the fences, and its cells beyond them.

    The reach has a row for each side of the medians. Cells are rows, columns and distances.
    """
    reach = (column_ranges(block.values) - medians) * [[-1], [1]]
    columns, found = np.flatnonzero(reach.max(axis=0) > fences), []
    for j in columns:
        distances = block.values[:, j] - medians[j]
        found.append(np.flatnonzero(np.abs(distances) > fences[j]))
        distances[found[-1]] = 0
        reach[:, j] = -distances.min(), distances.max()
    places = np.concatenate([np.zeros(0, np.intp), *found])
    columns = np.repeat(columns, list(map(len, found)))
    cells = places, columns, block.values[places, columns] - medians[columns]
    return block.n_samples, reach, cells


def _past_a_gap(columns: np.ndarray, distances: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Which cells lie past a gap on their side of their column. The other values go to `reach`."""
    sides, lengths = (distances > 0) * reach.shape[1] + columns, np.abs(distances)
    order = np.lexsort((lengths, sides))
    side, length = sides[order], lengths[order]
    before = np.where(np.diff(side, prepend=-1), reach.ravel()[side], np.roll(length, 1))
    jumps, nearest = length / GAP > before, np.full(reach.size, np.inf)
    np.minimum.at(nearest, side[jumps], length[jumps])
    return lengths >= nearest[sides]
