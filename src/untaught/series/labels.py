"""The labels of a series' rows, from pandas or polars, in NumPy's terms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from untaught.backend._arrays import is_from


@dataclass(slots=True)
class Labels:
    """Times, or other `keys` that order the rows, or neither."""

    library: str  # "numpy", "pandas" or "polars"
    name: str | None = None
    keys: np.ndarray | None = None  # for times, in UTC
    clock: np.ndarray | None = None  # local time
    kind: str = ""  # of times: "datetime", "date", "timedelta", or the name of a pandas period
    zone: str | None = None
    offset: str | None = None  # the frequency that a pandas index declares

    def take(self, rows: slice | np.ndarray) -> "Labels":
        keys = None if self.keys is None else self.keys[rows]
        clock = None if self.clock is None else self.clock[rows]
        return Labels(self.library, self.name, keys, clock, self.kind, self.zone)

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
        when = np.datetime_as_string(self.clock[row], "auto")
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
            return Labels("pandas", name)
        index = pd.DatetimeIndex(index)
    if index.tz is None:
        times = index.to_numpy()
        return Labels("pandas", name, times, times, "datetime", None, index.freqstr)
    zone = str(index.tz).removeprefix("tzfile('").removesuffix("')").split("zoneinfo/")[-1]
    zone = "UTC" if zone == "tzutc()" else zone
    instants, clock = index.tz_convert(None).to_numpy(), index.tz_localize(None).to_numpy()
    return Labels("pandas", name, instants, clock, "datetime", zone, index.freqstr)


def _from_polars(column: Any, name: str | None) -> Labels:
    import polars as pl

    if column.dtype == pl.Date:
        days = column.to_numpy().astype("M8[ms]")
        return Labels("polars", name, days, days, "date")
    if column.dtype != pl.Datetime:
        return Labels("polars", name, column.to_numpy() if column.dtype.is_numeric() else None)
    clock = column.dt.replace_time_zone(None).to_numpy()
    return Labels("polars", name, column.to_numpy(), clock, "datetime", column.dtype.time_zone)
