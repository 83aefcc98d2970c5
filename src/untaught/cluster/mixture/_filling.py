"""Levels written back into tables of the kind that the user brought."""

from typing import Any

import numpy as np

from untaught._tables.arrays import is_from
from untaught._tables.levels import as_cells

Fills = dict[int, tuple[np.ndarray, np.ndarray]]  # by column: row positions, and their new values


def library_of(X: Any) -> str:
    """The name of the library whose DataFrame this is, or else "numpy"."""
    return next((name for name in ("pandas", "polars") if is_from(X, name, "DataFrame")), "numpy")


def new_table(columns: list[np.ndarray], names: list[str] | None, library: str) -> Any:
    """A DataFrame if the columns have names; else an array, of objects if their types differ."""
    if names is None or library == "numpy":
        mixed = len({column.dtype for column in columns}) > 1
        return np.stack(columns, axis=1, dtype=object if mixed else None)
    if library == "pandas":
        import pandas

        return pandas.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)
    import polars

    cells = (column.tolist() if column.dtype == object else column for column in columns)
    return polars.DataFrame(dict(zip(names, cells, strict=True)), strict=False)


def filled(X: Any, fills: Fills) -> Any:
    """A copy of a table with some cells replaced. Columns keep their types where they can."""
    library = library_of(X)
    if library == "numpy":
        return _filled_array(X, fills)
    table = X.copy() if library == "pandas" else X.clone()
    for j, (rows, values) in fills.items():
        if library == "pandas":
            table.isetitem(j, _filled_pandas(X.iloc[:, j].copy(), rows, values))
        else:
            table.replace_column(j, _filled_polars(X.to_series(j).clone(), rows, values))
    return table


def _filled_array(X: Any, fills: Fills) -> np.ndarray:
    table = np.array(X) if isinstance(X, np.ndarray) else as_cells(X).copy()
    if not all(_can_hold(table.dtype, values) for _, values in fills.values()):
        table = table.astype(object)
    for j, (rows, values) in fills.items():
        table[rows, j] = values
    return table


def _can_hold(dtype: np.dtype, values: np.ndarray) -> bool:
    try:
        with np.errstate(invalid="ignore"):
            stored = values.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return False
    return dtype.kind in "mM" or stored.tolist() == values.tolist()


def _filled_pandas(series: Any, rows: np.ndarray, values: np.ndarray) -> Any:
    if series.dtype.name == "category":
        known = set(series.cat.categories)
        if new := [level for level in dict.fromkeys(values.tolist()) if level not in known]:
            series = series.cat.add_categories(new)
    # A column of gaps alone was read as floats, but may have to hold text or flags.
    is_floats = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
    if is_floats and (values.dtype == bool or not _can_hold(series.dtype, values)):
        series = series.astype(object)
    try:
        series.iloc[rows] = values
    except (TypeError, ValueError):  # likewise in one of pandas' own types
        series = series.astype(object)
        series.iloc[rows] = values
    return series


def _filled_polars(series: Any, rows: np.ndarray, values: np.ndarray) -> Any:
    import polars

    cells = np.fromiter(series.to_list(), object, len(series))
    cells[rows] = values
    result = polars.Series(series.name, cells.tolist(), strict=False)
    if series.dtype == polars.Null or series.dtype.is_numeric() != result.dtype.is_numeric():
        return result
    typed = result.cast(series.dtype, strict=False)
    return result if typed.has_nulls() else typed
