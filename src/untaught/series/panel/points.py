"""The points of many series, as one array with offsets."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from untaught._checks.memory import check_memory
from untaught.series.distribution import Distribution


def offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``arange(first, first + count)`` for each pair, end to end."""
    starts = offsets(counts)
    found = np.repeat(firsts - starts[:-1], counts)
    found += np.arange(starts[-1])
    return found


def ranks(series: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones its series has."""
    counts, found = np.bincount(series), np.empty(len(series), np.int64)
    found[np.argsort(series, kind="stable")] = ranges(0 * counts, counts)
    return found


def padded(array: np.ndarray, size: int) -> np.ndarray:
    """With zeros for the series that are new."""
    return np.concatenate([array, np.zeros(size - len(array), array.dtype)])


@dataclass(frozen=True)
class Points:
    """Series i has the rows ``cells[starts[i]:starts[i + 1]]``: a value, then its regressors."""

    cells: np.ndarray = field(default_factory=lambda: np.zeros((0, 1)))
    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @classmethod
    def blank(cls, lengths: np.ndarray, width: int) -> Self:
        check_memory(8.0 * lengths.sum() * width, "The points of these series")
        starts = offsets(lengths)
        return cls(np.full((starts[-1], width), np.nan), starts)

    def extended(self, lengths: np.ndarray, width: int) -> "Points":
        """A copy in which the series, and any new ones, go on with gaps to these lengths."""
        longer = Points.blank(lengths, width)
        if len(self.cells):
            longer.cells[ranges(longer.starts[: len(self.lengths)], self.lengths)] = self.cells
        return longer

    def take(self, members: np.ndarray) -> "Points":
        """Some series, in rising order. Neighbours are not copied."""
        firsts, lengths = self.starts[members], self.lengths[members]
        if len(members) and self.starts[members[-1] + 1] - firsts[0] == lengths.sum():
            return Points(self.cells[firsts[0] : firsts[0] + lengths.sum()], offsets(lengths))
        return Points(self.cells[ranges(firsts, lengths)], offsets(lengths))

    def without_last(self, count: int) -> "Points":
        lengths = np.maximum(self.lengths - count, 0)
        return Points(self.cells[ranges(self.starts[:-1], lengths)], offsets(lengths))

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        """The total in each series of a number for each point."""
        sums, filled = np.zeros(len(self.lengths)), self.lengths > 0
        sums[filled] = np.add.reduceat(numbers, self.starts[:-1][filled], dtype=np.float64)
        return sums

    def latest(self, is_chosen: np.ndarray) -> np.ndarray:
        """For each point, the row of the last chosen one of its series up to it, or else -1."""
        rows = np.maximum.accumulate(np.where(is_chosen, np.arange(len(is_chosen)), -1))
        rows[rows < self.starts[:-1].repeat(self.lengths)] = -1
        return rows

    def changes(self, lags: np.ndarray, power: int) -> np.ndarray:
        """Each series' mean size of the changes over its lag, or else between known neighbours."""
        values, rows = np.append(self.cells[:, 0], np.nan), np.arange(len(self.cells))
        firsts, means = self.starts[:-1].repeat(self.lengths), np.full(len(lags), np.nan)
        for earlier in (
            rows - lags.repeat(self.lengths),
            np.roll(self.latest(values[:-1] == values[:-1]), 1),
        ):
            is_inside = (firsts <= earlier) & (earlier < rows)
            sizes = np.abs(values[:-1] - values[np.where(is_inside, earlier, -1)]) ** power
            counts = self.sums(sizes == sizes)
            found = np.isnan(means) & (counts > 0)
            means[found] = self.sums(np.nan_to_num(sizes))[found] / counts[found]
        return means ** (1 / power)

    def naive(self, lags: np.ndarray, steps: int) -> Distribution:
        """Random walks from the last cycle, or else the last value. NaN where there is none.

        A series of one value may change by as much as that value.
        """
        if not len(self.cells):
            return Distribution(*np.full((2, len(lags), steps), np.nan))
        values, ahead = np.append(self.cells[:, 0], np.nan), np.arange(steps)
        stops, each_lag = self.starts[1:, None], lags[:, None]
        last = np.append(self.latest(values[:-1] == values[:-1]), -1)[stops - 1]
        rows = stops - each_lag + ahead % each_lag
        rows = np.where(
            (rows < self.starts[:-1, None]) | np.isnan(values[rows.clip(0)]), last, rows
        )
        mean = values[np.where(self.lengths[:, None] > 0, rows, -1)]
        sizes = self.changes(lags, 2)[:, None]
        cycles = -((rows - stops - ahead) // each_lag)
        return Distribution(mean, np.where(np.isnan(sizes), np.abs(mean), sizes) * np.sqrt(cycles))
