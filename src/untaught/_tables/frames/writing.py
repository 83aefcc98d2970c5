"""From arrays to frames of the kind that the user brought."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from untaught._tables.frames.kinds import (
    Table,
    as_frame,
    column_names,
    is_dask,
    is_from,
    library_of,
)
from untaught._tables.frames.reading import (
    cells_of,
)

if TYPE_CHECKING:
    import narwhals

Fills = dict[int, tuple[np.ndarray, np.ndarray]]  # by column: row positions, and their new values


def new_frame(columns: Mapping[Any, Any], library: str = "pandas", index: Any = None) -> Table:
    """A DataFrame of arrays, lists or that library's series. Only pandas keeps an `index`."""
    import narwhals

    if library == "pandas":
        import pandas

        frame = pandas.DataFrame(columns)
        return frame if index is None else frame.set_axis(index)
    cells = {str(name): _typed(column) for name, column in columns.items()}
    return narwhals.from_dict(cells, backend=library).to_native()  # type: ignore[arg-type]


def frame_of(columns: Mapping[Hashable, Any]) -> Table:
    """A DataFrame of some series of one library, or levels of a pandas index, without an index."""
    if is_from(first := next(iter(columns.values())), "polars", "Series"):
        return new_frame(columns, "polars")
    if hasattr(first, "to_pandas"):
        return new_frame({name: column.to_pandas() for name, column in columns.items()})
    return new_frame({name: column.array for name, column in columns.items()})


def new_series(values: Any, library: str, dtype: Any = None) -> Any:
    """A column for `new_frame`, of this `dtype` or named type if that can hold the values."""
    module = import_module(library)
    if library == "pyarrow":
        column = module.array(values)
    else:
        column = (
            module.Series(values=values) if library == "polars" else module.Series(values).array
        )
    if dtype is not None:
        with suppress(Exception):  # each library has errors of its own
            if library != "pandas":
                is_name = library == "polars" and isinstance(dtype, str)
                return column.cast(getattr(module, dtype) if is_name else dtype)
            is_new = hasattr(dtype, "categories") and not column.isin(dtype.categories).all()
            return module.Series(column).astype("category" if is_new else dtype).array
    return column


def _typed(column: Any) -> Any:
    """Objects as a list of one type, which polars and Arrow need: text if they are mixed."""
    if not isinstance(column, np.ndarray) or column.dtype != object:
        return column
    cells = column.tolist()
    if len(kinds := set(map(type, cells)) - {type(None)}) < 2:
        return cells
    kind = float if kinds <= {bool, int, float} else str
    return [None if cell is None else kind(cell) for cell in cells]


def new_table(columns: Sequence[np.ndarray], names: Sequence[Any] | None, library: str) -> Table:
    """A DataFrame if the columns have names; else an array, of objects if their types differ."""
    if names is None or library == "numpy":
        mixed = len({column.dtype for column in columns}) > 1
        return np.stack(columns, axis=1, dtype=object if mixed else None)
    if library == "pandas":  # whose names may repeat
        return new_frame(dict(enumerate(columns))).set_axis(names, axis=1)
    return new_frame(dict(zip(names, columns, strict=True)), library)


def like(table: Table, values: np.ndarray) -> Table:
    """Other rows of the table's columns, in a table of its kind and with its names."""
    if (names := column_names(table)) is None:
        return values
    if is_from(table, "xarray", "DataArray"):
        return type(table)(values, {table.dims[1]: names}, table.dims)
    return new_table(list(values.T), names, "pandas" if is_dask(table) else library_of(table))


def filled(table: Table, fills: Fills) -> Table:
    """A copy of a table with some cells replaced. Columns keep their types where they can."""
    if is_from(table, "xarray", "DataArray"):
        return table.copy(data=_filled_array(table.to_numpy(), fills))
    if (library := library_of(table)) == "numpy":
        return _filled_array(table, fills)
    if library == "pandas":
        table = table.copy()
        for j, (rows, values) in fills.items():
            table.isetitem(j, _filled_pandas(table.iloc[:, j].copy(), rows, values))
        return table
    frame = as_frame(table)
    columns = (_filled_series(frame[:, j], *fill) for j, fill in fills.items())
    return frame.with_columns(*columns).to_native()


def with_floats(frame: Table, columns: Mapping[int, np.ndarray]) -> Table:
    """A copy with these columns, by position. One that held floats keeps its type."""
    if library_of(frame) == "pandas":
        frame = frame.copy()
        for j, values in columns.items():
            dtype = frame.dtypes.iloc[j]
            column = sys.modules["pandas"].Series(values, frame.index)
            frame.isetitem(j, column.astype(dtype) if dtype.kind == "f" else column)
        return frame
    import narwhals

    table = as_frame(frame)
    for j, values in columns.items():
        old = table[:, j]
        new = narwhals.new_series(old.name, values, backend=old.implementation)
        table = table.with_columns(new.cast(old.dtype) if old.dtype.is_float() else new)
    return table.to_native() if columns else table.clone().to_native()


def _filled_array(data: Table, fills: Fills) -> np.ndarray:
    table = np.array(data) if isinstance(data, np.ndarray) else cells_of(data).copy()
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


def _filled_series(
    series: "narwhals.Series[Any]", rows: np.ndarray, values: np.ndarray
) -> "narwhals.Series[Any]":
    import narwhals

    cells = np.fromiter(series.to_list(), object, len(series))
    cells[rows] = values
    result = narwhals.new_series(series.name, _typed(cells), backend=series.implementation)
    if series.dtype != narwhals.Unknown and series.dtype.is_numeric() == result.dtype.is_numeric():
        with suppress(narwhals.exceptions.NarwhalsError, NotImplementedError, ValueError):
            if (typed := result.cast(series.dtype)).to_list() == result.to_list():
                return typed
    return result
