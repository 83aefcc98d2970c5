"""Columns of labels as users bring them, turned into small integer codes."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from untaught._kernels.soft import distinct
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for
from untaught._tables.arrays import describe_cell, is_from

HASH_COST = 8 * tuning.READ_COST  # of looking up one cell


class Column(NamedTuple):
    """Row i holds ``cells[codes[i]]``. Cells may repeat, and None is a missing one."""

    codes: np.ndarray  # uint8 or int32
    cells: list[Any]
    declared: bool = False  # whether the order of the cells is the user's own

    def levels(self, rows: np.ndarray | None = None) -> list[Any]:
        """The distinct values, in order, of all rows or of those that a mask selects."""
        cells = self.cells
        if rows is not None:
            cells = [cells[code] for code in np.flatnonzero(np.bincount(self.codes[rows]))]
        found = [cell for cell in dict.fromkeys(cells) if cell is not None]
        return found if self.declared else in_order(found)

    def positions(self, levels: Sequence[Any]) -> list[int]:
        """Where each cell is among `levels`; ``len(levels)`` if it is missing or not there.

        A cell of another type than the levels' matches the level that it stands for.
        """
        index, absent = {level: position for position, level in enumerate(levels)}, len(levels)
        found = [index.get(cell, absent) for cell in self.cells]
        if absent in found and any(cell is not None and cell not in index for cell in self.cells):
            kinds = set(map(type, levels))
            loose = {_loosely(level): position for level, position in index.items()}
            found = [
                loose.get(_loosely(cell), at) if at == absent and _retyped(cell, kinds) else at
                for cell, at in zip(self.cells, found, strict=True)
            ]
        return found

    def missing(self) -> np.ndarray:
        """A mask of the rows."""
        return np.array([cell is None for cell in self.cells])[self.codes]


def _retyped(cell: Any, kinds: set[type]) -> bool:
    return isinstance(cell, float) or (cell is not None and type(cell) not in kinds)


def _loosely(cell: Any) -> Any:
    """What a value keeps when its column changes type: 1 as "1", a date as midnight, and so on."""
    if isinstance(cell, str):
        with suppress(ValueError):
            return _loosely(float(cell))
        with suppress(ValueError):
            return datetime.fromisoformat(cell)
        return {"true": 1, "false": 0}.get(cell.lower(), cell)
    if type(cell) is date:
        return datetime(cell.year, cell.month, cell.day)
    if isinstance(cell, float) and not cell.is_integer():
        return float(f"{cell:.6g}")  # as much as float32 keeps
    return cell


def in_order(levels: list[Any]) -> list[Any]:
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=_mixed_order)


def _mixed_order(level: Any) -> tuple[int, Any]:
    """Numbers first, then durations, then all else by its text, in which dates are in order."""
    if isinstance(level, timedelta | np.timedelta64):
        return 1, np.timedelta64(level)
    if isinstance(level, datetime):
        return 2, level.isoformat()
    return (0, level) if isinstance(level, Real) else (2, str(level))


def level_array(levels: list[Any]) -> np.ndarray:
    """Booleans or numbers in their own type; text and mixtures as objects."""
    if len(types := set(map(type, levels))) == 1 and types <= {bool, int, float}:
        array = np.array(levels)
        if array.tolist() == levels:  # integers beyond int64 may have become floats
            return array
    return np.fromiter(levels, object, len(levels))


def read_table(X: Any) -> list[Column]:
    """The columns of an array, a list of rows, or a pandas or polars table."""
    if is_from(X, "scipy.sparse", "sparray", "spmatrix"):
        raise TypeError("X is sparse, and sparse input is not supported: use .toarray().")
    is_frame = is_from(X, "pandas", "DataFrame") or is_from(X, "polars", "DataFrame")
    table = X if is_frame else as_cells(X)
    if len(table.shape) != 2:
        raise ValueError(
            f"X must have rows of equal length, but its shape is {table.shape}. Reshape your data "
            "with .reshape(-1, 1) if it is one column, or .reshape(1, -1) if it is one row."
        )
    if 0 in table.shape:
        lacking = "feature(s)" if len(table) else "sample(s)"
        raise ValueError(
            f"X has 0 {lacking} (shape={table.shape}) while a minimum of 1 is required."
        )
    if is_from(X, "polars", "DataFrame"):
        return [_read_polars(series, "X") for series in X]
    if not is_frame:
        return _read_array(table, "X")
    dtypes = set(X.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf":
        return _read_array(X.to_numpy(), "X")
    return [_read_pandas(series, "X") for _, series in X.items()]


def read_labels(labels: Any, name: str) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position among the distinct labels, and those labels in order."""
    if is_from(labels, "pandas", "Series", "Index", "Categorical") and len(labels):
        column = _read_pandas(labels, name)
    elif is_from(labels, "polars", "Series") and len(labels):
        column = _read_polars(labels, name)
    else:
        cells = as_cells(labels)
        if cells.size == 0 or cells.shape not in ((cells.size,), (cells.size, 1)):
            raise ValueError(f"{name} must hold one label for each row, not shape {cells.shape}.")
        (column,) = _read_array(cells.reshape(-1, 1), name)
    levels = column.levels()
    codes = np.array(column.positions(levels))[column.codes]
    if codes.max() == len(levels):
        raise ValueError(f"{name} has a missing value at row {codes.argmax()}.")
    return codes, levels


