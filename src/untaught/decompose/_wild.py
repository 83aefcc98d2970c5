"""Wild cells: the few values, such as a -999 for "missing", that swamp the rest of their column.

A model that was fitted on them spends its code on them, and then reconstructs them well.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from untaught._core.rows import Rows
from untaught.decompose._passes import Units, column_ranges

SAMPLE_ROWS = 256
FENCE = 10  # times the distance from the median that four fifths of a column stay within
# More than these shares of a column are a pattern, such as a small cluster or a long tail.
MOST_CELLS, MOST_DISTINCT = 0.1, 0.01
FEW = 3  # distinct values are never a pattern


@dataclass(frozen=True)
class WildCells:
    """The cells beyond their column's fence, where they are few and hold most of its variance."""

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

        sizes, blocks = zip(*table.each(partial(_beyond, medians, fences)), strict=True)
        rows, columns, distances = map(np.concatenate, zip(*blocks, strict=True))
        rows += np.repeat(np.cumsum(sizes) - sizes, [len(block[0]) for block in blocks])
        count = partial(np.bincount, minlength=table.n_features)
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
    medians: np.ndarray, fences: np.ndarray, block: Rows
) -> tuple[int, tuple[np.ndarray, ...]]:
    """A block's length, and the rows, columns and distances of its cells beyond the fences."""
    reach = np.abs(column_ranges(block.values) - medians).max(axis=0)
    columns = np.flatnonzero(reach > fences)
    found = [np.flatnonzero(np.abs(block.values[:, j] - medians[j]) > fences[j]) for j in columns]
    places = np.concatenate([np.zeros(0, np.intp), *found])
    columns = np.repeat(columns, list(map(len, found)))
    return block.n_samples, (places, columns, block.values[places, columns] - medians[columns])
