"""Calendar grids: rules that number points in time, so that gaps show and an index continues."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

DAY, MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
WORKING_WEEK, WHOLE_WEEK = "1111100", "1111111"
HALF_MONTHS = ("SMS", "SME")
LONGEST_CLOSURE = 10  # working days in a row that can be holidays
YEAR = 365.25  # days
ROUNDING = 100  # a time within one such part of a step from a grid is on it
ROUND_UNITS = [DAY, *(np.timedelta64(1, unit) for unit in ("h", "m", "s", "ms", "us"))]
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

    def locate(self, clock: np.ndarray, instants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps from the origin to each time, and whether it is on the grid.

        Ticks count `instants`, which ignore summer time; all other units follow the local `clock`.
        """
        times = instants if self.unit == "tick" else clock
        positions = (self._count(times) - self._count(self._start())) // self.step
        if (near := self.times(positions) == times).all() or self.unit == "offset":
            return positions, near
        slack = np.diff(self.times(np.arange(3))).min() // ROUNDING
        later = (self._count(times + slack) - self._count(self._start())) // self.step
        positions = np.where(near, positions, later)
        return positions, np.abs(self.times(positions) - times) <= slack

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
    def cycles(self) -> tuple[float, float, float]:
        """The points in a day, a week and a year. Months have only a year."""
        if self.unit == "month":
            return 0, 0, 12 / self.step
        if self.unit == "day":
            week = self.weekdays.count("1") / self.step
            return 0, week, week * YEAR / 7
        day = DAY / np.timedelta64(self.step, self.tick) * (self.unit != "offset")  # type: ignore[call-overload]
        return day, 7 * day, YEAR * day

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


def are_even(ticks: np.ndarray, declared: bool) -> bool:
    """Whether two or more rise by equal steps. The ends tell, where a frequency is `declared`."""
    first = int(ticks[0])
    step = int(ticks[1]) - first
    if step <= 0 or int(ticks[-1]) - first != step * (len(ticks) - 1):
        return False
    return declared or not np.count_nonzero(ticks[1:] - ticks[:-1] != step)


def grids_through(
    clock: np.ndarray, instants: np.ndarray, offset: Any, may_round: bool = True
) -> Iterator[tuple[Grid, np.ndarray]]:
    """The grids that increasing times lie on, the likeliest first, and their positions on each."""
    for grid in _candidates(clock, instants, offset):
        times = instants if grid.unit == "tick" else clock
        positions = grid._count(times) - grid._count(grid._start())
        if (intervals := np.diff(positions)).min() > 0 and (grid.times(positions) == times).all():
            step = int(np.gcd.reduce(intervals))
            yield replace(grid, step=step), positions // step
    if may_round and (errors := _jitter(clock)).any():
        yield from grids_through(clock - errors, instants - errors, offset, False)


def _jitter(clock: np.ndarray) -> np.ndarray:
    """How late each time is for a round number of days, hours and so on, if all are close."""
    ticks, tick = clock.view(np.int64), np.diff(clock).dtype
    usual = max(int(np.median(np.diff(ticks))), 1)
    slack = usual // ROUNDING
    units = [max(int(unit.astype(tick).view(np.int64)), 1) for unit in ROUND_UNITS]

    def rounded(number: int) -> int:
        choices = ((number + unit // 2) // unit * unit for unit in units)
        return next((choice for choice in choices if abs(choice - number) <= slack), number)

    step = min(rounded(usual), units[0])
    late = (ticks - ticks[0] + step // 2) % step - step // 2
    errors = late + ticks[0] - rounded(int(ticks[0]) + int(np.median(late)))
    return (errors * (np.abs(errors).max() <= slack)).astype(tick)


def _candidates(clock: np.ndarray, instants: np.ndarray, offset: Any) -> Iterator[Grid]:
    tick, origin = np.datetime_data(clock.dtype)[0], int(clock.view(np.int64)[0])
    days = clock.astype("M8[D]")
    shortest = np.diff(days).min() // DAY
    week, holidays = _declared_calendar(offset, days[0])
    declared = [Grid("offset", origin, tick, offset=name)] if (name := _offset_name(offset)) else []
    if shortest >= 25:
        for day, weekdays, roll in _monthly_rules(days, week):
            yield Grid("month", origin, tick, 1, day, weekdays, roll, holidays)
    if shortest >= 1:
        weekdays = week or (_week_mask(days) if shortest == 1 else WHOLE_WEEK)
        yield Grid("day", origin, tick, weekdays=weekdays, holidays=holidays)
    yield from declared if week else ()
    yield Grid("tick", int(instants.view(np.int64)[0]), tick)
    yield Grid("clock", origin, tick)
    yield from declared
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
