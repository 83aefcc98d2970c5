"""Regressors as users bring them, as numbers, matched with the points of a series."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from untaught._tables import frames
from untaught._tables.alignment import check_row_order
from untaught._tables.arrays import FLOAT64, as_floats, check_finite
from untaught._tables.frames import Table
from untaught._tables.levels import read_table
from untaught.series.gaps import has_gaps, spread
from untaught.series.time.labels import NO_LABELS, Labels, split_labels
from untaught.series.time.timeline import Timeline


@dataclass(frozen=True)
class Columns:
    """A categorical column has `levels`, and becomes a dummy for each of them but the first."""

    names: tuple[str, ...]  # empty unless they are text
    levels: tuple[tuple[str, ...], ...]  # for each column; empty for one of numbers

    @property
    def labels(self) -> list[str]:
        return list(self.names) or [f"x{j}" for j in range(len(self.levels))]

    @property
    def encoded(self) -> list[str]:
        """The names of the columns of numbers."""
        names = []
        for name, levels in zip(self.labels, self.levels, strict=True):
            names += [f"{name}={level}" for level in levels[1:]] if levels else [name]
        return names


class Regressors(NamedTuple):
    rows: np.ndarray  # with NaN at gaps
    columns: Columns
    labels: Labels


def as_regressors(X: Table, fitted: Columns | None = None) -> Regressors:
    """If columns were `fitted`, these must be the same, and are put in their order."""
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype is FLOAT64 and not has_gaps(X)
    if is_plain and X.size and (not fitted or fitted.levels == ((),) * X.shape[1]):
        return Regressors(
            np.ascontiguousarray(X), fitted or Columns((), ((),) * X.shape[1]), NO_LABELS
        )
    X, labels = split_labels(X)
    if frames.is_from(X, "pandas", "Categorical"):
        X = frames.new_frame({0: X})
    elif hasattr(X, "to_frame"):
        X = X.to_frame()
    elif not frames.is_frame(X):
        X = X if type(X) is np.ndarray else np.asanyarray(X, None if np.ndim(X) > 2 else object)
        X = X.reshape(-1, 1) if X.ndim < 2 else X
    if len(X.shape) > 2 or 0 in X.shape:
        raise ValueError(f"X must have rows of regressors, but its shape is {X.shape}.")
    given = frames.column_names(X) or []
    names = tuple(map(str, given)) if any(isinstance(n, str) and n for n in given) else ()
    if fitted:
        X, names = _in_fitted_order(X, given, names, fitted), fitted.names
    levels = fitted.levels if fitted else _find_levels(X)
    columns = Columns(names, levels)
    rows = _encoded(X, columns) if any(levels) else as_floats(X, "X", FLOAT64)
    if has_gaps(rows):
        check_finite(np.where(np.isnan(rows), 0, rows), "X", columns.encoded if names else None)
    return Regressors(rows, columns, labels)


def _in_fitted_order(X: Table, given: list, names: tuple[str, ...], fitted: Columns) -> Table:
    if names and fitted.names and names != fitted.names:
        if sorted(names) != sorted(set(fitted.names)):
            raise ValueError(
                f"X has the columns {list(names)}, but the regressors are {fitted.labels}."
            )
        return X[[given[names.index(name)] for name in fitted.names]]
    if X.shape[1] != len(fitted.levels):
        raise ValueError(
            f"X has {X.shape[1]} columns, but the model was fitted with {len(fitted.levels)} "
            "regressors."
        )
    if set(given) == set(range(len(given))) and given != sorted(given):
        raise ValueError(
            f"X has the columns {given}, and regressors without names are taken by position. "
            "Put them in the order of the fit, and pass X.to_numpy()."
        )
    return X


def _text(level: object) -> str:
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _find_levels(X: Table) -> tuple[tuple[str, ...], ...]:
    """Declared categories, and text, unless that is mostly numbers or nearly all different."""
    kinds = [X.dtype] if isinstance(X, np.ndarray) else X.dtypes
    if all(getattr(kind, "kind", "O") in "biuf" for kind in kinds):
        return ((),) * X.shape[1]
    found = []
    for column in read_table(X):
        levels = column.levels(np.ones(len(X), bool))
        words = [
            one for one in levels if isinstance(one, str) and not one.lstrip("-.")[:1].isdigit()
        ]
        is_text = len(levels) < 2 * len(words) <= len(X)
        found.append(tuple(map(_text, levels)) if column.declared or is_text else ())
    return tuple(found)


def _encoded(X: Table, columns: Columns) -> np.ndarray:
    parts = []
    for j, (name, levels) in enumerate(zip(columns.labels, columns.levels, strict=True)):
        cells = frames.take_rows(X, slice(None), slice(j, j + 1))
        if not levels:
            parts.append(as_floats(cells, "X", FLOAT64))
            continue
        (column,) = read_table(cells)
        if unseen := set(map(_text, column.levels(np.ones(len(X), bool)))) - set(levels):
            raise ValueError(
                f"Column {name!r} of X has {min(unseen)!r}, but it was fitted with the levels "
                f"{list(levels)!r:.200}."
            )
        dummies = np.array(list(map(_text, column.cells)))[:, None] == np.array(levels)[1:]
        parts.append(np.where(column.missing()[:, None], np.nan, dummies[column.codes]))
    return np.hstack(parts)


def _read(X: Table, n_rows: int, fitted: Columns | None) -> Regressors:
    is_one_row = n_rows == 1 and fitted and len(fitted.levels) > 1
    if is_one_row and np.ndim(X) == 1:  # perhaps labelled by name
        X = X.to_frame().T.reset_index(drop=True) if hasattr(X, "iloc") else [list(X)]
    return as_regressors(X, fitted)


def _by_time(given: Regressors, timeline: Timeline, start: int, stop: int) -> np.ndarray | None:
    """A row for each of these points, of NaN if there is none. None unless both have times."""
    if timeline.grid is None or not given.labels.kind:
        return None
    labels = timeline.comparable(given.labels, "X")
    labels.order("X")
    positions, near = timeline.locate(labels)
    used = near & (start <= positions) & (positions < stop)
    rows = np.full((stop - start, given.rows.shape[1]), np.nan)
    rows[positions[used] - start] = given.rows[used]
    return rows


def _by_position(rows: np.ndarray, n_rows: int, purpose: str) -> np.ndarray:
    if len(rows) != n_rows:
        raise ValueError(
            f"X must have {n_rows} rows of regressors, one for each {purpose}, but its shape is "
            f"{rows.shape}."
        )
    return rows


def _check_rows(
    X: np.ndarray, needed: np.ndarray, timeline: Timeline, start: int, spare: int
) -> None:
    if has_gaps(X) and (absent := np.isnan(X[needed]).any(axis=1)).sum() > spare:
        point = start + int(needed[absent.argmax()])
        raise ValueError(
            f"X has no row for {timeline.labels(point, point + 1)[0]}, or NaN (a missing value) in "
            f"it. It lacks {absent.sum()} of the {len(needed)} rows that are needed."
        )


def read_past(
    X: Table,
    y: Table,
    values: np.ndarray,
    timeline: Timeline,
    order: np.ndarray | None,
    positions: np.ndarray | None,
    fitted: Columns | None = None,
) -> tuple[np.ndarray, Columns]:
    """A row for each of the `values`, which are those of y taken in `order` to `positions`."""
    n_rows = len(y) if getattr(y, "shape", isinstance(y, Sized)) else 1
    given, start = _read(X, n_rows, fitted), timeline.length - len(values)
    if (rows := _by_time(given, timeline, start, timeline.length)) is None:
        check_row_order(X, "X", y, "y")
        rows = _by_position(given.rows, n_rows, "value of y")
        rows = spread(rows if order is None else rows[order], positions)
    if has_gaps(rows):
        needed = np.flatnonzero(values == values)
        _check_rows(rows, needed, timeline, start, max(len(needed) // 2, fitted is not None))
    return rows, given.columns


def read_future(
    X: Table, steps: int, timeline: Timeline, fitted: Columns | None
) -> tuple[np.ndarray, Timeline]:
    """A row for each point up to the last that is forecast; and the timeline, with X's holidays."""
    given, start = _read(X, steps, fitted), timeline.length
    if timeline.grid and given.labels.kind:
        timeline = timeline.open_on(timeline.comparable(given.labels, "X"), steps)
    ahead = timeline.ahead(steps)
    if (rows := _by_time(given, timeline, start, start + int(ahead[-1]) + 1)) is None:
        rows = _by_position(given.rows, steps, "step to forecast")
        rows = spread(rows, ahead) if timeline.skips_points else rows
    _check_rows(rows, ahead, timeline, start, 0)
    return rows, timeline
