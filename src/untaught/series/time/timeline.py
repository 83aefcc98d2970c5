"""When a series was observed: its gaps, its cycles, and the labels of its past and future."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from untaught._tables.frames import Table, new_frame
from untaught.series.time import closures
from untaught.series.time.calendar import Grid
from untaught.series.time.labels import Labels, read_labels
from untaught.series.time.ruler import Ruler
from untaught.series.time.writing import write_labels

LONGEST_USUAL_PERIOD = 52


@dataclass(slots=True, unsafe_hash=True)
class Timeline:
    """The `length` points of a series, gaps included, and how they are labelled. Immutable."""

    length: int
    library: str = "numpy"  # whose containers the answers come in: or "pandas" or "polars"
    name: str | None = None
    grid: Grid | Ruler | None = None  # without one, the labels are the positions
    kind: str = ""  # these two as in Labels
    zone: str | None = None
    opening: str = ""  # see `closures`
    winter: tuple[int, ...] = ()  # its points are gaps, which keep the other cycles in step
    first: int = 0  # the open points of the grid before the series
    # For times in text, whose offsets from UTC change without a zone: from when, and to what.
    offsets: tuple[tuple[int, int], ...] = ()

    @property
    def cycles(self) -> tuple[float, ...]:
        """The points in those of a day, a week and a year that the grid can show."""
        return _cycles(self.grid, self.opening) if self.grid else ()

    @property
    def period(self) -> int:
        """The points in the usual cycle: a year of months or weeks, a week of days, or a day."""
        return usual_period(cycles[0], LONGEST_USUAL_PERIOD) if (cycles := self.cycles) else 1

    @property
    def skips_points(self) -> bool:
        """Whether there are holidays or winters, which are points that forecasts do not show."""
        grid, has_winter = self.grid, bool(self.winter)
        return has_winter or (isinstance(grid, Grid) and grid.unit == "day" and bool(grid.holidays))

    @property
    def has_calendar(self) -> bool:
        return isinstance(self.grid, Grid) and self.grid.unit != "offset"

    @property
    def has_instants(self) -> bool:
        """Whether `times` are in UTC, if there is a zone, and not on the local clock."""
        return isinstance(self.grid, Grid) and self.grid.unit == "tick"

    @property
    def changes_clock(self) -> bool:
        """Whether summer time may shift its points against the local clock."""
        is_fixed = (self.zone or "UTC").startswith("UTC") and not self.offsets
        return not is_fixed and self.has_instants

    def open_period(self, period: float) -> float:
        """The open points in a period, if it is a whole day, week or year of the grid."""
        is_whole = self.grid is not None and period in self.grid.cycles
        return (round(closures.open_cycle(self.opening, period)) if is_whole else 0) or period

    def reach(self, steps: int) -> tuple[int, slice | np.ndarray]:
        """The number of points that a forecast must cover, and those of them that it shows."""
        if not self.skips_points:
            return steps, slice(steps)
        points = self.ahead(steps)
        return int(points[-1]) + 1, points

    def ahead(self, steps: int) -> np.ndarray:
        """How far past the end each of the next points lies, if closed days are passed over."""
        span = steps
        while self.skips_points:
            days = self.times(self.length + np.arange(span)).astype("M8[D]")
            closed = np.isin(days.view(np.int64), getattr(self.grid, "holidays", ()))
            if self.winter:
                closed |= closures.in_winter(days, *self.winter)
            if span - closed.sum() >= steps:
                return np.flatnonzero(~closed)[:steps]
            span *= 2
        return np.arange(steps)

    def open_on(self, labels: Labels, steps: int) -> "Timeline":
        """With holidays on those of the next working days that future regressors skip."""
        if not isinstance(self.grid, Grid) or labels.clock is None or self.opening:
            return self
        grid = self.grid.open_on(labels.clock, self.first + self.length, steps)
        return self if grid is self.grid else replace(self, grid=grid)

    def times(self, positions: np.ndarray) -> np.ndarray:
        """The labels of some points, in increasing order, as NumPy holds them."""
        if self.grid is None:
            return positions
        with suppress(OverflowError):  # before NumPy 2.5, times wrap around instead
            times = self.grid.times(closures.on_grid(self.opening, self.first + positions))
            if isinstance(self.grid, Ruler):
                return times
            ticks = times.view(np.int64)
            if (ticks[1:] >= ticks[:-1]).all() and (ticks[:1] >= self.grid.origin).all():
                return times
        raise ValueError("These times run past the last date that their type can hold.")

    def clock(self, positions: np.ndarray) -> np.ndarray:
        """As `times`, but on the local clock where those are instants in a time zone."""
        if self.zone is None or not self.has_instants:
            return self.times(positions)
        if not self.offsets:
            return np.asarray(read_labels(self.labels_at(positions)).clock)
        times, (starts, offsets) = self.times(positions), np.array(self.offsets).T
        ticks = times.view(np.int64)
        return (ticks + offsets[starts.searchsorted(ticks, "right") - 1]).view(times.dtype)

    def on_clock(self, positions: np.ndarray) -> np.ndarray:
        """The steps of the local clock from the first point to some, in increasing order."""
        assert isinstance(self.grid, Grid)
        ticks = self.clock(np.r_[0, positions]).astype(f"M8[{self.grid.tick}]").view(np.int64)
        return np.maximum(ticks[1:] - ticks[0], 0) // self.grid.step

    def labels_at(self, positions: np.ndarray) -> Table:
        """The labels of some points: a pandas index, a polars column or an array."""
        return write_labels(self.times(positions), self)

    def labels(self, start: int, stop: int) -> Table:
        grid = self.grid or Ruler(0, 1)
        is_range = isinstance(grid, Ruler) and type(grid.step) is int and not grid.base
        if self.library == "pandas" and is_range:
            import pandas as pd

            first = grid.origin + (self.first + start) * grid.step
            return pd.RangeIndex(
                first, first + (stop - start) * grid.step, grid.step, name=self.name
            )
        return self.labels_at(np.arange(start, stop))

    def next_labels(self, steps: int) -> Table:
        if self.skips_points:
            return self.labels_at(self.length + self.ahead(steps))
        return self.labels(self.length, self.length + steps)

    def label(self, values: np.ndarray, name: str, *, future: bool = False) -> Table:
        """Values for the series' own points, or for the next: a pandas Series for pandas users."""
        if self.library != "pandas":
            return values
        import pandas as pd

        index = self.next_labels(len(values)) if future else self.labels(0, len(values))
        return pd.Series(values, index, name=name)

    def frame(self, columns: dict[Table, np.ndarray], labels: Table) -> Table:
        """A DataFrame of polars for polars data, with any times first; else one of pandas."""
        if self.library != "polars":
            return new_frame(columns, "pandas", labels)
        return new_frame(
            {self.name or "time": labels} | columns if self.grid else columns, "polars"
        )

    def comparable(self, labels: Labels, name: str) -> Labels:
        """Other labels as times of the kind that this timeline has."""
        grid = self.grid
        if isinstance(grid, Grid) and labels.kind == "number":
            labels = labels.as_times()
        if labels.keys is None or isinstance(grid, Grid) == (labels.clock is None):
            raise ValueError(
                f"The labels of {name} are not times like the series', such as "
                f"{self.labels(0, 1)[0]}. Convert them; or pass {name}.to_numpy(), to take its "
                "rows in order."
            )
        if self.has_instants and (self.zone is None) != (labels.zone is None):
            raise ValueError(
                f"The times of {name} and of the series must both have a time zone, or neither, "
                f"but their zones are {labels.zone} and {self.zone}."
            )
        if not labels.readings:
            return labels

        def positions_of(times: np.ndarray) -> np.ndarray:
            positions, near = self.locate(replace(labels, keys=times, clock=times))
            return positions if near.all() else positions[:0]

        return labels.settled(
            lambda times: self.length + self.ahead(1)[0] in positions_of(times),
            lambda times: self.length - 1 in positions_of(times),
            lambda times: len(positions_of(times)),
        )

    def locate(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """The position of each of some `comparable` labels, and whether it is one of the points."""
        assert self.grid is not None and labels.keys is not None
        clock = labels.keys if labels.clock is None else labels.clock
        positions, near = self.grid.locate(clock, labels.keys)
        if self.opening:
            positions, is_open = closures.among_open(self.opening, positions)
            near &= is_open
        return positions - self.first, near

    def latest(self, length: int) -> "Timeline":
        """The timeline of its last points."""
        first = self.first + (self.length - length) * bool(self.grid)
        return self if length == self.length else replace(self, length=length, first=first)

    def extended(self, n_points: int) -> "Timeline":
        return Timeline(
            self.length + n_points, self.library, self.name, self.grid, self.kind, self.zone,
            self.opening, self.winter, self.first, self.offsets,
        )  # fmt: skip


def usual_period(period: float, longest: float) -> int:
    """A period as a whole number, as the 52.18 weeks of a year are 52; 1 if it is not near one."""
    whole = round(period)
    return whole if whole <= longest and abs(period - whole) < 0.004 * whole else 1


@lru_cache(256)
def _cycles(grid: Grid | Ruler, opening: str) -> tuple[float, ...]:
    cycles = (closures.open_cycle(opening, cycle) if opening else cycle for cycle in grid.cycles)
    # A short cycle that is not whole, as a week is to every third day, is too blurred to use.
    return tuple(c if c % 1 else int(c) for c in cycles if c >= (10 if c % 1 else 2))


@lru_cache(1024)
def plain_timeline(length: int, library: str = "numpy") -> Timeline:
    return Timeline(length, library)
