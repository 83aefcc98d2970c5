"""When a series was observed: its gaps, its period, and the labels of its past and future."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from untaught.backend._arrays import is_from
from untaught.backend._checks import check_memory
from untaught.series.calendar import Grid, find_grid


@dataclass(frozen=True)
class Stamps:
    """A column or index of times, in NumPy's terms."""

    clock: np.ndarray  # local time
    instants: np.ndarray  # the same in UTC
    kind: str  # "datetime", "date", "timedelta", or the name of a pandas period
    zone: str | None = None
    offset: str | None = None  # the frequency that a pandas index declares

    def on(self, grid: Grid) -> np.ndarray | None:
        return grid.positions(self.instants if grid.unit == "tick" else self.clock)


def read_stamps(labels: Any) -> Stamps | None:
    """The times in a pandas index or column or a polars column; None if it holds no times."""
    if is_from(labels, "polars", "Series"):
        return _polars_stamps(labels)
    if labels is None or labels.dtype.kind in "iuf":
        return None
    import pandas as pd

    index = pd.Index(labels)
    if isinstance(index, pd.PeriodIndex):
        starts = index.to_timestamp().to_numpy()
        return Stamps(starts, starts, index.freqstr)
    if index.dtype.kind == "m":
        since_1970 = pd.TimedeltaIndex(index).to_numpy() + np.datetime64(0, "s")
        return Stamps(since_1970, since_1970, "timedelta")
    if index.dtype.kind != "M" and index.inferred_type not in ("date", "datetime"):
        return None
    index = pd.DatetimeIndex(index)
    if index.tz is None:
        return Stamps(index.to_numpy(), index.to_numpy(), "datetime", None, index.freqstr)
    zone = str(index.tz).removeprefix("tzfile('").removesuffix("')").split("zoneinfo/")[-1]
    zone = "UTC" if zone == "tzutc()" else zone
    clock, instants = index.tz_localize(None), index.tz_convert(None)
    return Stamps(clock.to_numpy(), instants.to_numpy(), "datetime", zone, index.freqstr)


def _polars_stamps(column: Any) -> Stamps | None:
    import polars as pl

    if column.dtype == pl.Date:
        days = column.to_numpy().astype("M8[ms]")
        return Stamps(days, days, "date")
    if column.dtype != pl.Datetime:
        return None
    clock = column.dt.replace_time_zone(None).to_numpy()
    return Stamps(clock, column.to_numpy(), "datetime", column.dtype.time_zone)


def check_order(stamps: Stamps, name: str) -> None:
    times = stamps.instants
    if (times[1:] > times[:-1]).all() and not np.isnat(times[0]):
        return
    if np.isnat(times).any():
        raise ValueError(f"The time index of {name} is missing at row {np.isnat(times).argmax()}.")
    row = int(np.argmin(times[1:] > times[:-1])) + 1
    when = np.datetime_as_string(stamps.clock[row], "auto")
    if times[row] in times[:row]:
        raise ValueError(
            f"The time index of {name} has a repeated (duplicate) time, {when}, at row {row}. "
            "Keep one value for each time."
        )
    raise ValueError(
        f"The time index of {name} is not sorted: row {row}, {when}, is earlier than the row "
        "before it. Sort it in increasing order first."
    )


