"""Holidays as regressors: for each point, the holidays of each name that it covers."""

from collections.abc import Iterable, Mapping
from datetime import date

import numpy as np

from untaught._checks.errors import ParameterError
from untaught.series.time.calendar import DAY, MONTH, Grid
from untaught.series.time.timeline import Timeline

Holidays = Iterable[object] | Mapping[object, object] | None
YEARS_AHEAD = 10
SUNDAY = 3  # in days since 1970, modulo 7


def holiday_columns(
    holidays: Holidays, timeline: Timeline, positions: np.ndarray
) -> dict[str, np.ndarray]:
    """By name. A plain collection of dates has the one name "holiday"."""
    first, stop = _days_covered(timeline, positions)
    named: dict[str, list[object]] = {}
    if isinstance(holidays, Mapping):
        # The `holidays` package fills in a year when it is asked about it. A file keeps those.
        for year in range(first[0].item().year, stop[-1].item().year + YEARS_AHEAD):
            holidays.get(date(year, 1, 1))
        for key, value in holidays.items():
            if isinstance(value, str):
                named.setdefault(value, []).append(key)
            else:
                named[str(key)] = _listed(value)
    else:
        named["holiday"] = _listed(holidays)
    days = {name: np.unique(np.array(list(map(_as_day, named[name])), "M8[D]")) for name in named}
    return {
        name: (days[name].searchsorted(stop) - days[name].searchsorted(first)).astype(float)
        for name in sorted(days)
    }


def _listed(dates: object) -> list[object]:
    """An iterator is no collection: it would be used up by the first reading."""
    is_many = hasattr(dates, "__len__") and not isinstance(dates, str)
    return list(dates) if is_many else [dates]  # type: ignore[call-overload]


def _as_day(day: object) -> np.datetime64:
    if isinstance(day, date):
        return np.datetime64(date(day.year, day.month, day.day))
    try:
        if isinstance(day, np.datetime64) or (isinstance(day, str) and day.count("-") >= 2):
            return np.datetime64(day).astype("M8[D]")
    except ValueError:
        pass
    raise ParameterError(
        f"holidays must be a list of dates, such as '2025-12-25', or a dict between dates and "
        f"names, but it has {day!r:.60}."
    )


def _days_covered(timeline: Timeline, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's first day and the day after its last. As in pandas, a date at the end of a month
    or on a Sunday closes its months or weeks, and any other opens them."""
    grid = timeline.grid
    if not isinstance(grid, Grid) or timeline.kind == "timedelta":
        raise ValueError("holidays needs a series with dates, but y has none on a calendar grid.")
    days = timeline.clock(positions).astype("M8[D]")
    if grid.unit == "month":
        first = days.astype("M8[M]") - (grid.step - 1) * (grid.day >= 28) * MONTH
        return first.astype("M8[D]"), (first + grid.step * MONTH).astype("M8[D]")
    n_days = grid.step if grid.unit == "day" else 1
    ends_week = n_days % 7 == 0 and days.view(np.int64)[0] % 7 == SUNDAY
    first = days - (n_days - 1) * ends_week * DAY
    return first, first + n_days * DAY
