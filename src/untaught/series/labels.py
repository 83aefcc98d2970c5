"""The labels of a series' rows, from pandas or polars, in NumPy's terms."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timezone
from typing import Any

import numpy as np

from untaught.backend._arrays import is_from

ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T][\d:.]+)?)?")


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
        if self.keys.dtype.kind not in "iu":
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


def read_labels(source: Any, library: str) -> Labels:
    """Read a pandas index or column, a polars column, or None."""
    if source is None:
        return Labels(library)
    name = source.name if isinstance(source.name, str) else None
    if is_from(source, "polars", "Series"):
        return _from_polars(source, name)
    if source.dtype.kind in "iuf":
        return Labels("pandas", name, source.to_numpy())
    return _from_pandas(source, name)


def _from_text(source: Any, library: str, name: str | None) -> Labels:
    """Only ISO dates are read as times: they alone are not ambiguous."""
    if len(source) and isinstance(source[0], str) and ISO_DATE.fullmatch(source[0]):
        with suppress(ValueError):
            times = np.array(source.to_list(), "M8[us]")
            return Labels(library, name, times, times, "datetime")
    return Labels(library, name)


def _from_pandas(source: Any, name: str | None) -> Labels:
    import pandas as pd

    index = source if isinstance(source, pd.Index) else pd.Index(source)
    if isinstance(index, pd.PeriodIndex):
        starts = index.to_timestamp().to_numpy()
        return Labels("pandas", name, starts, starts, index.freqstr)
    if index.dtype.kind == "m":
        since_1970 = pd.TimedeltaIndex(index).to_numpy() + np.datetime64(0, "s")
        return Labels("pandas", name, since_1970, since_1970, "timedelta")
    if not isinstance(index, pd.DatetimeIndex):
        if index.dtype.kind != "M" and index.inferred_type not in ("date", "datetime"):
            return _from_text(index, "pandas", name)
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
