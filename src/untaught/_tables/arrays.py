"""Numbers as users bring them, turned into the row-major float arrays that kernels read."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._kernels.common import layout
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty, aligned_zeros  # noqa: F401
from untaught._runtime.threads import threads_for
from untaught._tables import frames
from untaught._tables.errors import CellError
from untaught._tables.frames import Table, column_names, is_from  # noqa: F401

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
MOST_LISTED = 50  # columns in one message
TIMES = (date, time, timedelta, np.datetime64, np.timedelta64)
Fault = tuple[int, Any, str]  # a row, its cell, and why that is no number


def check_column_order(table: Table, name: str, X: Table) -> None:
    from untaught._tables import alignment

    alignment.check_column_order(table, name, X)


def describe_cell(index: Sequence[int], columns: Sequence[Any] | None = None) -> str:
    """Words for a position, counted from 0: "row 3, column 'age'"."""
    if len(index) == 2:
        return f"row {index[0]}, column {columns[index[1]] if columns else int(index[1])!r}"
    return f"row {index[0]}" if len(index) == 1 else f"position {tuple(map(int, index))}"


def as_floats(
    data: Table, name: str, dtype: DTypeLike | None = None, *, any_order: bool = False
) -> np.ndarray:
    """Return `data` as a C-ordered float array, copied only if it must be. Gaps become NaN.

    Unless `dtype` says otherwise, float32 stays float32 and all else becomes float64.
    With `any_order`, an array that is stored by columns stays so.
    """
    values = data if type(data) is np.ndarray else _unwrap(data, name)
    if dtype is None:
        dtype = frames.float_type(values.dtype)
    flags = values.flags
    in_order = flags.c_contiguous or (any_order and flags.f_contiguous)
    if values.dtype == dtype and in_order and flags.aligned:
        return values
    check_memory(values.size * np.dtype(dtype).itemsize, f"{name} as floats")
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    if values.dtype.kind in "OUST":
        return _parsed(values, name, column_names(data), dtype)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {values.dtype}.")
    if values.ndim == 2 and values.dtype == dtype and flags.f_contiguous and flags.aligned:
        rows = np.empty(values.shape, dtype)
        layout.columns_to_rows(values.T, rows, threads_for(4 * tuning.READ_COST * values.size))
        return rows
    if values.itemsize <= 4:
        return np.array(values, dtype, order="C")
    with np.errstate(over="ignore"):  # what overflows is reported as infinite, with its position
        return np.array(values, dtype, order="C")


def _unwrap(data: Table, name: str) -> np.ndarray:
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, as_floats(np.asarray(data), name))
    if frames.is_sparse(data):
        raise TypeError(f"{name} is sparse, and sparse input is not supported: use .toarray().")
    if not isinstance(data, list | tuple):
        return frames.to_array(data, name)
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length: {error}") from None


def _parsed(
    cells: np.ndarray, name: str, names: list[Hashable] | None, dtype: DTypeLike
) -> np.ndarray:
    """Objects or text as floats, or an error that names every column that is not of numbers."""
    columns = cells.T if cells.ndim == 2 else cells.reshape(1, -1)
    # NumPy would read its own dates as counts of some unit.
    if not any(isinstance(cell, TIMES) for cell in columns[:, :1].flat):
        with suppress(TypeError, ValueError, OverflowError):
            return np.array(cells, dtype, order="C")
    faults = {j: fault for j, column in enumerate(columns) if (fault := _first_fault(column))}
    j, (row, cell, reason) = next(iter(faults.items()))
    index = (row, j) if cells.ndim == 2 else np.unravel_index(row, cells.shape)
    after = f", not a number: {reason}."
    if cells.ndim == 2:
        after += _advice(columns, faults, names or range(len(columns)))
    raise CellError.at(f"{name} has {cell!r:.60} at ", index, names, after)


def _first_fault(column: np.ndarray) -> Fault | None:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(column[0], TIMES):
            column.astype(FLOAT64)
            return None
    for row, cell in enumerate(column.tolist()):
        try:
            if isinstance(cell, TIMES):
                return row, cell, "it is a date or a duration"
            float(math.nan if cell is None else cell)
        except (TypeError, ValueError, OverflowError) as error:
            return row, cell, "it is text" if isinstance(cell, str) else str(error)
    return None


def _advice(columns: np.ndarray, faults: dict[int, Fault], names: Sequence[Hashable]) -> str:
    """What to do about each column that is not of numbers."""
    text = [names[j] for j, (_, cell, _) in faults.items() if isinstance(cell, str)]
    times = [names[j] for j, (_, cell, _) in faults.items() if isinstance(cell, TIMES)]
    if text and len(columns) == 1:
        for separator in ";\t|,":
            if separator in faults[0][1]:
                return f" It is the only column: was a file read without sep={separator!r}?"
    numeric = [j for j in range(len(columns)) if j not in faults]
    advice = ""
    if text:
        advice += (
            f" There is text in {listed(text)}: drop or encode what is not a number, and read a "
            "code for a gap, such as '?', as missing."
        )
    if times:
        advice += (
            f" There are dates or durations in {listed(times)}: drop them, or convert them to "
            "numbers in the unit that you mean."
        )
    return advice + _on_empty(columns[numeric].T.astype(FLOAT64), [names[j] for j in numeric])


def _on_empty(values: np.ndarray, names: Sequence[Hashable]) -> str:
    empty = [names[j] for j in np.flatnonzero(np.isnan(values).all(axis=0))]
    if not empty or len(values) == 1:
        return ""
    return f" None of {len(values):,} rows has a value in {listed(empty)}: drop what is empty."


def listed(names: Sequence[Hashable]) -> str:
    """Words for some columns: "the columns 'a', 'b'"."""
    more = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return f"the column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:MOST_LISTED]))}{more}"


def check_finite(values: np.ndarray, name: str, columns: Sequence[Hashable] | None = None) -> None:
    """Raise an error that locates the first NaN or infinity of a contiguous float array."""
    flat = values.ravel("K")
    if layout.all_finite(flat, threads_for(tuning.READ_COST * flat.size)):
        return
    first = int(np.argmin(np.isfinite(values)))
    found = "NaN (a missing value)" if np.isnan(values.flat[first]) else "infinity"
    advice = _on_empty(values, columns or range(values.shape[1])) if values.ndim == 2 else ""
    index = np.unravel_index(first, values.shape)
    raise CellError.at(f"{name} contains {found} at ", index, columns, f".{advice}")


def check_table_shape(shape: tuple[int, ...], name: str, source: Table = None) -> None:
    if len(shape) == 1 and hasattr(source, "to_frame"):
        raise ValueError(
            f"{name} must have rows and columns, but is a Series. Pass {name}.to_frame() if it is "
            "one column, or select a row as a table of one row."
        )
    if len(shape) != 2:
        raise ValueError(
            f"{name} must have rows and columns, but its shape is {shape}. Reshape your "
            "data with .reshape(-1, 1) if it is one column, or .reshape(1, -1) if it is one row."
        )
    if 0 in shape:
        lacking = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"{name} has 0 {lacking} ({shape=}) while a minimum of 1 is required.")


def as_matrix(
    data: Table,
    name: str = "X",
    dtype: DTypeLike | None = None,
    *,
    finite: bool = True,
    any_order: bool = False,
) -> np.ndarray:
    """Return `data` as a non-empty 2-D float array.

    A caller whose own pass notices a NaN or an infinity gives ``finite=False``, and calls
    `check_finite` for the error when it does.
    """
    values = as_floats(data, name, dtype, any_order=any_order)
    check_table_shape(values.shape, name, data)
    if finite:
        check_finite(values, name, None if values is data else column_names(data))
    return values


def as_weights(weights: Any, n_samples: int, name: str = "sample_weight") -> np.ndarray | None:
    """Return one finite, non-negative float64 weight for each row; None stays None."""
    if weights is None:
        return None
    values = as_floats(weights, name, FLOAT64)
    if values.ndim == 0:
        values = np.full(n_samples, values)
    if values.shape != (n_samples,):
        raise ValueError(f"{name} must have shape ({n_samples},), not {values.shape}.")
    check_finite(values, name)
    if values.min() < 0:
        raise ValueError(f"{name} is negative at row {np.argmax(values < 0)}.")
    with np.errstate(over="ignore"):
        total = values.sum()
    if total == np.inf:
        raise ValueError(f"The sum of {name} overflows: rescale it.")
    if total == 0:
        raise ValueError(f"{name} is zero for every row: at least one weight must be positive.")
    return values
