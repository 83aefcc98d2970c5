"""The labels of a series' rows, from pandas or polars, in NumPy's terms."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import numpy as np

from untaught._tables.frames import Table, column_names, in_memory, is_from, library_of
from untaught.series.time.calendar import DAY, Grid, grids_through
from untaught.series.time.ruler import PAIR_BASE, Ruler, rulers_through
from untaught.series.time.text import YEARS, forms_of, read_dates

REGULAR_SHARE = 2 / 3  # of the intervals must be one step long: with fewer, the grid is a guess


@dataclass(slots=True)
class Labels:
    """What labels some rows.

    `kind` is "" for none, or for row numbers; "number" for other numbers; "datetime", "date",
    "timedelta" or the name of a pandas period for times; and "other" for all else.
    """

    library: str  # "numpy", "pandas" or "polars"
    name: str | None = None
    keys: np.ndarray | None = None  # for times, in UTC
    clock: np.ndarray | None = None  # local time
    kind: str = ""
    zone: str | None = None
    offset: Any = None  # the frequency that a pandas index declares, or the step of a range
    readings: tuple[np.ndarray, ...] = ()  # of dates in text, if there are several
    names: tuple[str | None, ...] = ()  # of the parts of a pair of numbers

    def take(self, rows: slice | np.ndarray) -> "Labels":
        keys = clock = None if self.keys is None else self.keys[rows]
        if self.clock is not self.keys:
            clock = None if self.clock is None else self.clock[rows]
        readings = tuple(times[rows] for times in self.readings)
        if keys is not None and keys.dtype.kind == "f":
            keys = _whole_if_possible(keys)
        return replace(self, keys=keys, clock=clock, offset=None, readings=readings)

    def grids(self) -> Iterator[tuple[Grid | Ruler, np.ndarray]]:
        """The grids that increasing times lie on, likeliest first, and their positions on each."""
        if self.clock is None:
            return rulers_through(np.asarray(self.keys), self.names)
        return grids_through(self.clock, np.asarray(self.keys), self.offset)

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
            left = [times for times in self.readings if (times[1:] > times[:-1]).all()][:1]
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
        """For labels that are meant as times. Numbers such as 20240131 and 202401 are dates."""
        if (keys := self.keys) is None:
            raise ValueError(
                f"The labels{f' {self.name!r}' if self.name else ''} must hold dates or numbers, "
                "since their order in time is not clear. Convert them, as in "
                "pandas.to_datetime(labels, format='%Y %B'); or if the rows are in order and none "
                "is missing, pass the values alone, as in y.to_numpy()."
            )
        if self.clock is not None:
            return self.settled()
        if keys.dtype.kind == "i" and len(keys) and not self.names:
            days = 100 * keys + 1 if int(keys[0]) // 100 in YEARS else keys
            if int(days[0]) // 10_000 in YEARS:
                with suppress(ValueError):
                    return _from_dates(days.astype(str).tolist(), ["%Y%m%d"], self)
        return replace(self, kind="number")

    def order(self, name: str) -> np.ndarray | None:
        """The order that sorts the times, unless they increase already."""
        keys = np.asarray(self.keys)
        ticks = keys if self.clock is None else keys.view(np.int64)  # NaT is the least of these
        if self.offset is not None and ticks[0] < ticks[-1]:
            return None
        if (ticks[1:] > ticks[:-1]).all() and keys[0] == keys[0]:
            return None
        if (missing := keys != keys).any():
            raise ValueError(f"The time index of {name} is missing at row {missing.argmax()}.")
        order = np.argsort(ticks, kind="stable")
        if len(repeats := order[1:][np.diff(ticks[order]) == 0]):
            raise self._repeated(name, repeats)
        return order

    def _repeated(self, name: str, rows: np.ndarray) -> ValueError:
        row, advice = rows[0], "Keep one value for each time; forecast_many takes several series."
        when = np.asarray(self.keys)[row]
        when = divmod(int(when), PAIR_BASE) if self.names else when
        if (clock := self.clock) is not None:
            when = np.datetime_as_string(clock[row], "auto")
            hours = 24 * ((clock - clock.astype("M8[D]")) / DAY)
            if self.zone is None and hours.max() > 4 > hours[rows].max():
                advice += (
                    " If the clocks went back then, at the end of summer time, give the times "
                    f"their zone: {name}.tz_localize('Europe/Berlin', ambiguous='infer')."
                )
        return ValueError(
            f"The time index of {name} has a repeated (duplicate) time, {when}, at row {row}. "
            + advice
        )


NO_LABELS, NO_TIMES = Labels("numpy"), Labels("pandas", kind="other")


def fills_grid(positions: np.ndarray, share: float) -> bool:
    """Whether rows are at over this share of a grid's points, and mostly one step apart."""
    is_dense = share * (positions[-1] - positions[0]) < len(positions)
    return bool(is_dense and np.mean(np.diff(positions) == 1) >= REGULAR_SHARE)