@dataclass(frozen=True)
class Timeline:
    """The `length` evenly spaced points of a series, gaps included, and how they are labelled."""

    length: int
    library: str = "numpy"  # whose containers the answers come in: or "pandas" or "polars"
    name: str | None = None
    first: int = 0  # without a grid, the labels are the integers first, first + step, ...
    step: int = 1
    grid: Grid | None = None
    kind: str = ""  # these two as in Stamps
    zone: str | None = None

    @property
    def period(self) -> int:
        return 1 if self.grid is None else self.grid.period

    def labels(self, start: int, stop: int) -> Any:
        """The labels of some points: a pandas index, a polars column or an array."""
        if self.grid is None and self.library == "pandas":
            import pandas as pd

            ends = self.first + start * self.step, self.first + stop * self.step
            return pd.RangeIndex(*ends, self.step, name=self.name)
        return self.as_labels(self.raw_labels(start, stop))

    def raw_labels(self, start: int, stop: int) -> np.ndarray:
        positions = np.arange(start, stop)
        return self.grid.times(positions) if self.grid else self.first + positions * self.step

    def as_labels(self, raw: np.ndarray) -> Any:
        if self.library == "numpy":
            return raw
        return self._as_pandas(raw) if self.library == "pandas" else self._as_polars(raw)

    def _as_pandas(self, raw: np.ndarray) -> Any:
        import pandas as pd

        if self.kind == "timedelta":
            raw = raw - np.datetime64(0, "s")
        index = pd.Index(raw, name=self.name)
        if self.grid is None or self.kind == "timedelta":
            return index
        if self.kind != "datetime":
            return index.to_period(self.kind)
        if self.zone is None:
            return index
        if self.grid.unit == "tick":
            return index.tz_localize("UTC").tz_convert(self.zone)
        return index.tz_localize(self.zone, np.ones(len(raw), bool), "shift_forward")

    def _as_polars(self, raw: np.ndarray) -> Any:
        import polars as pl

        column = pl.Series(self.name or "time", raw)
        if self.grid is None or self.zone is None:
            return column.cast(pl.Date) if self.kind == "date" else column
        if self.grid.unit == "tick":
            return column.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone)
        return column.dt.replace_time_zone(self.zone, ambiguous="earliest")

    def label(self, values: np.ndarray, start: int, name: str | None = None) -> Any:
        """Values for the points from `start` on: a pandas Series for pandas users."""
        if self.library != "pandas":
            return values
        import pandas as pd

        return pd.Series(values, self.labels(start, start + len(values)), name=name)

    def locate_next(self, labels: Any, name: str) -> np.ndarray | None:
        """How far past the end each of some later times lies; None where times are not in use."""
        if self.grid is None or (stamps := read_stamps(labels)) is None:
            return None
        check_order(stamps, name)
        positions = stamps.on(self.grid)
        if positions is None or positions[0] < self.length:
            fault = "are off its calendar grid" if positions is None else "overlap it"
            raise ValueError(
                f"The time index of {name} must continue the fitted series, whose next point is "
                f"{self.labels(self.length, self.length + 1)[0]}, but its times {fault}."
            )
        check_memory(64 * int(positions[-1]), f"The gap before the times of {name}")
        return positions - self.length

    def extended(self, n_points: int) -> "Timeline":
        return replace(self, length=self.length + n_points)


def read_timeline(labels: Any, length: int, library: str) -> tuple[Timeline, np.ndarray | None]:
    """The timeline of a series, and the positions of its rows if it lacks some points."""
    if labels is None:
        return Timeline(length, library), None
    name = labels.name if isinstance(labels.name, str) else None
    if (stamps := read_stamps(labels)) is None:
        return _count_on(np.asarray(labels), length, library, name), None
    check_order(stamps, "y")
    if (found := find_grid(stamps.clock, stamps.instants, stamps.offset)) is None:
        if length > 1:
            warnings.warn(
                "The time index of y is irregular: it fits no calendar grid. The values are taken "
                "as evenly spaced, and forecasts are numbered instead of dated.",
                stacklevel=5,
            )
        return Timeline(length, library), None
    grid, positions = found
    n_points = int(positions[-1]) + 1
    timeline = Timeline(n_points, library, name, grid=grid, kind=stamps.kind, zone=stamps.zone)
    return timeline, positions if n_points > length else None


def _count_on(labels: np.ndarray, length: int, library: str, name: str | None) -> Timeline:
    """Evenly rising integers, such as years, are continued. Other labels give way to positions."""
    if labels.dtype.kind in "iu" and length > 1:
        step = int(labels[1]) - int(labels[0])
        if step > 0 and (np.diff(labels) == step).all():
            return Timeline(length, library, name, int(labels[0]), step)
    return Timeline(length, library)
