"""Calendar grids: rules that number points in time, so that gaps show and an index continues."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

DAY, MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
WORKING_WEEK, WHOLE_WEEK = "1111100", "1111111"
HALF_MONTHS = ("SMS", "SME")
LONGEST_CLOSURE = 10  # working days in a row that can be holidays
REGULAR_SHARE = 2 / 3  # of the intervals must be one step long: with fewer, the grid is a guess
LONGEST_REMEMBERED = 4096  # series tend to share their times, and take longer to date than to fit
HEAD = 64  # evenly spaced times that are enough to show their grid
DAYS_TO_SHOW_A_WEEK = 21  # a weekday that is absent for this long is taken to be a closing day


@dataclass(frozen=True)
class Grid:
    """Every `step`-th month, day or tick of the clock; or the points of a pandas offset."""

    unit: str  # "month", "day", "offset", or a "tick" of UTC or of the local "clock"
    origin: int  # the first point, in ticks since 1970
    tick: str  # "s", "ms", "us" or "ns"
    step: int = 1
    day: int = 1  # of the month; a shorter month takes its last
    weekdays: str = WHOLE_WEEK  # from Monday: those that have points
    roll: str = "forward"  # the way from a month's day to one of the weekdays: or "backward"
    holidays: tuple[int, ...] = ()  # in days since 1970; a grid of days has gaps there
    offset: str = ""  # its name in pandas

    def positions(self, clock: np.ndarray, instants: np.ndarray) -> np.ndarray | None:
        """The number of steps from the origin to each time; None if any is off the grid.

        Ticks count `instants`, which ignore summer time; all other units follow the local `clock`.
        """
        times = instants if self.unit == "tick" else clock
        positions = (self._count(times) - self._count(self._start())) // self.step
        return positions if np.array_equal(self.times(positions), times) else None

    def times(self, positions: np.ndarray) -> np.ndarray:
        start, counts = self._start(), positions * self.step
        if self.unit in ("tick", "clock"):
            return start + counts.astype(f"m8[{self.tick}]")
        if self.unit == "offset":
            return self._offset_points(periods=positions.max() + 1)[positions]
        first_day = start.astype("M8[D]")
        if self.unit == "day":
            days = np.busday_offset(first_day, counts, weekmask=self.weekdays)
        else:
            months = start.astype("M8[M]") + counts * MONTH
            days = np.minimum(months + (self.day - 1) * DAY, months + MONTH - DAY)
            roll: Any = self.roll
            days = np.busday_offset(days, 0, roll, self.weekdays, np.array(self.holidays, "M8[D]"))
        return days + (start - first_day)

    def open_points(self, start: int, count: int) -> np.ndarray | None:
        """How far from `start` the next `count` points lie, if there are holidays to pass over."""
        if self.unit != "day" or not self.holidays:
            return None
        days = self.times(start + np.arange(count + len(self.holidays))).astype("M8[D]")
        return np.flatnonzero(~np.isin(days.view(np.int64), self.holidays))[:count]

    def open_on(self, times: np.ndarray, start: int, count: int) -> "Grid":
        """With the working days that `times` skip as holidays, for `count` points from `start`."""
        if self.unit != "day" or self.weekdays == WHOLE_WEEK:
            return self
        days = self.times(start + np.arange(2 * count + LONGEST_CLOSURE)).astype("M8[D]")
        present = np.isin(days, times.astype("M8[D]"))
        points = np.flatnonzero(present)[:count]
        if len(points) < count or np.diff(points, prepend=-1).max() > LONGEST_CLOSURE + 1:
            return self
        closed = days[np.flatnonzero(~present[: points[-1]])].view(np.int64).tolist()
        return replace(self, holidays=tuple(sorted({*self.holidays, *closed})))

    @property
    def period(self) -> int:
        """The points in the usual cycle: a year of months or weeks, a week of days, or a day."""
        if self.unit == "month":
            cycle = 12.0
        elif self.unit == "day":
            cycle = self.weekdays.count("1") * (52 if self.step == 7 else 1)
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
                self._start().astype("M8[D]"), times.astype("M8[D]"), weekmask=self.weekdays
            )
        if self.unit == "offset":
            return np.searchsorted(self._offset_points(end=times.max()), times)
        return times.astype("M8[M]" if self.unit == "month" else f"M8[{self.tick}]").view(np.int64)

    def _offset_points(self, **extent: object) -> np.ndarray:
        import pandas as pd

        return pd.date_range(self._start()[0], freq=self.offset, **extent).to_numpy()


Found = tuple[Grid, np.ndarray | None] | None


def find_grid(clock: np.ndarray, instants: np.ndarray, offset: Any) -> Found:
    """The grid that increasing times lie on, and if it has gaps, their positions on it."""
    if len(clock) > HEAD and are_even(instants.view(np.int64), offset is not None):
        found = find_grid(clock[:HEAD], instants[:HEAD], None)
        if found and (clock is instants or found[0].unit == "tick"):
            return found
    if len(clock) > LONGEST_REMEMBERED:
        return _search(clock, instants, offset)
    return _recall(clock.tobytes(), instants.tobytes(), clock.dtype, offset)


def are_even(ticks: np.ndarray, declared: bool) -> bool:
    """Whether two or more rise by equal steps. The ends tell, where a frequency is `declared`."""
    first = int(ticks[0])
    step = int(ticks[1]) - first
    if step <= 0 or int(ticks[-1]) - first != step * (len(ticks) - 1):
        return False
    return declared or not np.count_nonzero(ticks[1:] - ticks[:-1] != step)


@lru_cache(512)
def _recall(clock: bytes, instants: bytes, dtype: np.dtype, offset: Any) -> Found:
    return _search(np.frombuffer(clock, dtype), np.frombuffer(instants, dtype), offset)


def _search(clock: np.ndarray, instants: np.ndarray, offset: Any) -> Found:
    for grid in _candidates(clock, instants, offset) if len(clock) > 1 else ():
        positions = grid.positions(clock, instants)
        if positions is None or not (intervals := np.diff(positions)).all():
            continue
        step = int(np.gcd.reduce(intervals))
        mostly_present = positions[-1] // step < 2 * len(positions)
        if mostly_present and np.mean(intervals == step) >= REGULAR_SHARE:
            return replace(grid, step=step), positions // step if intervals.max() > step else None
    return None


def _candidates(clock: np.ndarray, instants: np.ndarray, offset: Any) -> Iterator[Grid]:
    tick, origin = np.datetime_data(clock.dtype)[0], int(clock.view(np.int64)[0])
    days = clock.astype("M8[D]")
    shortest = np.diff(days).min() // DAY
    week, holidays = _declared_calendar(offset, days[0])
    if shortest >= 25:
        for day, weekdays, roll in _monthly_rules(days, week):
            yield Grid("month", origin, tick, 1, day, weekdays, roll, holidays)
    if shortest >= 1:
        weekdays = week or (_week_mask(days) if shortest == 1 else WHOLE_WEEK)
        yield Grid("day", origin, tick, weekdays=weekdays, holidays=holidays)
    yield Grid("tick", int(instants.view(np.int64)[0]), tick)
    if (np.diff(clock.view(np.int64)) > 0).all():
        yield Grid("clock", origin, tick)
    if name := _offset_name(offset):
        yield Grid("offset", origin, tick, offset=name)
    if 13 <= shortest <= 16 and "pandas" in sys.modules:
        yield from (Grid("offset", origin, tick, offset=name) for name in HALF_MONTHS)


def _declared_calendar(offset: Any, first_day: np.datetime64) -> tuple[str, tuple[int, ...]]:
    """The working days and the holidays of a pandas offset in business days or months."""
    if not type(offset).__name__.startswith(("Business", "CustomBusiness", "BQuarter", "BYear")):
        return "", ()
    if (calendar := getattr(offset, "calendar", None)) is None:
        return WORKING_WEEK, ()
    holidays = calendar.holidays[calendar.holidays >= first_day.astype("M8[M]")]
    return _as_mask(calendar.weekmask), tuple(holidays.view(np.int64).tolist())


def _offset_name(offset: Any) -> str:
    """Empty unless the name says all: that of business hours, for one, omits their start."""
    with suppress(AttributeError, KeyError, ValueError):
        if sys.modules["pandas"].tseries.frequencies.to_offset(offset.freqstr) == offset:
            return offset.freqstr
    return ""


def _monthly_rules(days: np.ndarray, declared_week: str) -> Iterator[tuple[int, str, str]]:
    """A fixed day of the month; the working day next to one; or one such as the third Friday."""
    numbers = (days - days.astype("M8[M]")) // DAY + 1
    earliest, latest = int(numbers.min()), int(numbers.max())
    working_week = declared_week or WORKING_WEEK
    if not declared_week:
        yield from [(31, WHOLE_WEEK, "forward"), (latest, WHOLE_WEEK, "forward")]
    yield from [(1, working_week, "forward"), (31, working_week, "backward")]
    if (seen := _weekdays_seen(days)).sum() > 1:
        yield from [(earliest, working_week, "forward"), (latest, working_week, "backward")]
    elif np.ptp(np.diff(days)):  # else they are every fourth week
        yield ((earliest - 1) // 7 * 7 + 1, _as_mask(seen), "forward")
        yield (31, _as_mask(seen), "backward")


def _weekdays_seen(days: np.ndarray) -> np.ndarray:
    return np.bincount((days.view(np.int64) + 3) % 7, minlength=7) > 0


def _as_mask(flags: np.ndarray) -> str:
    return "".join("01"[int(flag)] for flag in flags)


def _week_mask(days: np.ndarray) -> str:
    """The days of the week, from Monday, on which there are observations."""
    seen, span = _weekdays_seen(days), (days[-1] - days[0]) // DAY
    if span >= DAYS_TO_SHOW_A_WEEK:
        return _as_mask(seen)
    return WORKING_WEEK if span >= len(days) and not seen[5:].any() else WHOLE_WEEK
