"""The labels of a series' rows, from pandas or polars, in NumPy's terms."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timezone
from itertools import product
from typing import Any

import numpy as np

from untaught.backend._arrays import is_from

ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T][\d:.]+)?)?")
ISO_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.]+(Z|[+-]\d\d(:?\d\d)?)")
OTHER_DATE = re.compile(r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{1,4}([ T].*)?")
DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%b/%Y")
TIME_NAMES = ("ds", "date", "time", "timestamp", "year")  # numbers under these names are times


@dataclass(slots=True)
class Labels:
    """Times, or other `keys` that order the rows, or neither."""

    library: str  # "numpy", "pandas" or "polars"
    name: str | None = None
    keys: np.ndarray | None = None  # for times, in UTC
    clock: np.ndarray | None = None  # local time
    kind: str = ""  # of times: "datetime", "date", "timedelta", "count" or a pandas period
    zone: str | None = None
    offset: str | None = None  # the frequency that a pandas index declares
    unread: bool = False  # whether they are dates in text of a form that may be ambiguous

    def take(self, rows: slice | np.ndarray) -> "Labels":
        keys = None if self.keys is None else self.keys[rows]
        clock = None if self.clock is None else self.clock[rows]
        return Labels(self.library, self.name, keys, clock, self.kind, self.zone)

    def as_times(self) -> "Labels":
        """For labels that are known to be times: integers then count ticks of a clock."""
        if self.keys is None:
            raise ValueError(
                f"Column {self.name!r} must hold dates or numbers. Convert it, for example with "
                "pandas.to_datetime, since its order is not clear."
            )
        if self.clock is not None or not _are_whole(self.keys):
            return self
        ticks = self.keys.astype(np.int64).view("M8[ns]")
        return Labels(self.library, self.name, ticks, ticks, "count")

    def times(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The local times and the instants, once they are known to increase."""
        if self.clock is None or self.keys is None:
            return None
        ticks = self.keys.view(np.int64)  # NaT is the least of these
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


def _are_whole(numbers: np.ndarray) -> bool:
    if numbers.dtype.kind != "f":
        return numbers.dtype.kind in "iu"
    return bool(((np.abs(numbers) < 2.0**53) & (numbers == np.rint(numbers))).all())


def names_time(name: Any) -> bool:
    return isinstance(name, str) and name.lower() in TIME_NAMES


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
    return labels.as_times() if labels.keys is not None and names_time(labels.name) else labels


def read_labels(source: Any) -> Labels:
    """Read a pandas index or column, or a polars column."""
    name = source.name if isinstance(source.name, str) else None
    if is_from(source, "polars", "Series"):
        return _from_polars(source, name)
    if source.dtype.kind in "iuf":
        return Labels("pandas", name, source.to_numpy())
    return _from_pandas(source, name)


def _from_text(source: Any, library: str, name: str | None) -> Labels:
    """Dates are read as times where they have only one reading."""
    if not len(source) or not isinstance(first := source[0], str):
        return Labels(library, name)
    if names_time(name) and first.isdecimal():
        with suppress(TypeError, ValueError, OverflowError):
            return Labels(library, name, np.array(source.to_list(), np.int64))
    if not _is_iso(first):
        if not OTHER_DATE.fullmatch(first):
            return Labels(library, name)
        if (times := _only_reading(source.to_list())) is None:
            return Labels(library, name, unread=True)
        return Labels(library, name, times, times, "datetime")
    texts = source.to_list()
    try:
        if ISO_INSTANT.fullmatch(first):
            return _from_instants(list(map(datetime.fromisoformat, texts)), library, name)
        times = np.array(texts, "M8[us]")
    except (TypeError, ValueError):
        row = next((row for row, text in enumerate(texts) if not _is_iso(text)), 0)
        raise ValueError(f"The times have {texts[row]!r} at row {row}, not a date.") from None
    return Labels(library, name, times, times, "datetime")


def _only_reading(texts: list[Any]) -> np.ndarray | None:
    """Dates such as 31/01/2020, if just one order of day and month fits them all."""
    readings = set()
    for date, clock in product(DATE_FORMATS, ("", " %H:%M", " %H:%M:%S")):
        with suppress(TypeError, ValueError):
            unified = (re.sub("[-.]", "/", text) for text in texts)
            readings.add(tuple(datetime.strptime(text, date + clock) for text in unified))
    return np.array(readings.pop(), "M8[us]") if len(readings) == 1 else None


def _is_iso(text: Any) -> bool:
    with suppress(TypeError, ValueError):
        if ISO_INSTANT.fullmatch(text):
            return bool(datetime.fromisoformat(text))
        return bool(ISO_DATE.fullmatch(text)) and not np.isnat(np.datetime64(text))
    return False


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
        times = index.to_numpy()
        return Labels("pandas", name, times, times, "datetime", None, index.freqstr)
    fixed = index.tz.utcoffset(None)
    zone = str(index.tz if fixed is None else timezone(fixed))
    zone = zone.removeprefix("tzfile('").removesuffix("')").split("zoneinfo/")[-1]  # dateutil's
    instants, clock = index.tz_convert(None).to_numpy(), index.tz_localize(None).to_numpy()
    return Labels("pandas", name, instants, clock, "datetime", zone, index.freqstr)


def _from_polars(column: Any, name: str | None) -> Labels:
    import polars as pl

    if column.dtype == pl.Date:
        days = column.to_numpy().astype("M8[ms]")
        return Labels("polars", name, days, days, "date")
    if column.dtype.is_numeric():
        return Labels("polars", name, column.to_numpy())
    if column.dtype != pl.Datetime:
        return _from_text(column, "polars", name)
    clock = column.dt.replace_time_zone(None).to_numpy()
    return Labels("polars", name, column.to_numpy(), clock, "datetime", column.dtype.time_zone)
