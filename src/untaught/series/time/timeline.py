"""When a series was observed: its gaps, its period, and the labels of its past and future."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught.series.time.calendar import Grid, are_even, find_grid
from untaught.series.time.labels import Labels


@dataclass(frozen=True)
class Timeline:
    """The `length` evenly spaced points of a series, gaps included, and how they are labelled."""

    length: int
    library: str = "numpy"  # whose containers the answers come in: or "pandas" or "polars"
    name: str | None = None
    grid: Grid | None = None  # without one, the labels are the positions
    kind: str = ""  # these two as in Labels
    zone: str | None = None

    @property
    def period(self) -> int:
        return 1 if self.grid is None else self.grid.period

    def ahead(self, steps: int) -> np.ndarray:
        """How far past the end each of the next points lies. Holidays are passed over."""
        points = self.grid.open_points(self.length, steps) if self.grid else None
        return np.arange(steps) if points is None else points

    def reach(self, steps: int) -> tuple[int, slice | np.ndarray]:
        """The number of points that a forecast must cover, and those of them that it shows."""
        if not self.has_holidays:
            return steps, slice(steps)
        points = self.ahead(steps)
        return int(points[-1]) + 1, points

    def open_on(self, labels: Labels, steps: int) -> "Timeline":
        """With holidays on those of the next working days that future regressors skip."""
        if self.grid is None or labels.kind == "count" or labels.clock is None:
            return self
        grid = self.grid.open_on(labels.clock, self.length, steps)
        return self if grid is self.grid else replace(self, grid=grid)

    @property
    def has_holidays(self) -> bool:
        return self.grid is not None and bool(self.grid.holidays)

    def labels(self, start: int, stop: int) -> Any:
        """The labels of some points: a pandas index, a polars column or an array."""
        if self.library == "pandas" and (self.grid is None or self.kind == "count"):
            import pandas as pd

            first, step = (self.grid.origin, self.grid.step) if self.grid else (0, 1)
            return pd.RangeIndex(first + start * step, first + stop * step, step, name=self.name)
        return self.as_labels(self.raw_labels(np.arange(start, stop)))

    def next_labels(self, steps: int) -> Any:
        if self.has_holidays:
            return self.as_labels(self.raw_labels(self.length + self.ahead(steps)))
        return self.labels(self.length, self.length + steps)

    def raw_labels(self, positions: np.ndarray) -> np.ndarray:
        if self.grid is None:
            return positions
        with suppress(OverflowError):  # before NumPy 2.5, times wrap around instead
            ticks = (times := self.grid.times(positions)).view(np.int64)
            if (ticks[1:] >= ticks[:-1]).all() and (ticks[:1] >= self.grid.origin).all():
                return times
        raise ValueError(f"These times run past the last date in units of {self.grid.tick}.")

    def as_labels(self, raw: np.ndarray) -> Any:
        if self.kind == "count":
            missing = np.isnat(raw)
            counts = raw.view(np.int64)
            counts = np.where(missing, np.nan, counts) if missing.any() else counts
            if self.library != "pandas":
                return counts
            import pandas as pd

            return pd.Index(counts, name=self.name)
        if self.kind == "timedelta":
            raw = raw - np.datetime64(0, "s")
        if self.library == "numpy":
            return raw
        return self._as_pandas(raw) if self.library == "pandas" else self._as_polars(raw)

    def _as_pandas(self, raw: np.ndarray) -> Any:
        import pandas as pd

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
        local, hour_later = (
            times.dt.replace_time_zone(self.zone, ambiguous="earliest", non_existent="null")
            for times in (column, column.dt.offset_by("1h"))
        )
        return local.fill_null(hour_later)  # where summer time skips the hour

    def label(self, values: np.ndarray, name: str, *, future: bool = False) -> Any:
        """Values for the series' own points, or for the next: a pandas Series for pandas users."""
        if self.library != "pandas":
            return values
        import pandas as pd

        index = self.next_labels(len(values)) if future else self.labels(0, len(values))
        return pd.Series(values, index, name=name)

    def settled(self, labels: Labels) -> Labels:
        """With the reading of dates in text that continues the series."""
        if (grid := self.grid) is None or self.kind == "count" or not labels.readings:
            return labels

        def distance(times: np.ndarray) -> int:
            positions = grid.positions(times, times)
            return -1 if positions is None else positions[0] - self.length

        return labels.settled(lambda t: distance(t) == self.ahead(1)[0], lambda t: distance(t) > 0)

    def locate_next(self, labels: Labels, name: str) -> np.ndarray | None:
        """How far past the end each of some later times lies; None where times are not in use."""
        if (grid := self.grid) is None or (self.kind == "count" and labels.kind != "count"):
            return None
        labels = self.settled(labels)
        if (times := labels.times(name)) is None:
            return None
        if grid.unit == "tick" and (self.zone is None) != (labels.zone is None):
            raise ValueError(
                f"The times of {name} and of the fitted series must both have a time zone, or "
                f"neither, but their zones are {labels.zone} and {self.zone}."
            )
        positions = grid.positions(*times)
        if positions is None or positions[0] < self.length:
            fault = "are off its calendar grid" if positions is None else "overlap it"
            raise ValueError(
                f"The index of {name} must continue the fitted series, whose next point is "
                f"{self.next_labels(1)[0]}, but its labels {fault}. If its rows do come next, pass "
                f"{name}.to_numpy()."
            )
        check_memory(64 * int(positions[-1]), f"The gap before the times of {name}")
        return positions - self.length

    def latest(self, length: int) -> "Timeline":
        """The timeline of its last points."""
        if length == self.length or self.grid is None:
            return self.extended(length - self.length)
        origin = int(self.grid.times(np.array([self.length - length])).view(np.int64)[0])
        return replace(self, length=length, grid=replace(self.grid, origin=origin))

    def extended(self, n_points: int) -> "Timeline":
        length = self.length + n_points
        return Timeline(length, self.library, self.name, self.grid, self.kind, self.zone)


