"""The labels of a series' rows, from pandas or polars, in NumPy's terms."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timezone
from itertools import product, starmap
from typing import Any

import numpy as np

from untaught._tables.frames import column_names, in_memory, is_from, library_of
from untaught.series.time.calendar import find_grid
from untaught.series.time.text import forms_of, read_dates

TIME_NAMES = ("ds", "date", "time", "timestamp", "year")  # numbers under these names are times
DATE_NAMES = (*TIME_NAMES, "quarter", "month", "week")  # and text under these is meant as dates


@dataclass(slots=True)
class Labels:
    """Times, or other `keys` that order the rows, or neither."""

    library: str  # "numpy", "pandas" or "polars"
    name: str | None = None
    keys: np.ndarray | None = None  # for times, in UTC
    clock: np.ndarray | None = None  # local time
    kind: str = ""  # of times: "datetime", "date", "timedelta", "count" or a pandas period
    zone: str | None = None
    offset: Any = None  # the frequency that a pandas index declares, or the step of a range
    readings: tuple[np.ndarray, ...] = ()  # of dates in text, if there are several

    @property
    def numbered(self) -> bool:
        """Whether they are whole numbers that are not known to be times."""
        return not self.kind and self.keys is not None and _are_whole(self.keys)

    @property
    def are_unread_dates(self) -> bool:
        return self.keys is None and self.name is not None and self.name.lower() in DATE_NAMES

    @property
    def are_positions(self) -> bool:
        """Whether they are 0, 1, 2, ..., as in any new table."""
        return self.keys is not None and np.array_equal(self.keys, np.arange(len(self.keys)))

    @property
    def are_gapless(self) -> bool:
        """Whether they are times that show at a glance that they rise by single steps."""
        if self.readings:
            grids = (find_grid(t, t, None) if _rise(t) else None for t in self.readings)
            return all(found and found[1] is None for found in grids)
        declared = self.kind == "datetime" and self.offset is not None and self.offset.n > 0
        return declared and not getattr(self.offset, "holidays", ())

    def take(self, rows: slice | np.ndarray) -> "Labels":
        keys = clock = None if self.keys is None else self.keys[rows]
        if self.clock is not self.keys:
            clock = None if self.clock is None else self.clock[rows]
        return Labels(self.library, self.name, keys, clock, self.kind, self.zone)

    def has_times_of(self, other: "Labels") -> bool:
        """In any reading of either."""
        pairs: Any = product(self.readings or [self.keys], other.readings or [other.keys])
        return any(starmap(np.array_equal, pairs))

    def settled(self, *tests: Callable[[np.ndarray], Any]) -> "Labels":
        """With one reading of dates such as 01/02/2024: the only one that passes a test.

        The last test is for a calendar grid. Without a grid only the order of the dates matters.
        """
        if not self.readings:
            return self
        for test in (*tests, _is_regular):
            if left := list(filter(test, self.readings)):
                break
        else:
            left = list(filter(_rise, self.readings))[:1]
        if len(left) != 1:
            first, second = (left or self.readings)[:2]
            row = int((first != second).argmax())
            raise ValueError(
                f"The dates in text are ambiguous: row {row} may be {first[row].item():%d %B %Y} "
                f"or {second[row].item():%d %B %Y}. Convert them with their format, as in "
                "pandas.to_datetime(dates, format='%d/%m/%Y')."
            )
        return replace(self, keys=left[0], clock=left[0], readings=())

    def as_times(self) -> "Labels":
        """For labels that are known to be times: integers are then dates, or else a count."""
        if self.keys is None:
            raise ValueError(
                f"Column {self.name!r} must hold dates or numbers. Convert it, for example with "
                "pandas.to_datetime, since its order is not clear."
            )
        if self.clock is not None or not _are_whole(self.keys):
            return self.settled()
        return self.as_dates() or self.as_count()

    def as_dates(self) -> "Labels | None":
        """If they are whole numbers such as 20240131, or 202401 for a month."""
        days = np.asarray(self.keys, np.int64)
        if len(days) and days[0] < 10**6 and str(self.name).lower() in ("date", "ds", "month"):
            days = 100 * days + 1
        if len(days) and forms_of(str(days[0])):
            with suppress(ValueError):
                (found,) = read_dates(list(map(str, days.tolist())), ["%Y%m%d"])
                times = np.array(found, "M8[us]")
                return Labels(self.library, self.name, times, times, "datetime")
        return None

    def as_count(self) -> "Labels":
        ticks = np.asarray(self.keys, np.int64).view("M8[ns]")
        return Labels(self.library, self.name, ticks, ticks, "count", None, self.offset)

    def times(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The local times and the instants, once they are known to increase."""
        if self.clock is None or self.keys is None:
            return None
        ticks = self.keys.view(np.int64)  # NaT is the least of these
        if self.offset is not None and ticks[0] < ticks[-1]:
            return self.clock, self.keys
        if not np.count_nonzero(falls := ticks[1:] <= ticks[:-1]) and self.keys[0] == self.keys[0]:
            return self.clock, self.keys
        if (missing := np.isnat(self.keys)).any():
            raise ValueError(f"The time index of {name} is missing at row {missing.argmax()}.")
        row = int(falls.argmax()) + 1
        when = (
            ticks[row] if self.kind == "count" else np.datetime_as_string(self.clock[row], "auto")
        )
        if ticks[row] in ticks[:row]:
            raise ValueError(
                f"The time index of {name} has a repeated (duplicate) time, {when}, at row {row}. "
                "Keep one value for each time."
            )
        raise ValueError(
            f"The time index of {name} is not sorted: row {row}, {when}, is earlier than the row "
            "before it. Sort it in increasing order first."
        )


