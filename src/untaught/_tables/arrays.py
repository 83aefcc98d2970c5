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
from untaught._runtime.threads import threads_for
from untaught._tables import frames
from untaught._tables.errors import CellError
from untaught._tables.frames import Table, column_names
from untaught._tables.sparse import as_csr, as_dense, cell_of_entry

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
MOST_LISTED = 50  # columns in one message
TIMES = (date, time, timedelta, np.datetime64, np.timedelta64)
NARROW = frozenset(map(np.dtype, (np.uint8, np.int8, np.float16)))  # which some kernels read as is
Names = Sequence[Hashable] | None
FOR_CATEGORIES = (
    "Mixture takes categories and numbers together; for other models, drop or encode them."
)
Fault = tuple[int, Any, str]  # a row, its cell, and why that is no number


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
        return as_dense(data, name) if data.ndim == 2 else data.toarray()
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
        after += _advice(columns, faults, names or range(len(columns)), name)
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


def _advice(
    columns: np.ndarray, faults: dict[int, Fault], names: Sequence[Hashable], name: str
) -> str:
    """What to do about each column that is not of numbers."""
    text = [names[j] for j, (_, cell, _) in faults.items() if isinstance(cell, str)]
    times = [names[j] for j, (_, cell, _) in faults.items() if isinstance(cell, TIMES)]
    if text and len(columns) == 1:
        for separator in ";\t|,":
            if separator in (names[0] if isinstance(names[0], str) else faults[0][1]):
                return f" It is the only column: was a file read without sep={separator!r}?"
    numeric = [j for j in range(len(columns)) if j not in faults]
    advice = ""
    if text:
        advice += (
            f" There is text in {listed(text)}: read a code for a gap, such as '?', as missing, "
            "and a number such as '1,502.5' with its separators named."
            + f" {FOR_CATEGORIES}"
            * (name == "X")
        )
    if times:
        advice += (
            f" There are dates or durations in {listed(times)}: drop them, or convert them to "
            "numbers in the unit that you mean."
        )
    return advice + _on_empty(columns[numeric].T.astype(FLOAT64), [names[j] for j in numeric])


def _on_empty(values: np.ndarray, names: Sequence[Hashable]) -> str:
    empty = [names[j] for j in np.flatnonzero(np.isnan(values).all(axis=0)).tolist()]
    if not empty or len(values) == 1:
        return ""
    return f" None of {len(values):,} rows has a value in {listed(empty)}: drop what is empty."


def listed(names: Sequence[Hashable]) -> str:
    """Words for some columns: "the columns 'a', 'b'"."""
    more = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return f"the column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:MOST_LISTED]))}{more}"


def refuse_categories(X: Table) -> None:
    """The codes of an unordered categorical may be numbers, but their distances mean nothing."""
    if names := frames.unordered_columns(X):
        advice = (
            f". There are unordered categories or text in {listed(names)}. {FOR_CATEGORIES} If "
            "they are quantities, convert them to numbers."
        )
        raise CellError("X has a category at ", 0, names[0], advice)


def is_finite(values: Table) -> bool:
    """For a contiguous or sparse array, of floats or of a `NARROW` type."""
    flat = values.ravel("K") if isinstance(values, np.ndarray) else values.data
    if flat.itemsize >= 4:
        return layout.all_finite(flat, threads_for(tuning.READ_COST * flat.size))
    if flat.dtype.kind != "f":
        return True
    # In float16, which NumPy converts slowly, a full exponent is an infinity or a NaN.
    return flat.view("i2").max(initial=0) < 0x7C00 and flat.view("u2").max(initial=0) < 0xFC00


def cell_error(
    values: Table, is_bad: np.ndarray, name: str, names: Names, advice: str = ""
) -> ValueError:
    """The error for the first of the marked cells, or of the marked entries of a sparse table."""
    first, sparse = int(np.argmax(is_bad)), frames.is_sparse(values)
    index = cell_of_entry(values, first) if sparse else np.unravel_index(first, values.shape)
    found = "NaN (a missing value)" if np.isnan(values[index]) else "infinity"
    return CellError.at(f"{name} contains {found} at ", index, names, f".{advice}")


def check_finite(values: Table, name: str, columns: Names = None, *, gaps: bool = False) -> None:
    """Raise an error that locates the first infinity or, unless there may be `gaps`, NaN."""
    if is_finite(values):
        return
    cells = values.data if frames.is_sparse(values) else values
    if (is_bad := np.isinf(cells) if gaps else ~np.isfinite(cells)).any():
        is_table = cells.ndim == 2 and not gaps
        advice = _on_empty(cells, columns or range(cells.shape[1])) if is_table else ""
        raise cell_error(values, is_bad, name, columns, advice)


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
    gaps: bool = False,
    sparse: bool = False,
    narrow: bool = False,
) -> Any:
    """Return `data` as a non-empty 2-D float array.

    A caller whose own pass notices a NaN or an infinity gives ``finite=False``, and calls
    `check_finite` for the error when it does. The other options say what else its kernels read:
    NaN for `gaps`; a `sparse` table as in `as_csr`; and a complete array of a `NARROW` type.
    """
    if sparse and type(data) is not np.ndarray and frames.is_sparse(data):
        check_table_shape(data.shape, name)
        values = as_csr(data, name, dtype)
        if not gaps:
            check_finite(values, name)
        return values if not gaps or is_finite(values) else as_matrix(values, name, gaps=True)
    if narrow and is_narrow(data) and is_finite(values := np.ascontiguousarray(data)):
        check_table_shape(values.shape, name)
        return values
    values = as_floats(data, name, dtype, any_order=any_order)
    check_table_shape(values.shape, name, data)
    if finite and not is_finite(values):
        check_finite(values, name, column_names(data), gaps=gaps)
    return values


def is_narrow(data: Table) -> bool:
    return type(data) in (np.ndarray, np.memmap) and data.dtype in NARROW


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
