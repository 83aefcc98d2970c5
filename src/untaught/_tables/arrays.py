"""Numbers as users bring them, turned into the row-major float arrays that kernels read."""

import math
import sys
from collections.abc import Sequence
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._kernels.common import layout
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
CACHE_LINE = 64
FEW_ROWS = 256  # asking pandas for the columns' types takes longer than converting this many


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`, on a cache line, so that no vector load straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -addressof(c_char.from_buffer(raw.data)) % CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    zeros = aligned_empty(shape, dtype)
    zeros.fill(0)
    return zeros


def is_from(data: Any, library: str, *types: str) -> bool:
    """Whether `data` has one of a library's types, without importing that library."""
    if module := sys.modules.get(library):
        for name in types:
            if isinstance(data, getattr(module, name)):
                return True
    return False


def column_names(data: Any) -> list[Any] | None:
    """The column labels of a pandas, Dask or polars table; None for anything else."""
    if is_from(data, "pandas", "DataFrame") or is_from(data, "dask.dataframe", "DataFrame"):
        return data.columns.tolist()
    return (
        data.columns if is_from(data, "polars", "DataFrame") and not _holds_arrays(data) else None
    )


def _holds_arrays(table: Any) -> bool:
    """Whether a polars table is one column of arrays, each of which is then a row."""
    return table.width == 1 and hasattr(table.dtypes[0], "size")


def check_column_order(table: Any, name: str, X: Any) -> None:
    """Columns are matched by position, so the names of X in another order are a mistake."""
    ours = column_names(table)
    if ours and (theirs := column_names(X)) and ours != theirs and set(ours) == set(theirs):
        raise ValueError(f"{name} has the columns of X in another order: {ours}, not {theirs}.")


def describe_cell(index: Sequence[int], columns: Sequence[Any] | None = None) -> str:
    """Words for a position, counted from 0: "row 3, column 'age'"."""
    if len(index) == 2:
        return f"row {index[0]}, column {columns[index[1]] if columns else int(index[1])!r}"
    return f"row {index[0]}" if len(index) == 1 else f"position {tuple(map(int, index))}"


def as_floats(
    data: Any, name: str, dtype: DTypeLike | None = None, *, any_order: bool = False
) -> np.ndarray:
    """Return `data` as a C-ordered float array, copied only if it must be. Gaps become NaN.

    Unless `dtype` says otherwise, float32 stays float32 and all else becomes float64.
    With `any_order`, an array that is stored by columns stays so.
    """
    values = data if type(data) is np.ndarray else _unwrap(data, name)
    if dtype is None:
        dtype = _float_type(values.dtype)
    flags = values.flags
    in_order = flags.c_contiguous or (any_order and flags.f_contiguous)
    if values.dtype == dtype and in_order and flags.aligned:
        return values
    check_memory(values.size * np.dtype(dtype).itemsize, f"{name} as floats")
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    if values.dtype.kind in "OUST":
        return _parse_cells(values, name, column_names(data), dtype)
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


def _float_type(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype.char in "fe" else FLOAT64


def _unwrap(data: Any, name: str) -> np.ndarray:
    if is_from(data, "pandas", "DataFrame", "Series", "Index"):
        return _unwrap_pandas(data, name)
    if is_from(data, "scipy.sparse", "sparray", "spmatrix"):
        raise TypeError(f"{name} is sparse, and sparse input is not supported: use .toarray().")
    if is_from(data, "polars", "DataFrame", "Series"):
        return _unwrap_polars(data, name)
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, as_floats(np.asarray(data), name))
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length: {error}") from None


def _unwrap_pandas(data: Any, name: str) -> np.ndarray:
    if len(data) <= FEW_ROWS:
        with np.errstate(invalid="ignore"):  # pandas casts a gap in whole categories to an integer
            values = data.to_numpy()
        if values.dtype.kind == "f":
            return values
    dtypes = data.dtypes.tolist() if data.ndim == 2 else [data.dtype]
    kinds = set(dtypes)
    cell_types = [_cell_type(dtype) for dtype in kinds]
    if all(dtype.kind in "biuf" for dtype in cell_types):
        common = _float_type(np.result_type(*cell_types, bool))
        if all(isinstance(dtype, np.dtype) for dtype in kinds):
            return data.to_numpy(common)
        return data.to_numpy(common, na_value=np.nan)
    for column, dtype in zip(column_names(data) or [data.name], dtypes, strict=True):
        if dtype.kind in "mM":
            raise _time_column(name, column)
    return np.where(np.asarray(data.isna()), np.nan, data.to_numpy(object))


def _cell_type(dtype: Any) -> Any:
    """The type of the values in a pandas column, which may be categorical, sparse or nullable."""
    if is_from(dtype, "pandas", "CategoricalDtype"):
        dtype = dtype.categories.dtype
    if is_from(dtype, "pandas", "SparseDtype"):
        return dtype.subtype
    return getattr(dtype, "numpy_dtype", dtype)


def _unwrap_polars(data: Any, name: str) -> np.ndarray:
    table = data if len(data.shape) == 2 else data.to_frame()
    kinds: set[Any] = set(map(type, table.dtypes))
    if any(kind.is_temporal() for kind in kinds):
        raise _time_column(name, next(each.name for each in table if each.dtype.is_temporal()))
    if huge := {kind: float for kind in kinds if kind.__name__.endswith("Int128")}:
        data = data.cast(huge if len(data.shape) == 2 else float)
    if len(data.shape) == 2 and _holds_arrays(data):
        data = data.to_series()
    if len(data.shape) == 1 or all(kind.is_numeric() for kind in kinds):
        return data.to_numpy()
    return np.column_stack([column.to_numpy().astype(object) for column in data])


def _time_column(name: str, column: Any) -> TypeError:
    return TypeError(
        f"Column {column!r} of {name} holds dates or durations. Drop it, or convert it to numbers "
        "in the unit that you mean."
    )


def _parse_cells(
    values: np.ndarray, name: str, columns: list[Any] | None, dtype: DTypeLike
) -> np.ndarray:
    try:
        return np.array(values, dtype, order="C")
    except (TypeError, ValueError, OverflowError):
        for index, cell in np.ndenumerate(values.astype(object)):
            try:
                float(math.nan if cell is None else cell)
            except (TypeError, ValueError, OverflowError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                where = describe_cell(index, columns)
                raise kind(f"{name} has {cell!r:.60} at {where}, not a number: {error}") from None
        raise


def check_finite(values: np.ndarray, name: str, columns: Sequence[Any] | None = None) -> None:
    """Raise an error that locates the first NaN or infinity of a contiguous float array."""
    flat = values.ravel("K")
    if layout.all_finite(flat, threads_for(tuning.READ_COST * flat.size)):
        return
    first = int(np.argmin(np.isfinite(values)))
    found = "NaN (a missing value)" if np.isnan(values.flat[first]) else "infinity"
    index = [int(i) for i in np.unravel_index(first, values.shape)]
    raise ValueError(f"{name} contains {found} at {describe_cell(index, columns)}.")


def check_table_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must have rows and columns, but its shape is {shape}. Reshape your "
            "data with .reshape(-1, 1) if it is one column, or .reshape(1, -1) if it is one row."
        )
    if 0 in shape:
        lacking = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"{name} has 0 {lacking} ({shape=}) while a minimum of 1 is required.")


def as_matrix(
    data: Any,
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
    check_table_shape(values.shape, name)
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