def read_timeline(labels: Labels, length: int) -> tuple[Timeline, np.ndarray | None]:
    """The timeline of a series, and the positions of its rows if it lacks some points."""
    if labels.keys is None:
        return _plain(length, labels.library), None
    labels = labels.settled()
    if (times := labels.times("y")) is None:
        return _count_on(labels, length), None
    coded = labels.kind == "count" and _are_year_codes(times[1].view(np.int64))
    if coded or (found := find_grid(*times, labels.offset)) is None:
        if length > 1:
            warn(
                "The time index of y is irregular: it fits no calendar grid. The values are taken "
                "as evenly spaced, and forecasts are numbered instead of dated."
            )
        return _plain(length, labels.library), None
    grid, positions = found
    n_points = length if positions is None else int(positions[-1]) + 1
    return Timeline(
        n_points, labels.library, labels.name, grid, labels.kind, labels.zone
    ), positions


def _are_year_codes(counts: np.ndarray) -> bool:
    """Whether they are like 202352, 202401 (weeks) or 20234, 20241: their jumps are not gaps."""
    for base, most in ((100, 53), (10, 4)):
        if 1800 <= counts[0] // base < counts[-1] // base <= 2200:
            parts = counts % base
            return bool(parts.min() >= 1 and parts.max() <= most)
    return False


@lru_cache(1024)
def _plain(length: int, library: str) -> Timeline:
    return Timeline(length, library)


def _count_on(labels: Labels, length: int) -> Timeline:
    """Evenly rising integers, such as years, are continued. Other labels give way to positions."""
    keys: Any = labels.keys
    if labels.numbered and length > 1 and are_even(keys, labels.offset is not None):
        grid = Grid("tick", int(keys[0]), "ns", int(keys[1]) - int(keys[0]))
        return Timeline(length, labels.library, labels.name, grid, "count")
    if labels.numbered and 1800 <= keys[-1] < keys[0] <= 2200 and are_even(keys[::-1], False):
        raise ValueError(
            f"The index of y is not sorted: it falls from {keys[0]} to {keys[-1]}. If those are "
            "years, sort it; otherwise pass y.to_numpy()."
        )
    return _plain(length, labels.library)
