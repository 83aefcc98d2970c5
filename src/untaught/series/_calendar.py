"""Calendar grids: rules that number points in time, so that gaps show and an index continues."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

DAY = np.timedelta64(1, "D")
WORKING_WEEK = "1111100"
HALF_MONTHS = ("SMS", "SME")
REGULAR_SHARE = 2 / 3  # of the intervals must be one step long: with fewer, the grid is a guess
LONGEST_REMEMBERED = 4096  # series tend to share their times, and take longer to date than to fit
DAYS_TO_SHOW_A_WEEK = 21  # a weekday that is absent for this long is taken to be a closing day


@dataclass(frozen=True)
class Grid:
    """Every `step`-th month, day or tick of the clock; or the points of a pandas offset."""

    unit: str  # "month", "day", "tick" or "offset"
    origin: int  # the first point, in ticks since 1970
    tick: str  # "s", "ms", "us" or "ns"
    step: int = 1
    day: int = 1  # of the month; a shorter month takes its last
    rule: str = ""  # a month's roll to a working day, a day's week mask, or an offset's name

    def positions(self, clock: np.ndarray, instants: np.ndarray) -> np.ndarray | None:
        """The number of steps from the origin to each time; None if any is off the grid.

        Months and days follow the local `clock`; ticks count `instants`, which ignore summer time.
        """
        times = instants if self.unit == "tick" else clock
        positions = (self._count(times) - self._count(self._start())) // self.step
        return positions if np.array_equal(self.times(positions), times) else None

    def times(self, positions: np.ndarray) -> np.ndarray:
        start, counts = self._start(), positions * self.step
        if self.unit == "tick":
            return start + counts
        if self.unit == "offset":
            return self._offset_points(periods=positions.max() + 1)[positions]
        first_day = start.astype("M8[D]")
        if self.unit == "day":
            days = np.busday_offset(first_day, counts, weekmask=self.rule)
        else:
            months = start.astype("M8[M]") + counts
            days = np.minimum(months.astype("M8[D]") + (self.day - 1), months + 1 - DAY)
            if self.rule:
                days = np.busday_offset(days, 0, "forward" if self.rule == "first" else "backward")
        return days + (start - first_day)

    @property
    def period(self) -> int:
        """The points in the usual cycle: a year of months or weeks, a week of days, or a day."""
        if self.unit == "month":
            cycle = 12.0
        elif self.unit == "day":
            cycle = self.rule.count("1") * (52 if self.step == 7 else 1)
        else:
            day = DAY / np.timedelta64(1, self.tick)  # type: ignore[call-overload]
            cycle = day * {1: 7, 7: 7 * 52}.get(self.step / day, 1)
        points = cycle / self.step
        return int(points) if points.is_integer() and points <= 52 else 1

    def _start(self) -> np.ndarray:
        return np.array([self.origin], f"M8[{self.tick}]")

    def _count(self, times: np.ndarray) -> np.ndarray:
        if self.unit == "day":
            return np.busday_count(
                self._start().astype("M8[D]"), times.astype("M8[D]"), weekmask=self.rule
            )
        if self.unit == "offset":
            return np.searchsorted(self._offset_points(end=times.max()), times)
        return times.astype("M8[M]" if self.unit == "month" else f"M8[{self.tick}]").view(np.int64)

    def _offset_points(self, **extent: object) -> np.ndarray:
        import pandas as pd

        return pd.date_range(self._start()[0], freq=self.rule, **extent).to_numpy()


def find_grid(
    clock: np.ndarray, instants: np.ndarray, offset: str | None
) -> tuple[Grid, np.ndarray] | None:
    """The grid that increasing times lie on, and their positions on it."""
    if len(clock) > LONGEST_REMEMBERED:
        return _search(clock, instants, offset)
    return _recall(clock.tobytes(), instants.tobytes(), clock.dtype, offset)


@lru_cache(512)
def _recall(
    clock: bytes, instants: bytes, dtype: np.dtype, offset: str | None
) -> tuple[Grid, np.ndarray] | None:
    return _search(np.frombuffer(clock, dtype), np.frombuffer(instants, dtype), offset)


def _search(
    clock: np.ndarray, instants: np.ndarray, offset: str | None
) -> tuple[Grid, np.ndarray] | None:
    for grid in _candidates(clock, instants, offset) if len(clock) > 1 else ():
        positions = grid.positions(clock, instants)
        if positions is None or not (intervals := np.diff(positions)).all():
            continue
        step = int(np.gcd.reduce(intervals))
        mostly_present = positions[-1] // step < 2 * len(positions)
        if mostly_present and np.mean(intervals == step) >= REGULAR_SHARE:
            return replace(grid, step=step), positions // step
    return None


def _candidates(clock: np.ndarray, instants: np.ndarray, offset: str | None) -> Iterator[Grid]:
    tick, origin = np.datetime_data(clock.dtype)[0], int(clock.view(np.int64)[0])
    days = clock.astype("M8[D]")
    shortest = np.diff(days).min() // DAY
    if shortest >= 26:
        latest_day = int((days - days.astype("M8[M]")).max() // DAY) + 1
        for day, rule in [(31, ""), (latest_day, ""), (1, "first"), (31, "last")]:
            yield Grid("month", origin, tick, day=day, rule=rule)
    if offset == "B":
        yield Grid("day", origin, tick, rule=WORKING_WEEK)
    if shortest >= 1:
        yield Grid("day", origin, tick, rule=_week_mask(days) if shortest == 1 else "1111111")
    yield Grid("tick", int(instants.view(np.int64)[0]), tick)
    if offset is not None:
        yield Grid("offset", origin, tick, rule=offset)
    if 13 <= shortest <= 16 and "pandas" in sys.modules:
        yield from (Grid("offset", origin, tick, rule=rule) for rule in HALF_MONTHS)


def _week_mask(days: np.ndarray) -> str:
    """The days of the week, from Monday, on which there are observations."""
    seen = np.bincount((days.view(np.int64) + 3) % 7, minlength=7) > 0
    span = (days[-1] - days[0]) // DAY
    if span >= DAYS_TO_SHOW_A_WEEK:
        return "".join("01"[int(flag)] for flag in seen)
    return WORKING_WEEK if span >= len(days) and not seen[5:].any() else "1111111"
