"""Columns of labels as users bring them, turned into small integer codes."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from numbers import Number, Real
from typing import Any, NamedTuple

import numpy as np

from untaught._kernels.soft import distinct
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for
from untaught._tables import frames
from untaught._tables.arrays import TIMES, as_floats, check_table_shape
from untaught._tables.errors import CellError
from untaught._tables.frames import Table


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

        Values match across precisions: float32 with float64, and a date with its midnight.
        """
        index, absent = {level: position for position, level in enumerate(levels)}, len(levels)
        found = [index.get(cell, absent) for cell in self.cells]
        if any(at == absent and c is not None for c, at in zip(self.cells, found, strict=True)):
            rounded = {_coarse(level): position for level, position in index.items()}
            found = [
                rounded.get(_coarse(cell), at) if at == absent else at
                for cell, at in zip(self.cells, found, strict=True)
            ]
        return found

    def missing(self) -> np.ndarray:
        """A mask of the rows."""
        return np.array([cell is None for cell in self.cells])[self.codes]


def _coarse(cell: Any) -> Any:
    if type(cell) is date:
        return datetime(cell.year, cell.month, cell.day)
    is_fraction = isinstance(cell, float) and not cell.is_integer()
    return float(np.float32(cell)) if is_fraction else cell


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


def read_table(X: Table) -> list[Column]:
    """The columns of an array, a list of rows, or a DataFrame."""
    if frames.is_sparse(X):
        X = as_floats(X, "X")
    if not frames.is_frame(X):
        cells = frames.cells_of(X)
        if cells.ndim == 1 and len(cells) and isinstance(cells[0], list | tuple):
            raise ValueError("X must have rows of equal length.")
        check_table_shape(cells.shape, "X", X)
        return _read_array(cells, "X", frames.column_names(X))
    check_table_shape(X.shape, "X")
    if (numbers := frames.plain_numbers(X)) is not None:
        return _read_array(numbers, "X")
    labels = frames.column_names(X) or [0]
    pairs = zip(frames.columns_of(X), labels, strict=True)
    return [read_column(series, "X", label) for series, label in pairs]


def read_column(series: Any, name: str, label: Any = 0) -> Column:
    """A series of pandas, polars or Arrow that is not empty."""

    def number(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (codes,), firsts, _ = _number(keys[:, None])
        return codes, firsts

    if (found := frames.encoded(series, number)) is None:
        return _read_array(frames.cells_of(series)[:, None], name, [label])[0]
    codes, cells, declared = found
    return _from_codes(codes, [_plain_cell(cell) for cell in cells], declared)


def column_kinds(X: Table) -> list[str]:
    """Each column's kind: "number", "time", or "category" for text, booleans and categoricals.

    Its type decides, and in a column of objects its cells.
    """
    if frames.is_sparse(X):
        return ["number"] * X.shape[1]
    if frames.is_dask(X):
        meta = frames.bare(X)._meta
        X = meta if frames.is_frame(meta) else np.empty((0, X.shape[1]), meta.dtype)
    if frames.plain_numbers(X) is not None and X.dtypes.iloc[0].kind != "b":  # perhaps thousands
        return ["number"] * X.shape[1]
    return [frames.declared_kind(c) or _kind_of_cells(c) for c in frames.columns_of(X)]


def _kind_of_cells(column: Any) -> str:
    cells = {type(cell): cell for cell in map(_plain_cell, frames.cells_of(column))}
    kinds = {
        "time"
        if isinstance(cell, TIMES)
        else "category"
        if isinstance(cell, bool) or not isinstance(cell, Number)
        else "number"
        for cell in cells.values()
        if cell is not None
    }
    return "category" if len(kinds) > 1 else kinds.pop() if kinds else "number"


def read_labels(labels: Any, name: str) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position among the distinct labels, and those labels in order."""
    if frames.is_series(labels) and len(labels):
        column = read_column(labels, name, getattr(labels, "name", 0))
    else:
        cells = frames.cells_of(labels)
        if cells.size == 0 or cells.shape not in ((cells.size,), (cells.size, 1)):
            raise ValueError(f"{name} must hold one label for each row, not shape {cells.shape}.")
        (column,) = _read_array(cells.reshape(-1, 1), name)
    levels = column.levels()
    codes = np.array(column.positions(levels))[column.codes]
    if codes.max() == len(levels):
        raise ValueError(f"{name} has a missing value at row {codes.argmax()}.")
    return codes, levels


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
    distinct.number(aligned, narrow, firsts, n_found, threads_for(tuning.HASH_COST * words.size))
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
                rule = ": as a label, the argument must be a string or a number, or else hashable."
                raise CellError.at(f"{name} has {cell!r:.60} at ", index, names, rule) from None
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