NO_LABELS = Labels("numpy")


def _rise(times: np.ndarray) -> bool:
    return bool((times[1:] > times[:-1]).all())


def _is_regular(times: np.ndarray) -> bool:
    distinct = np.unique(times)
    return find_grid(distinct, distinct, None) is not None


def _are_whole(numbers: np.ndarray) -> bool:
    if numbers.dtype.kind != "f":
        return numbers.dtype.kind == "i" or bool(numbers.max(initial=0) < 2**63)
    return bool(((np.abs(numbers) < 2.0**53) & (numbers == np.rint(numbers))).all())


def names_time(name: Any) -> bool:
    return isinstance(name, str) and name.lower() in TIME_NAMES


def time_columns(table: Any) -> list[Any]:
    """The names of a pandas or polars table's columns of dates."""
    if is_from(table, "polars", "DataFrame"):
        others = [name for name, dtype in table.schema.items() if not dtype.is_numeric()]
    else:
        kinds = zip(table.columns, table.dtypes, strict=True)
        others = [name for name, dtype in kinds if dtype.kind not in "biuf"]
    return [name for name in others if read_labels(table[name].head(1)).kind]


def split_labels(data: Any) -> tuple[Any, Labels]:
    """The numbers and the labels of their rows. A lone column of dates is the index."""
    if type(data) is np.ndarray:
        return data, NO_LABELS
    data = data.to_pandas() if library_of(data) == "pyarrow" else in_memory(data)
    if is_from(data, "pandas", "Series", "DataFrame"):
        if data.ndim == 2 and data.shape[1] > 1 and len(dates := time_columns(data)) == 1:
            data = data.set_index(dates[0])
        return data, read_index(data.index)
    if is_from(data, "polars", "DataFrame") and len(dates := time_columns(data)) == 1:
        return data.drop(dates), read_labels(data[dates[0]])
    return data, Labels("polars") if is_from(data, "polars", "Series", "DataFrame") else NO_LABELS


def split_series(y: Any) -> tuple[Any, Labels]:
    """As `split_labels`. Of two columns, one with a name such as "year" holds the times."""
    y, labels = split_labels(y)
    names = [] if labels is NO_LABELS or len(y.shape) == 1 else column_names(y) or []
    if len(names) != 2:
        return y, labels
    known = TIME_NAMES if labels.kind or any(map(names_time, names)) else DATE_NAMES
    first, second = (str(name).lower() in known for name in names)
    if first == second:
        return y, labels
    time, values = names if first else names[::-1]
    return y[values], read_labels(y[time]).as_times()


def read_index(index: Any) -> Labels:
    """Read the index of a pandas object, or the level of it that holds the times."""
    if index.nlevels > 1:
        for level in reversed(range(index.nlevels)):
            values = index.get_level_values(level)
            # Outer times that repeat are divided by an inner level, as days are by hours.
            usable = level == index.nlevels - 1 or values.is_unique
            if usable and (labels := read_index(values)).kind:
                return labels
        return Labels("pandas")
    labels = read_labels(index)
    if labels.name is None or not labels.numbered:
        return labels
    if labels.name.lower() == "month":  # 1 to 12 may repeat, so they are no count
        return labels.as_dates() or labels
    return labels.as_times() if names_time(labels.name) else labels