def _is_regular(times: np.ndarray) -> bool:
    distinct = np.unique(times[times == times])
    labels = Labels("numpy", None, distinct, distinct if times.dtype.kind == "M" else None)
    return len(distinct) > 1 and any(fills_grid(steps, 0.5) for _, steps in labels.grids())


def _whole_if_possible(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype.kind == "f":
        whole = ((np.abs(numbers) < 2.0**53) & (numbers == np.rint(numbers))).all()
    else:
        whole = numbers.dtype.kind == "i" or numbers.max(initial=0) < 2**63
    return numbers.astype(np.int64 if whole else np.float64, copy=False)


def _date_columns(table: Table) -> list[Any]:
    """The names of a pandas or polars table's columns of dates."""
    if library_of(table) == "polars":
        others = [name for name, dtype in table.schema.items() if not dtype.is_numeric()]
    else:
        kinds = zip(table.columns, table.dtypes, strict=True)
        others = [name for name, dtype in kinds if dtype.kind not in "biuf"]
    return [name for name in others if read_labels(table[name].head(1)).clock is not None]


def looks_like_times(column: Any) -> bool:
    """Whether a column holds dates, or numbers that fill most of an even grid."""
    if (labels := read_labels(column)).keys is None or labels.clock is not None:
        return labels.keys is not None
    return _is_regular(np.asarray(labels.take(labels.keys == labels.keys).as_times().keys))


def split_labels(data: Table) -> tuple[Table, Labels]:
    """The values and the labels of their rows. A lone column of dates is the index."""
    if type(data) in (np.ndarray, list, float, np.float64):
        return data, NO_LABELS
    if is_from(data, "pandas", "Series"):
        return data, read_index(data.index)
    data = data.to_pandas() if library_of(data) == "pyarrow" else in_memory(data)
    if is_from(data, "pandas", "Series", "DataFrame"):
        if data.ndim == 2 and data.shape[1] > 1 and len(dates := _date_columns(data)) == 1:
            data = data.set_index(dates[0])
        return data, read_index(data.index)
    if library_of(data) == "polars" and len(dates := _date_columns(data)) == 1:
        others = [name for name in data.columns if name != dates[0]]
        return data[others[0] if len(others) == 1 else others], read_labels(data[dates[0]])
    return data, Labels("polars") if is_from(data, "polars", "Series", "DataFrame") else NO_LABELS


def split_series(y: Table) -> tuple[Table, Labels]:
    """As `split_labels`. Of two columns, the first that counts along a grid holds the times."""
    y, labels = split_labels(y)
    if labels is NO_LABELS or labels.kind or len(y.shape) == 1 or y.shape[1] != 2:
        return y, labels
    names = column_names(y) or []
    for time, values in (names, names[::-1]):
        column = read_labels(y[time])
        is_distinct = len(y[time].unique()) == len(y)
        if column.keys is None or (is_distinct and (len(y) < 3 or looks_like_times(y[time]))):
            return y[values], column
    return y, labels


def read_index(index: Any) -> Labels:
    """Read the index of a pandas object. Levels that never change, such as a name, say nothing."""
    if index.nlevels == 1:
        labels = read_labels(index)
        if labels.kind == "number" and labels.name is None and index.dtype.kind != "f":
            labels.kind = ""
        return labels
    levels = [read_labels(index.get_level_values(level)) for level in range(index.nlevels)]
    if dated := [one for one in levels if one.clock is not None]:
        return dated[-1]
    keys = [one.keys for one in levels if one.keys is not None]
    varied = [one for j, one in enumerate(levels) if len(index.unique(j)) > 1]
    if len(keys) == 1 or any(one.keys is None for one in varied):
        return varied[0] if len(varied) == 1 else NO_TIMES
    if len(keys) == 3:
        dates = Labels("pandas", None, keys[0] * 10_000 + keys[1] * 100 + keys[2]).as_times()
        return NO_TIMES if dates.clock is None else dates
    if len(keys) != 2 or any((part % 1 > 0).any() for part in keys) or (keys[1] < 0).any():
        return NO_TIMES
    names = tuple(one.name for one in levels if one.keys is not None)
    return Labels("pandas", None, keys[0] * PAIR_BASE + keys[1], kind="number", names=names)


def read_labels(source: Any) -> Labels:
    """Read a pandas index, or a column of pandas, polars or Arrow."""
    if is_from(source, "pyarrow", "Array", "ChunkedArray"):
        source = source.to_pandas()
    name = source.name if isinstance(source.name, str) else None
    if is_from(source, "polars", "Series"):
        return _from_polars(source, name)
    if source.dtype.kind in "iuf":
        numbers = _whole_if_possible(source.to_numpy())
        return Labels("pandas", name, numbers, None, "number", None, getattr(source, "step", None))
    return _from_pandas(source, name)


def _from_text(source: Any, library: str, name: str | None) -> Labels:
    labels = Labels(library, name, kind="other")
    if not len(source) or not isinstance(first := source[0], str):
        return labels
    if forms := forms_of(first):
        return _from_dates(source.to_list(), forms, labels)
    with suppress(TypeError, ValueError):
        numbers = _whole_if_possible(np.array(source.to_list(), np.float64))
        return Labels(library, name, numbers, kind="number")
    return labels


def _from_dates(texts: list[Any], forms: list[str], like: Labels) -> Labels:
    found = read_dates(texts, forms)
    if forms == ["instant"]:
        return _from_instants(found[0], like.library, like.name)
    times, *others = (np.asarray(one, "M8[us]") for one in found)
    readings = (times, *others) * bool(others)
    return Labels(like.library, like.name, times, times, "datetime", readings=readings)


def _from_instants(times: list[datetime | None], library: str, name: str | None) -> Labels:
    """Times that each carry an offset from UTC. Forecasts keep the last, or for polars, UTC."""
    clock = np.array([time and time.replace(tzinfo=None) for time in times], "M8[us]")
    offsets = [time and time.utcoffset() for time in times]
    instants = clock - np.array(offsets, "m8[us]")
    if library == "polars":
        return Labels(library, name, instants, instants, "datetime", "UTC")
    last = next(offset for offset in reversed(offsets) if isinstance(offset, timedelta))
    return Labels(library, name, instants, clock, "datetime", str(timezone(last) if last else UTC))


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
        return Labels("polars", name, _whole_if_possible(column.to_numpy()), kind="number")
    if column.dtype == pl.Duration:
        since_1970 = column.to_numpy() + np.datetime64(0, "s")
        return Labels("polars", name, since_1970, since_1970, "timedelta")
    if column.dtype != pl.Datetime:
        return _from_text(column, "polars", name)
    instants, zone = column.to_numpy(), column.dtype.time_zone
    clock = column.dt.replace_time_zone(None).to_numpy() if zone else instants
    return Labels("polars", name, instants, clock, "datetime", zone)
