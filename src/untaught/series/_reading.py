"""A series and its regressors as users bring them, turned into evenly spaced float64 arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from untaught.backend._arrays import FLOAT64, as_floats, check_finite, column_names, is_from
from untaught.series._labels import NO_LABELS, Labels, read_index, read_labels
from untaught.series._timeline import Timeline, read_timeline


@dataclass(slots=True)
class Observations:
    """`values` has NaN at gaps. `X` is None or finite, with a row for each of the values."""

    values: np.ndarray
    X: np.ndarray | None
    timeline: Timeline
    columns: list[str] | None = None  # the regressors' own names
    dtype: str = "float64"  # of the values as they were given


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
    if is_from(data, "pandas", "Series", "DataFrame"):
        if data.ndim == 2 and data.shape[1] > 1 and len(dates := time_columns(data)) == 1:
            data = data.set_index(dates[0])
        return data, read_index(data.index)
    if is_from(data, "polars", "DataFrame") and len(dates := time_columns(data)) == 1:
        return data.drop(dates), read_labels(data[dates[0]])
    return data, Labels("polars") if is_from(data, "polars", "Series", "DataFrame") else NO_LABELS


def _as_values(y: Any) -> np.ndarray:
    values = as_floats(y, "y")
    if values.ndim > 1 and values.size != len(values):
        raise ValueError(
            f"y must be one series, but its shape is {values.shape}. Select one column, or use "
            "forecast_many for several series."
        )
    if values.size == 0:
        raise ValueError("y is empty: it needs at least one observation.")
    values = values.reshape(-1)
    if np.count_nonzero(infinite := np.isinf(values)):
        raise ValueError(f"y contains infinity at row {infinite.argmax()}. A gap is written NaN.")
    return values


def _as_regressors(
    X: Any, n_rows: int, purpose: str
) -> tuple[np.ndarray, list[str] | None, Labels]:
    """The rows, the names if they are text, and the labels of the rows."""
    if n_rows == 1 and is_from(X, "pandas", "Series") and len(X) > 1:
        X = X.to_frame().T.reset_index(drop=True)  # one row, labelled by the regressors' names
    X, labels = split_labels(X)
    rows = as_floats(X, "X", FLOAT64)
    names = column_names(X) or [getattr(X, "name", None) or None]
    if rows.ndim < 2:
        rows = rows.reshape((1, -1) if n_rows == 1 else (-1, 1))
    if rows.ndim > 2 or len(rows) != n_rows or rows.size == 0:
        raise ValueError(
            f"X must have {n_rows} rows of regressors, one for each {purpose}, but its shape is "
            f"{np.shape(X)}."
        )
    named = len(names) == rows.shape[1] and any(isinstance(name, str) for name in names)
    return rows, list(map(str, names)) if named else None, labels


def _read_past_regressors(
    X: Any, values: np.ndarray, labels: Labels
) -> tuple[np.ndarray, list[str] | None]:
    rows, names, own_labels = _as_regressors(X, len(values), "value of y")
    ours, theirs = own_labels.times("X"), labels.times("y")
    if ours and theirs and (differs := ours[1] != theirs[1]).any():
        raise ValueError(f"The time indexes of X and y differ, first at row {differs.argmax()}.")
    unused = np.isnan(values)[:, None] & np.isnan(rows)
    check_finite(np.where(unused, 0, rows), "X", names)
    return rows, names


def _spread(values: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    if positions is None:
        return values
    spread = np.full((positions[-1] + 1, *values.shape[1:]), np.nan)
    spread[positions] = values
    return spread


def interpolate(values: np.ndarray) -> np.ndarray:
    """Bridge the gaps of a series, or of each column, by straight lines."""
    gaps = np.isnan(values)
    if not gaps.any():
        return values
    if values.ndim == 2:
        return np.column_stack([interpolate(column) for column in values.T])
    known = np.flatnonzero(~gaps)
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else 0.0 * gaps


def read_series(y: Any, X: Any = None, after: Timeline | None = None) -> Observations:
    """Read a series, or with `after`, the next part of one."""
    return read_labelled(*split_labels(y), X, after)


def check_no_dropped_rows(y: Any, period: Any) -> None:
    """With seasons, it matters whether a few holes in a numbered index are gaps in time."""
    if not (isinstance(period, int) and period > 1 and is_from(y, "pandas", "Series", "DataFrame")):
        return
    labels = split_labels(y)[1]
    if labels.kind or labels.keys is None or labels.keys.dtype.kind not in "iu" or len(y) < 2:
        return
    steps = np.diff(labels.keys.astype(np.int64))
    if steps.min() == 1 and 0 < steps.sum() - len(steps) <= len(steps) / 4:
        raise ValueError(
            f"The index of y skips numbers after row {(steps > 1).argmax()}, as it does once rows "
            "are dropped, which would shift the seasons. Keep those rows, with NaN; or pass "
            "y.to_numpy() if no time is missing."
        )


def _check_same_order(y: Any, X: Any) -> None:
    """The same labels in another order could be paired by label or by position."""
    if not all(is_from(data, "pandas", "Series", "DataFrame") for data in (y, X)):
        return
    ours, theirs = y.index, X.index
    if not ours.equals(theirs) and set(ours) == set(theirs):
        raise ValueError(
            "The indexes of X and y have the same labels in a different order. Pass "
            "X.loc[y.index] to pair the rows by label, or X.to_numpy() to pair them by position."
        )


def read_labelled(
    y: Any, labels: Labels, X: Any = None, after: Timeline | None = None
) -> Observations:
    given = _as_values(y)
    values = given.astype(FLOAT64)
    if after is not None:
        positions = after.locate_next(labels, "y")
        timeline = after.extended(len(values) if positions is None else int(positions[-1]) + 1)
    elif values[0] != values[0] and np.isnan(values).all():
        raise ValueError("y has no observations: every value is NaN (missing).")
    else:
        timeline, positions = read_timeline(labels, len(values))
    dtype = "float64" if given.dtype == FLOAT64 else "float32"
    if X is None:
        return Observations(_spread(values, positions), None, timeline, None, dtype)
    rows, names = _read_past_regressors(X, values, labels)
    if not (labels.kind and split_labels(X)[1].kind):
        _check_same_order(y, X)
    rows = interpolate(_spread(rows, positions))
    return Observations(_spread(values, positions), rows, timeline, names, dtype)


def read_future_regressors(
    X: Any, steps: int, timeline: Timeline
) -> tuple[np.ndarray, list[str] | None]:
    rows, names, labels = _as_regressors(X, steps, "step to forecast")
    check_finite(rows, "X", names)
    numbers = column_names(X) or []
    if set(numbers) == set(range(len(numbers))) and numbers != sorted(numbers):
        raise ValueError(
            f"X has the columns {numbers}, and regressors without names are taken by position. "
            "Put them in the order of the fit, and pass X.to_numpy()."
        )
    positions = timeline.locate_next(labels, "X")
    if positions is not None and positions[-1] != steps - 1:
        raise ValueError(
            f"The time index of X must be the {steps} points that follow the series, from "
            f"{timeline.labels(timeline.length, timeline.length + 1)[0]}, but it skips some."
        )
    return rows, names
