"""Regressors as users bring them, matched with the points of a series."""

from typing import Any, NamedTuple

import numpy as np

from untaught._tables.alignment import check_row_order
from untaught._tables.arrays import FLOAT64, as_floats, check_finite, column_names, is_from
from untaught.series.gaps import check_no_codes, interpolate, spread
from untaught.series.time.labels import Labels, split_labels
from untaught.series.time.timeline import Timeline

Named = tuple[np.ndarray, list[str] | None]


class Regressors(NamedTuple):
    rows: np.ndarray
    names: list[str] | None  # of the columns, if they are text
    labels: Labels


def as_regressors(X: Any) -> Regressors:
    if isinstance(X, Regressors):
        return X
    X, labels = split_labels(X)
    rows = as_floats(X, "X", FLOAT64)
    rows = rows.reshape(-1, 1) if rows.ndim < 2 else rows
    names = column_names(X) or [getattr(X, "name", None) or None]
    named = len(names) == rows.shape[1] and any(isinstance(name, str) for name in names)
    return Regressors(rows, list(map(str, names)) if named else None, labels)


def _check_shape(rows: np.ndarray, n_rows: int, purpose: str) -> None:
    if rows.ndim > 2 or len(rows) != n_rows or rows.size == 0:
        raise ValueError(
            f"X must have {n_rows} rows of regressors, one for each {purpose}, but its shape is "
            f"{rows.shape}."
        )


def _read(X: Any, n_rows: int, purpose: str) -> Regressors:
    if n_rows == 1 and np.ndim(X) == 1 and len(X) > 1:  # one row, perhaps labelled by the names
        X = X.to_frame().T.reset_index(drop=True) if is_from(X, "pandas", "Series") else [X]
    regressors = as_regressors(X)
    _check_shape(regressors.rows, n_rows, purpose)
    return regressors


def _check_cells(rows: np.ndarray, names: list[str] | None, unused: np.ndarray) -> None:
    """Regressors may be missing only in the `unused` rows."""
    used = np.where(unused[:, None] & np.isnan(rows), 0, rows) if unused.any() else rows
    check_finite(used, "X", names)
    check_no_codes(rows, "X", names)


def read_past(X: Any, y: Any, values: np.ndarray, labels: Labels) -> Named:
    """A row for each of the `values` of y."""
    rows, names, own = _read(X, len(values), "value of y")
    if not (own.kind and labels.kind):
        check_row_order(X, "X", y, "y")
    elif not own.has_times_of(labels):
        row = np.argmax(own.keys != labels.keys)
        raise ValueError(f"The time indexes of X and y differ, first at row {row}.")
    _check_cells(rows, names, np.isnan(values))
    return rows, names


def read_future(X: Any, steps: int, timeline: Timeline) -> tuple[Named, Timeline]:
    """A row for each point up to the last that is forecast; and the timeline, with X's holidays."""
    rows, names, labels = _read(X, steps, "step to forecast")
    check_finite(rows, "X", names)
    check_no_codes(rows, "X", names)
    numbers = column_names(X) or []
    if set(numbers) == set(range(len(numbers))) and numbers != sorted(numbers):
        raise ValueError(
            f"X has the columns {numbers}, and regressors without names are taken by position. "
            "Put them in the order of the fit, and pass X.to_numpy()."
        )
    labels = timeline.settled(labels)
    timeline = timeline.open_on(labels, steps)
    positions, ahead = timeline.locate_next(labels, "X"), timeline.ahead(steps)
    if positions is not None and (positions != ahead).any():
        raise ValueError(
            f"The time index of X must be the {steps} points that follow the series, from "
            f"{timeline.next_labels(1)[0]}, but it skips some."
        )
    rows = interpolate(spread(rows, ahead)) if timeline.has_holidays else rows
    return (rows, names), timeline


def read_throughout(
    regressors: Regressors, values: np.ndarray, timeline: Timeline, steps: int
) -> np.ndarray:
    """A row for each point of a series and of its forecast: by time if both have times."""
    (rows, names, labels), grid = regressors, timeline.grid
    needed = np.r_[np.flatnonzero(values == values), len(values) + timeline.ahead(steps)]
    unused = np.ones(needed[-1] + 1, bool)
    unused[needed] = False
    if labels.numbered and timeline.kind == "count" and not labels.are_positions:
        labels = labels.as_count()
    comparable = (labels.kind == "count") == (timeline.kind == "count")
    if grid and comparable and (times := labels.settled().times("X")):
        _check_shape(rows, len(times[0]), "time")
        given, wanted = times[grid.unit == "tick"], grid.times(np.arange(len(unused)))
        places = np.searchsorted(given, wanted).clip(max=len(given) - 1)
        if (absent := ~unused & (given[places] != wanted)).any():
            point = int(absent.argmax())
            raise ValueError(f"X has no row for {timeline.labels(point, point + 1)[0]}.")
        rows = rows[places]
    elif len(rows) == len(needed):
        rows = spread(rows, needed)
    else:
        _check_shape(rows, len(unused), "point of the series and step to forecast")
    _check_cells(rows, names, unused)
    return interpolate(rows)
