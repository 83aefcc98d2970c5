"""The points of many series, as one array with offsets."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.series import runs
from untaught.series.distribution import Distribution


def offsets(counts: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=starts[1:])
    return starts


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
        return self.starts[1:] - self.starts[:-1]

    @classmethod
    def blank(cls, lengths: np.ndarray, width: int) -> Self:
        check_memory(8.0 * lengths.sum() * width, "The points of these series")
        starts = offsets(lengths)
        return cls(np.full((starts[-1], width), np.nan), starts)

    def runs(self, firsts: np.ndarray, counts: np.ndarray) -> "Points":
        """Series of so many rows from some rising first ones. Neighbours are not copied."""
        starts = offsets(counts)
        if len(counts) and firsts[-1] + counts[-1] - firsts[0] == starts[-1]:
            return Points(self.cells[firsts[0] : firsts[0] + starts[-1]], starts)
        cells = np.empty((starts[-1], self.cells.shape[1]))
        runs.copy(self.cells, firsts, cells, starts, counts)
        return Points(cells, starts)

    def take(self, members: np.ndarray) -> "Points":
        return self.runs(self.starts[members], self.lengths[members])

    def without_last(self, count: int) -> "Points":
        return self.runs(self.starts[:-1], np.maximum(self.lengths - count, 0))

    def any_of(self, is_chosen: np.ndarray) -> np.ndarray:
        """For each series, whether a mask selects any of its points."""
        found = np.logical_or.reduceat(np.append(is_chosen, False), self.starts[:-1])
        return found & (self.lengths > 0)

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


@dataclass(frozen=True)
class Layers:
    """The points of a panel that grows, so that an extract does not copy the history.

    A layer has the points of each series from some first one on, and hides those under it. One is
    merged with the layer under it when it reaches half of that size, so there are few.
    """

    layers: tuple[tuple[np.ndarray, Points], ...] = ()  # the firsts and the points, oldest first
    lengths: np.ndarray = field(default_factory=lambda: np.arange(0))
    # How many of each series' first points the latest layer left as they were.
    unchanged: np.ndarray = field(default_factory=lambda: np.arange(0))

    @classmethod
    def of(cls, points: Points) -> Self:
        return cls(((0 * points.lengths, points),), points.lengths, points.lengths)

    def take(self, members: np.ndarray, firsts: np.ndarray | int = 0) -> Points:
        """Some series, in rising order, from some points on."""
        base, counts = self.layers[0][1], self.lengths[members] - firsts
        if len(self.layers) == 1:
            return base.runs(base.starts[members] + firsts, counts)
        return self.window(members, firsts + 0 * counts, counts, base.cells.shape[1])

    def whole(self) -> Points:
        return self.take(np.arange(len(self.lengths)))

    def window(
        self, members: np.ndarray, firsts: np.ndarray, counts: np.ndarray, width: int
    ) -> Points:
        """As `take`, but a copy, which has gaps where it goes beyond a series' end."""
        found = Points.blank(counts, width)
        for begins, layer in self.layers:
            own = slice(members.searchsorted(len(begins)))  # later series are not in this layer
            skipped = firsts[own] - begins[members[own]]
            sources = layer.starts[members[own]] + skipped.clip(0)
            n_rows = layer.starts[members[own] + 1] - sources
            runs.copy(
                layer.cells, sources, found.cells, found.starts[own] - skipped.clip(None, 0), n_rows
            )
        return found

    def backdated(self, counts: np.ndarray, value: float) -> "Layers":
        """With so many more points before each series' first, which have this value."""
        everyone, counts = np.arange(len(self.lengths)), counts[: len(self.lengths)]
        width = self.layers[0][1].cells.shape[1]
        points = self.window(everyone, -counts, self.lengths + counts, width)
        points.cells[ranges(points.starts[:-1], counts), 0] = value
        return Layers.of(points)

    def under(self, firsts: np.ndarray, top: Points) -> "Layers":
        """With a new layer, in which no known cell has become a gap."""
        if not self.layers:
            return Layers.of(top)
        everyone, unchanged = np.arange(len(firsts)), padded(self.lengths, len(firsts))
        old = self.window(everyone, firsts, top.lengths, top.cells.shape[1])
        (rows,) = ((old.cells != top.cells) & (top.cells == top.cells)).any(axis=1).nonzero()
        owners = top.starts.searchsorted(rows, "right") - 1
        np.minimum.at(unchanged, owners, firsts[owners] + rows - top.starts[owners])
        found = Layers((*self.layers, (firsts, top)), firsts + top.lengths, unchanged)
        while len(found.layers) > 1 and 2 * len(top.cells) >= len(found.layers[-2][1].cells):
            firsts = np.minimum(firsts, padded(found.layers[-2][0], len(firsts)))
            top = found.take(everyone, firsts)
            found = replace(found, layers=(*found.layers[:-2], (firsts, top)))
        return found
