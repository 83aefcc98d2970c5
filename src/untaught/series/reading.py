"""A series as users bring it, turned into an evenly spaced float64 array."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from untaught._checks.errors import warn
from untaught._kernels.series import statistics
from untaught._tables.arrays import FLOAT64, as_floats, is_from
from untaught.series.gaps import (
    CODES,
    check_no_codes,
    describe_code,
    has_codes,
    interpolate,
    spread,
)
from untaught.series.regressors import read_past
from untaught.series.time.labels import NO_LABELS, Labels, split_series
from untaught.series.time.timeline import Timeline, read_timeline


@dataclass(slots=True)
class Observations:
    """`values` has NaN at gaps. `X` is None or finite, with a row for each of the values."""

    values: np.ndarray
    X: np.ndarray | None
    timeline: Timeline
    columns: list[str] | None = None  # the regressors' own names
    dtype: str = "float64"  # of the values as they were given


def _as_values(y: Any) -> np.ndarray:
    plain = type(y) is not np.ndarray and is_from(y, "pandas", "Series") and y.dtype is FLOAT64
    values = as_floats(y.values if plain else y, "y")
    if values.ndim > 1 and values.size != len(values):
        raise ValueError(
            f"y must be one series, but its shape is {values.shape}. Select one column, or use "
            "forecast_many for several series."
        )
    if values.size == 0:
        raise ValueError("y is empty: it needs at least one observation.")
    return values if values.ndim == 1 else values.reshape(-1)


def read_series(
    y: Any, X: Any = None, after: Timeline | None = None, period: Any = 1
) -> Observations:
    """Read a series, or with `after`, the next part of one. The values may be the caller's own."""
    y, labels = split_series(y)
    if labels.numbered and isinstance(period, Integral) and int(period) > 1:
        _check_no_dropped_rows(labels.keys)
    return read_labelled(y, labels, X, after)


def read_to_inspect(y: Any) -> Observations:
    """Read a series that is to be shown, with whatever would mislead a model."""
    return read_labelled(*split_series(y), strict=False)


def read_values(y: Any) -> np.ndarray:
    """Only the values of a series, with NaN at its gaps."""
    y, labels = split_series(y)
    values = read_labelled(y, NO_LABELS if labels.are_gapless else labels, strict=False).values
    if has_codes(values) and (complaint := describe_code(values, "y")):
        warn(complaint)
    return values


def _check_no_dropped_rows(numbers: Any) -> None:
    """With seasons, it matters whether a few holes in a numbered index are gaps in time."""
    steps = np.diff(numbers.astype(np.int64))
    if 0 < steps.sum() - len(steps) <= len(steps) / 4 and steps.min() == 1:
        raise ValueError(
            f"The index of y skips numbers after row {(steps > 1).argmax()}, as it does once rows "
            "are dropped, which would shift the seasons. Keep those rows, with NaN; or pass "
            "y.to_numpy() if no time is missing."
        )


def _locate_update(labels: Labels, n_rows: int, after: Timeline) -> np.ndarray | None:
    """The positions of new rows, counted from the end of the series, unless they simply follow."""
    is_new_table = labels.numbered and labels.are_positions and n_rows < after.length
    if after.kind == "count" and labels.numbered and not is_new_table:
        labels = labels.as_count()
    positions = after.locate_next(labels, "y")
    return after.ahead(n_rows) if positions is None and after.has_holidays else positions


def read_labelled(
    y: Any, labels: Labels, X: Any = None, after: Timeline | None = None, strict: bool = True
) -> Observations:
    given = _as_values(y)
    dtype = "float64" if given.dtype == FLOAT64 else "float32"
    values = given if dtype == "float64" else given.astype(FLOAT64)
    low, high, _, n_known = statistics.survey(values)
    if low == -math.inf or high == math.inf:
        row = np.isinf(values).argmax()
        raise ValueError(f"y contains infinity at row {row}. A gap is written NaN.")
    if after is not None:
        positions = _locate_update(labels, len(values), after)
        timeline = after.extended(len(values) if positions is None else int(positions[-1]) + 1)
    elif n_known == 0:
        raise ValueError("y has no observations: every value is NaN (missing).")
    else:
        if strict and (low in CODES or high in CODES):
            check_no_codes(values, "y")
        if strict and labels.are_unread_dates:
            raise ValueError(
                f"The index of y, {labels.name!r}, cannot be read as dates, so its period and gaps "
                "are unknown. Convert it with pandas.to_datetime, or pass y.to_numpy()."
            )
        timeline, positions = read_timeline(labels, len(values))
    if X is None:
        return Observations(spread(values, positions), None, timeline, None, dtype)
    rows, names = read_past(X, y, values, labels)
    rows = interpolate(spread(rows, positions))
    return Observations(spread(values, positions), rows, timeline, names, dtype)