def as_cells(data: Any) -> np.ndarray:
    """An array in which text is still text, numbers are still numbers and masked cells are None."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), np.asarray(data))
    return np.asarray(data) if hasattr(data, "__array__") else np.array(data, dtype=object)


def _read_array(table: np.ndarray, name: str, names: list[Any] | None = None) -> list[Column]:
    if table.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold labels.")
    keys = table if table.dtype.kind in "biufUSmM" else _object_keys(table, name, names)
    codes, firsts, counts = _number(keys)
    cells = _plain(table[firsts, np.arange(len(counts)).repeat(counts)])
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [Column(column, cells[a:b]) for column, (a, b) in zip(codes, edges, strict=True)]


def _number(keys: np.ndarray) -> tuple[list[np.ndarray], np.ndarray, list[int]]:
    """Number the distinct cells in each column of fixed-width keys.

    Return each column's codes; the first row of each code, column after column; and their counts.
    """
    word = next(size for size in (8, 4, 1) if keys.itemsize % size == 0)
    words = keys[..., None].view(f"u{word}")
    n_samples, n_features = keys.shape
    narrow = np.empty((n_features, n_samples), np.uint8)
    firsts = np.empty((n_features, min(n_samples, distinct.MOST_CELLS)), np.intp)
    n_found = np.zeros(n_features, np.intp)
    aligned = words if words.flags.aligned else words.copy()
    distinct.number(aligned, narrow, firsts, n_found, threads_for(HASH_COST * words.size))
    codes, counts = list(narrow), n_found.tolist()
    if (most := max(counts)) <= distinct.MOST_CELLS:
        return codes, firsts[:, :most][np.arange(most) < n_found[:, None]], counts
    rows = [found[:count] for found, count in zip(firsts, counts, strict=True)]
    for j in np.flatnonzero(n_found > distinct.MOST_CELLS):
        _, rows[j], wide = np.unique(keys[:, j], return_index=True, return_inverse=True)
        codes[j] = wide.astype(np.int32)
    return codes, np.concatenate(rows), list(map(len, rows))


def _object_keys(table: np.ndarray, name: str, names: list[Any] | None) -> np.ndarray:
    """Integers that are equal where the cells are."""
    keys: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        flat = np.fromiter(map(keys.__getitem__, table.flat), np.uint32, table.size)
    except TypeError:
        for index, cell in np.ndenumerate(table):
            try:
                hash(cell)
            except TypeError:
                raise TypeError(
                    f"{name} has {cell!r:.60} at {describe_cell(index, names)}: as a label, the "
                    "argument must be a string or a number, or else hashable."
                ) from None
        raise
    return flat.reshape(table.shape)


def _plain(cells: np.ndarray) -> list[Any]:
    """Python's own values, with None for every kind of gap."""
    if cells.dtype.kind in "mM":  # Python's end at microseconds, so finer ones stay NumPy's
        coarse = cells.astype(f"{cells.dtype.kind}8[us]")
        finer = (coarse.astype(cells.dtype) != cells) & ~np.isnat(cells)
        return [cells[i] if finer[i] else cell for i, cell in enumerate(coarse.tolist())]
    if cells.dtype.kind in "biuUS":
        return cells.tolist()
    return [_plain_cell(cell) for cell in cells.tolist()]


def _plain_cell(cell: Any) -> Any:
    same = cell == cell  # false for NaN and NaT; pandas' NA answers with itself
    if same is not True and same is not np.True_:
        return None
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return _plain(np.array([cell]))[0]
    return cell.item() if isinstance(cell, np.generic) else cell


def _from_codes(codes: np.ndarray, cells: list[Any], declared: bool = False) -> Column:
    """A column from codes of any integer type, in which -1 is a missing cell."""
    narrow = codes.astype(np.uint8 if len(cells) < distinct.MOST_CELLS else np.int32)
    if codes.min() < 0:
        narrow, cells = narrow + 1, [None, *cells]  # in a byte, 255 + 1 is 0
    if declared:  # categories that no row has are replaced by one that some row has
        counts = np.bincount(narrow)
        first = cells[(counts > 0).argmax()]
        cells = [cell if count else first for cell, count in zip(cells, counts, strict=False)]
    return Column(narrow, cells, declared)


def _read_pandas(series: Any, name: str) -> Column:
    if series.dtype.name == "category":
        values = getattr(series, "array", series)
        return _from_codes(values.codes, values.categories.tolist(), declared=True)
    if not isinstance(series.dtype, np.dtype):
        with suppress(TypeError, NotImplementedError):  # lists and the like are located below
            codes, cells = series.array.factorize()
            return _from_codes(codes, [_plain_cell(cell) for cell in cells.tolist()])
    return _read_array(series.to_numpy()[:, None], name, [series.name])[0]


def _read_polars(series: Any, name: str) -> Column:
    import polars

    dtype = series.dtype
    if dtype == polars.Enum:
        codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return _from_codes(codes, dtype.categories.to_list(), declared=True)
    if dtype.is_nested() or dtype == polars.Object:
        cells = np.fromiter(series.to_list(), object, len(series))
        return _read_array(cells[:, None], name, [series.name])[0]
    # Two of a column's levels share a 64-bit hash less often than once in a billion columns.
    (codes,), firsts, _ = _number(series.hash().to_numpy()[:, None])
    return Column(codes, [_plain_cell(cell) for cell in series.gather(firsts).to_list()])
