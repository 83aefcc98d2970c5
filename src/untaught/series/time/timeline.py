"""When a series was observed: its gaps, its cycles, and the labels of its past and future."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from untaught._checks.errors import warn
from untaught._tables.frames import new_frame
from untaught.series.time import closures
from untaught.series.time.calendar import Grid, are_even, grids_through
from untaught.series.time.labels import Labels, read_labels, write_labels
from untaught.series.time.ruler import Ruler, rulers_through

REGULAR_SHARE = 2 / 3  # of the intervals must be one step long: with fewer, the grid is a guess
LONGEST_REMEMBERED = 4096  # series tend to share their times, and take longer to date than to fit
HEAD = 64  # evenly spaced times that are enough to show their grid
LONGEST_USUAL_PERIOD = 52
SPARSEST = 100  # points of a grid for each time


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
        grid = self.grid
        return bool(
            self.winter or (isinstance(grid, Grid) and grid.unit == "day" and grid.holidays)
        )

    @property
    def changes_clock(self) -> bool:
        """Whether its points are instants, which summer time may shift against the local clock."""
        is_fixed = (self.zone or "UTC").startswith("UTC") and not self.offsets
        return not is_fixed and getattr(self.grid, "unit", "") == "tick"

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
                closed |= (
                    closures.day_of_year(days) - self.winter[0]
                ) % closures.YEAR_DAYS < self.winter[1]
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
        if self.zone is None or getattr(self.grid, "unit", "") != "tick":
            return self.times(positions)
        if not self.offsets:
            return np.asarray(read_labels(self.labels_at(positions)).clock)
        times, (starts, offsets) = self.times(positions), np.array(self.offsets).T
        ticks = times.view(np.int64)
        return (ticks + offsets[starts.searchsorted(ticks, "right") - 1]).view(times.dtype)

    def on_clock(self, positions: np.ndarray) -> np.ndarray:
        """The steps of the local clock from the first point to some, in increasing order."""
        ticks = (
            self.clock(np.r_[0, positions]).astype(self.times(np.arange(1)).dtype).view(np.int64)
        )
        return np.maximum(ticks[1:] - ticks[0], 0) // getattr(self.grid, "step", 1)

    def labels_at(self, positions: np.ndarray) -> Any:
        """The labels of some points: a pandas index, a polars column or an array."""
        return self.as_labels(self.times(positions))

    def as_labels(self, times: np.ndarray) -> Any:
        names, in_utc = getattr(self.grid, "names", ()), getattr(self.grid, "unit", "") == "tick"
        labels = Labels(self.library, self.name, times, None, self.kind, self.zone, names=names)
        return write_labels(labels, in_utc)

    def labels(self, start: int, stop: int) -> Any:
        grid = self.grid or Ruler(0, 1)
        is_range = isinstance(grid, Ruler) and type(grid.step) is int and not grid.base
        if self.library == "pandas" and is_range:
            import pandas as pd

            first = grid.origin + (self.first + start) * grid.step
            return pd.RangeIndex(
                first, first + (stop - start) * grid.step, grid.step, name=self.name
            )
        return self.labels_at(np.arange(start, stop))

    def next_labels(self, steps: int) -> Any:
        if self.skips_points:
            return self.labels_at(self.length + self.ahead(steps))
        return self.labels(self.length, self.length + steps)

    def label(self, values: np.ndarray, name: str, *, future: bool = False) -> Any:
        """Values for the series' own points, or for the next: a pandas Series for pandas users."""
        if self.library != "pandas":
            return values
        import pandas as pd

        index = self.next_labels(len(values)) if future else self.labels(0, len(values))
        return pd.Series(values, index, name=name)

    def frame(self, columns: dict[Any, np.ndarray], labels: Any) -> Any:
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
        if getattr(grid, "unit", "") == "tick" and (self.zone is None) != (labels.zone is None):
            raise ValueError(
                f"The times of {name} and of the series must both have a time zone, or neither, "
                f"but their zones are {labels.zone} and {self.zone}."
            )
        if not labels.readings:
            return labels

        def last_positions(times: np.ndarray) -> np.ndarray:
            positions, near = self.locate(replace(labels, keys=times, clock=times))
            return positions if near.all() else positions[:0]

        return labels.settled(
            lambda times: self.length + self.ahead(1)[0] in last_positions(times),
            lambda times: self.length - 1 in last_positions(times),
            lambda times: len(last_positions(times)),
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


Found = tuple[Grid | Ruler, str, tuple[int, ...], np.ndarray | None] | None


def read_timeline(
    labels: Labels, length: int, known: np.ndarray | None = None, sparse: bool = False
) -> tuple[Timeline, np.ndarray | None]:
    """The timeline of increasing labels, and their positions unless those are 0, 1, 2, ...

    `known` marks the rows that have values. The position of a row at a closed time is -1.
    `sparse` times, such as those of sales, may leave out most points of their grid.
    """
    keys, found = labels.keys, None
    if keys is not None and length > 1 and labels.kind:
        found = _find(labels, known) or (_find_sparse(labels) if sparse else None)
        if found is None:
            warn(
                "The time index of y is irregular: it fits no calendar grid. The values are taken "
                "as evenly spaced, and forecasts are numbered instead of dated."
            )
    elif keys is not None and length > 1 and are_even(keys, labels.offset is not None):
        found = Ruler(int(keys[0]), int(keys[1]) - int(keys[0])), "", (), None
    if found is None:
        return plain_timeline(length, labels.library), None
    grid, opening, winter, positions = found
    length = length if positions is None else int(positions.max()) + 1
    kind = "count" if isinstance(grid, Ruler) else labels.kind
    timeline = Timeline(
        length, labels.library, labels.name, grid, kind, labels.zone, opening, winter
    )
    if labels.zone and labels.zone.startswith("UTC"):
        ticks = np.asarray(keys).view(np.int64)
        offsets = np.asarray(labels.clock).view(np.int64) - ticks
        if len(changes := np.flatnonzero(np.diff(offsets)) + 1):
            starts = [ticks[0] - abs(ticks[1] - ticks[0]), *ticks[changes]]
            pairs = zip(starts, offsets[np.r_[0, changes]], strict=True)
            timeline.offsets = tuple((int(start), int(offset)) for start, offset in pairs)
    return timeline, positions


@lru_cache(1024)
def plain_timeline(length: int, library: str = "numpy") -> Timeline:
    return Timeline(length, library)


def _find(labels: Labels, known: np.ndarray | None) -> Found:
    keys, clock, offset = np.asarray(labels.keys), labels.clock, labels.offset
    if clock is None:
        return _first_regular(rulers_through(keys, labels.names), keys, known)
    if known is None and len(keys) > HEAD and are_even(keys.view(np.int64), offset is not None):
        found = _find(labels.take(slice(HEAD)), None)
        if found and (clock is keys or getattr(found[0], "unit", "") == "tick"):
            return found
    if known is not None or len(keys) > LONGEST_REMEMBERED:
        return _first_regular(grids_through(clock, keys, offset), clock, known)
    return _recall(clock.tobytes(), keys.tobytes(), keys.dtype, offset)


def _find_sparse(labels: Labels) -> Found:
    keys, clock = np.asarray(labels.keys), labels.clock
    grids = (
        rulers_through(keys, labels.names) if clock is None else grids_through(clock, keys, None)
    )
    return next(((grid, "", (), at) for grid, at in grids if at[-1] < SPARSEST * len(at)), None)


@lru_cache(512)
def _recall(clock: bytes, instants: bytes, dtype: np.dtype, offset: Any) -> Found:
    local, utc = np.frombuffer(clock, dtype), np.frombuffer(instants, dtype)
    return _first_regular(grids_through(local, utc, offset), local, None)


def _first_regular(grids: Any, clock: np.ndarray, known: np.ndarray | None) -> Found:
    """The first grid of whose open points over half have rows, mostly one step apart."""
    rows = slice(None) if known is None else known
    for grid, steps in grids:
        if known is None and steps[-1] == len(steps) - 1:
            return grid, "", (), None
        if np.median(np.diff(steps)) > len(steps):
            continue
        grid, opening, placed = closures.find_opening(grid, steps[rows], clock[rows])
        positions = steps
        if opening:
            positions, is_open = closures.among_open(opening, grid.locate(clock, clock)[0])
            positions[~is_open] = -1
        winter = closures.find_winter(clock[rows]) if isinstance(grid, Grid) else ()
        placed = positions[positions >= 0]
        n_open = (placed[-1] - placed[0]) * (1 - winter[1] / closures.YEAR_DAYS if winter else 1)
        if n_open < 2 * len(placed) and np.mean(np.diff(placed) == 1) >= REGULAR_SHARE:
            return grid, opening, winter, positions
    return None
