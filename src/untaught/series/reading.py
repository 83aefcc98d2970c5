"""A series as users bring it, turned into an evenly spaced float64 array."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.series import statistics
from untaught._tables.arrays import FLOAT64, as_floats
from untaught._tables.frames import Table, column_names, is_frame, is_from
from untaught.series.gaps import spread
from untaught.series.regressors import Columns, read_past
from untaught.series.seasons import check_periods
from untaught.series.time.finding import read_timeline
from untaught.series.time.labels import Labels, split_series
from untaught.series.time.text import YEARS
from untaught.series.time.timeline import Timeline, plain_timeline


@dataclass(slots=True)
class Observations:
    """The last points of a timeline, or all of them. Gaps, in the values and in X, are NaN."""

    values: np.ndarray  # they may be the caller's own
    X: np.ndarray | None
    timeline: Timeline
    columns: Columns | None = None  # of X
    dtype: str = "float64"  # of the values as they were given

    def part(self, start: int, stop: int) -> "Observations":
        timeline = self.timeline.extended(int(stop) - len(self.values))
        X = None if self.X is None else self.X[start:stop]
        return Observations(self.values[start:stop], X, timeline, self.columns, self.dtype)


def read_series(y: Table, X: Table = None, period: object = 1) -> Observations:
    y, labels = split_series(y)
    if labels.keys is not None and not labels.kind and len(labels.keys):
        _check_row_numbers(labels.keys, period)
    return read_labelled(y, labels, X)


def read_to_inspect(y: Table) -> Observations:
    """Read a series that is to be shown or tested, which needs no times."""
    y, labels = split_series(y)
    return read_labelled(y, Labels(labels.library) if labels.keys is None else labels)


def read_labelled(y: Table, labels: Labels, X: Table = None) -> Observations:
    values, dtype, n_known = _as_values(y)
    if n_known == 0:
        raise ValueError("y has no observations: every value is NaN (missing).")
    n_rows, rows = len(values), None
    if labels.kind:
        labels, rows = _in_order(labels, values, Labels.as_times)
        values = values if rows is None else values[rows]
    if labels.keys is None:
        timeline, positions = plain_timeline(n_rows, labels.library), None
    else:
        known = None if n_known == len(values) else ~np.isnan(values)
        timeline, positions = read_timeline(labels, len(values), known)
    series = Observations(spread(values, positions), None, timeline, None, dtype)
    if X is not None:
        series.X, series.columns = read_past(X, y, series.values, timeline, rows, positions)
    return series


def read_next(
    y: Table, X: Table, after: Timeline, columns: Columns | None, seen: np.ndarray | None
) -> Observations:
    """Read later points. They may overlap those `seen`, and then the result covers the overlap."""
    y, labels = split_series(y)
    values = _as_values(y)[0]
    rows, positions, keys, start = None, None, labels.keys, after.length
    # Row numbers continue those of the series, unless they are a new, shorter table's.
    if after.kind == "count" and keys is not None and not labels.kind:
        from_zero = (keys == np.arange(len(values))).all()
        labels.kind = "" if from_zero and len(values) < after.length else "number"
        if from_zero and labels.kind and seen is not None and (values[: len(seen)] != seen).all():
            raise ValueError(
                "The rows of y are numbered from 0, as if they overlap the fitted series, but none "
                "has its value. If they come next, pass y.to_numpy()."
            )
    if after.grid and labels.kind:
        labels, rows = _in_order(labels, values, lambda given: after.comparable(given, "y"))
        values = values if rows is None else values[rows]
        positions, near = after.locate(labels)
        if (strays := ~near & ~np.isnan(values)).any():
            row = int(strays.argmax() if rows is None else rows[strays.argmax()])
            raise ValueError(
                f"Row {row} of y is off its calendar grid, or at a time when the series has always "
                f"been closed. Its next point is {after.next_labels(1)[0]}. Fit the model again; "
                "or if the rows do come next, pass y.to_numpy()."
            )
        check_memory(64 * int(positions[-1] - after.length), "The gap before the times of y")
        positions[~near] = -1
        start = int(positions[positions >= 0].min(initial=start))
        positions -= start
    elif after.skips_points:
        positions = after.ahead(len(values))
    values = spread(values, positions)
    series = Observations(values, None, after.extended(start + len(values) - after.length))
    if X is not None and columns is not None:
        series.X = read_past(X, y, values, series.timeline, rows, positions, columns)[0]
    return series


def _as_values(y: Table) -> tuple[np.ndarray, str, int]:
    """The values in float64, the name of their own type, and the number that are known."""
    if type(y) is float or (is_from(y, "pandas", "Series") and y.dtype is FLOAT64):
        y = np.array([y]) if type(y) is float else y.values
    has_columns = type(y) is not np.ndarray and is_frame(y) and y.shape[1] > 1
    given = y if has_columns else as_floats(y, "y")
    if math.prod(given.shape[1:]) != 1:
        columns = f", with the columns {column_names(y)!r:.200}" if has_columns else ""
        raise ValueError(
            f"y must be one series, but its shape is {given.shape}{columns}. Select one column, "
            "with any times as its index or as a second column; or use forecast_many for several."
        )
    if given.size == 0:
        raise ValueError("y is empty: it needs at least one observation.")
    values = (given if given.ndim == 1 else given.reshape(-1)).astype(FLOAT64, copy=False)
    low, high, _, n_known = statistics.survey(values)
    if low == -math.inf or high == math.inf:
        row = np.isinf(values).argmax()
        raise ValueError(f"y contains infinity at row {row}. A gap is written NaN.")
    return values, "float64" if given.dtype == FLOAT64 else "float32", n_known


def _in_order(
    labels: Labels, values: np.ndarray, as_times: Callable[[Labels], Labels]
) -> tuple[Labels, np.ndarray | None]:
    """The times in order, without blank rows; and the rows that they are, unless that is all."""
    rows, keys = None, labels.keys
    if keys is not None and labels.offset is None and (blank := keys != keys).any():
        if (lost := blank & ~np.isnan(values)).any() or blank.all():
            raise ValueError(f"The time index of y is missing at row {lost.argmax()}.")
        labels = labels.take(rows := np.flatnonzero(~blank))
    labels = as_times(labels)
    if (order := labels.order("y")) is None:
        return labels, rows
    return labels.take(order), order if rows is None else rows[order]


def _check_row_numbers(numbers: np.ndarray, period: object) -> None:
    """Refuse those that may be times, where that would change the forecast."""
    if YEARS[0] <= numbers[-1] == numbers[0] - len(numbers) + 1 < numbers[0] <= YEARS[-1]:
        raise ValueError(
            f"The index of y is not sorted: it falls from {numbers[0]} to {numbers[-1]}. If those "
            "are years, sort it; otherwise pass y.to_numpy()."
        )
    n_skipped = numbers[-1] - numbers[0] + 1 - len(numbers)
    if 0 < 4 * n_skipped < len(numbers) and check_periods(period) and np.diff(numbers).min() == 1:
        raise ValueError(
            f"The index of y skips numbers after row {(np.diff(numbers) > 1).argmax()}, as it does "
            "once rows are dropped, which would shift the seasons. Keep those rows, with NaN; or "
            "pass y.to_numpy() if no time is missing."
        )