def read_labels(source: Any) -> Labels:
    """Read a pandas index or column, or a polars column."""
    name = source.name if isinstance(source.name, str) else None
    if is_from(source, "polars", "Series"):
        return _from_polars(source, name)
    if source.dtype.kind in "iuf":
        return Labels("pandas", name, source.to_numpy(), offset=getattr(source, "step", None))
    return _from_pandas(source, name)


def _from_text(source: Any, library: str, name: str | None) -> Labels:
    if not len(source) or not isinstance(first := source[0], str):
        return Labels(library, name)
    if str(name).lower() in DATE_NAMES and first.isdecimal():
        with suppress(TypeError, ValueError, OverflowError):
            return Labels(library, name, np.array(source.to_list(), np.int64))
    if not (forms := forms_of(first)):
        return Labels(library, name)
    found = read_dates(source.to_list(), forms)
    if forms == ["instant"]:
        return _from_instants(found[0], library, name)
    times, *others = (np.asarray(one, "M8[us]") for one in found)
    return Labels(library, name, times, times, "datetime", readings=(times, *others) * bool(others))


def _from_instants(times: list[datetime], library: str, name: str | None) -> Labels:
    """Times that each carry an offset from UTC. Forecasts keep the last, or for polars, UTC."""
    clock = np.array([time.replace(tzinfo=None) for time in times], "M8[us]")
    instants = clock - np.array([time.utcoffset() for time in times], "m8[us]")
    if library == "polars":
        return Labels(library, name, instants, instants, "datetime", "UTC")
    zone = timezone(offset) if (offset := times[-1].utcoffset()) else UTC
    return Labels(library, name, instants, clock, "datetime", str(zone))


def _from_pandas(source: Any, name: str | None) -> Labels:
    import pandas as pd

    index = source if isinstance(source, pd.Index) else pd.Index(source)
    if isinstance(index, pd.CategoricalIndex) and not index.hasnans:
        return read_labels(index.categories.take(index.codes).rename(name))
    if isinstance(index, pd.PeriodIndex):
        starts = index.to_timestamp().to_numpy()
        return Labels("pandas", name, starts, starts, index.freqstr)
    if index.dtype.kind == "m":
        since_1970 = pd.TimedeltaIndex(index).to_numpy() + np.datetime64(0, "s")
        return Labels("pandas", name, since_1970, since_1970, "timedelta")
    if not isinstance(index, pd.DatetimeIndex):
        if index.dtype.kind != "M" and index.inferred_type not in ("date", "datetime"):
            return _from_text(index, "pandas", name)
        if index.dtype.kind == "O" and len({getattr(time, "tzinfo", None) for time in index}) > 1:
            return _from_text(index.astype(str), "pandas", name)
        index = pd.DatetimeIndex(index)
    if index.tz is None:
        times = index.values
        return Labels("pandas", name, times, times, "datetime", None, index.freq)
    fixed = index.tz.utcoffset(None)
    zone = str(index.tz if fixed is None else timezone(fixed))
    zone = zone.removeprefix("tzfile('").removesuffix("')").split("zoneinfo/")[-1]  # dateutil's
    instants, clock = index.tz_convert(None).to_numpy(), index.tz_localize(None).to_numpy()
    return Labels("pandas", name, instants, clock, "datetime", zone, index.freq)


def _from_polars(column: Any, name: str | None) -> Labels:
    import polars as pl

    if column.dtype == pl.Date:
        days = column.to_numpy().astype("M8[ms]")
        return Labels("polars", name, days, days, "date")
    if column.dtype.is_numeric():
        return Labels("polars", name, column.to_numpy())
    if column.dtype == pl.Duration:
        since_1970 = column.to_numpy() + np.datetime64(0, "s")
        return Labels("polars", name, since_1970, since_1970, "timedelta")
    if column.dtype != pl.Datetime:
        return _from_text(column, "polars", name)
    instants, zone = column.to_numpy(), column.dtype.time_zone
    clock = column.dt.replace_time_zone(None).to_numpy() if zone else instants
    return Labels("polars", name, instants, clock, "datetime", zone)
