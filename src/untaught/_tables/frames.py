"""The one module that knows pandas, polars, Arrow, xarray and Dask's types.

Narwhals speaks to them, but for reading numbers, where it takes 25 times as long on one row, and
for pandas' indexes and repeated names, which it does not have.
"""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from untaught._runtime import tuning

if TYPE_CHECKING:
    import narwhals

Table: TypeAlias = Any  # anything with rows and columns; the libraries are all optional
_NUMPY_KINDS = (
    dict.fromkeys("iuf", "number") | dict.fromkeys("bUS", "category") | dict.fromkeys("mM", "time")
)

Fills = dict[int, tuple[np.ndarray, np.ndarray]]  # by column: row positions, and their new values


def is_from(data: object, library: str, *types: str) -> bool:
    """Whether `data` has one of a library's types, without importing that library."""
    if module := sys.modules.get(library):
        for name in types:
            if isinstance(data, getattr(module, name, ())):
                return True
    return False


def library_of(data: object) -> str:
    """The name of the library whose eager DataFrame this is, or else "numpy"."""
    if is_from(data, "pandas", "DataFrame"):
        return "pandas"
    if is_from(data, "polars", "DataFrame"):
        return "polars"
    return "pyarrow" if is_from(data, "pyarrow", "Table", "RecordBatch") else "numpy"


def is_frame(data: object) -> bool:
    return library_of(data) != "numpy"


def is_series(data: object) -> bool:
    return (
        is_from(data, "pandas", "Series", "Index", "Categorical")
        or is_from(data, "polars", "Series")
        or is_from(data, "pyarrow", "Array", "ChunkedArray")
    )


def is_sparse(data: object) -> bool:
    return is_from(data, "scipy.sparse", "sparray", "spmatrix")


def is_dask(data: object) -> bool:
    """Whether this is a Dask collection, or a chunked array of xarray's."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(bare(data)), "__dask_graph__")


def bare(data: Table) -> Table:
    """The NumPy or Dask array inside xarray's; anything else as it is."""
    return data.data if is_from(data, "xarray", "DataArray", "Variable") else data


def in_memory(data: Table) -> Table:
    """A Dask collection computed, and xarray's array of one or two dimensions in pandas."""
    if is_from(data, "xarray", "DataArray") and data.ndim in (1, 2):
        return data.to_pandas() if data.indexes else data.to_numpy()
    return data.compute() if is_dask(data) else data


def column_names(data: Table) -> list[Hashable] | None:
    """The labels of a table's columns, if it has any."""
    if is_from(data, "pandas", "DataFrame") or is_from(data, "dask.dataframe", "DataFrame"):
        return data.columns.tolist()
    if is_from(data, "xarray", "DataArray"):
        labels = data.indexes.get(data.dims[1]) if data.ndim == 2 else None
        return None if labels is None else labels.tolist()
    if (library := library_of(data)) == "numpy" or _holds_arrays(data):
        return None
    return data.columns if library == "polars" else data.schema.names


def _holds_arrays(table: Table) -> bool:
    """Whether a polars or Arrow table is one column of arrays, each of which is then a row."""
    return table.shape[1] == 1 and hasattr(as_frame(table).schema.dtypes()[0], "size")


def row_labels(table: Table, positions: np.ndarray) -> Any:
    """These rows' labels in a pandas index; for other tables, the positions again."""
    return table.index[positions] if is_from(table, "pandas", "DataFrame") else positions


def index_levels(table: Table) -> dict[Hashable, Any]:
    """The levels of a pandas index, by name. Row numbers and copies of columns are left out."""
    if library_of(table) != "pandas":
        return {}
    if (index := table.index).nlevels == 1:
        is_row_numbers = index.name is None and index.dtype.kind in "iu"
        levels = {} if is_row_numbers else {"index" if index.name is None else index.name: index}
    else:
        names = [f"level_{j}" if name is None else name for j, name in enumerate(index.names)]
        levels = {name: index.get_level_values(j) for j, name in enumerate(names)}
    return {
        n: level
        for n, level in levels.items()
        if n not in table or level.tolist() != table[n].tolist()
    }


def as_frame(table: Table) -> "narwhals.DataFrame[Any]":
    import narwhals

    if is_from(table, "pyarrow", "RecordBatch"):
        table = sys.modules["pyarrow"].Table.from_batches([table])
    return narwhals.from_native(table, eager_only=True)


def take_rows(
    table: Table, which: slice | np.ndarray, columns: slice | np.ndarray = np.s_[:]
) -> Table:
    """Rows, and perhaps only some columns, by position."""
    if library_of(table) == "pyarrow":
        return as_frame(table)[which, columns].to_native()
    if is_sparse(table):
        table = table.tocsr()[which]
        return table if isinstance(columns, slice) and columns == np.s_[:] else table[:, columns]
    return (table.iloc if hasattr(table, "iloc") else table)[which, columns]


def stacked(tables: Sequence[Table]) -> Table:
    """The rows of tables of one kind, in one."""
    if is_sparse(tables[0]):
        return sys.modules["scipy.sparse"].vstack(tables, "csr")
    if library_of(tables[0]) == "pandas":
        return sys.modules["pandas"].concat(tables)
    return np.concatenate(tables)


def columns_of(table: Table) -> list[Any]:
    """A DataFrame's columns as its library's series, and any other table's as arrays."""
    if (library := library_of(table)) == "numpy" or column_names(table) is None:
        return list((cells_of(table) if library == "numpy" else to_array(table, "X")).T)
    if library == "pandas":
        return [series for _, series in table.items()]
    return table.get_columns() if library == "polars" else table.columns


def declared_kind(series: Any) -> str | None:
    """A column's kind by its type: "number", "category" or "time"; None if the type is open."""
    import narwhals

    if isinstance(series, np.ndarray):
        return _NUMPY_KINDS.get(series.dtype.kind)
    if is_from(series, "pyarrow", "Array"):
        series = sys.modules["pyarrow"].chunked_array([series])
    if is_from(series, "pandas", "Index", "Categorical"):
        series = sys.modules["pandas"].Series(series)
    dtype = narwhals.from_native(series, series_only=True).dtype
    if dtype in (narwhals.String, narwhals.Boolean, narwhals.Categorical, narwhals.Enum):
        return "category"
    return "number" if dtype.is_numeric() else "time" if dtype.is_temporal() else None


def unordered_columns(table: Table) -> list[Hashable]:
    """If a DataFrame has a categorical column without an order, all such and those of text."""
    if is_from(table, "pandas", "DataFrame"):
        dtypes = [] if _is_view_of_numbers(table) else table.dtypes.values
    elif is_from(table, "dask.dataframe", "DataFrame"):
        dtypes = table.dtypes.values
    elif (library := library_of(table)) == "numpy":
        return []
    else:
        dtypes = table.dtypes if library == "polars" else table.schema.types
    if not any(map(_is_unordered, set(dtypes))):
        return []
    pairs = zip(column_names(table) or [], dtypes, strict=True)
    return [name for name, dtype in pairs if _is_unordered(dtype) or "str" in str(dtype).lower()]


@np.errstate(invalid="ignore")
def _is_view_of_numbers(frame: Table) -> bool:
    """A quick look at a small table: pandas makes a view of several columns read-only."""
    n_rows, n_columns = frame.shape
    is_small = n_rows <= tuning.UNTYPED_ROWS and n_columns > 1
    return is_small and not frame.values.flags.writeable


def _is_unordered(dtype: Any) -> bool:
    ordered = getattr(getattr(dtype, "pyarrow_dtype", dtype), "ordered", None)
    return ordered is False or type(dtype).__name__ == "Categorical"


def stored_bytes(frame: Table) -> float:
    if library_of(frame) == "pandas":
        return frame.memory_usage().sum()
    return as_frame(frame).estimated_size()


# From frames to arrays


def float_type(dtype: np.dtype) -> np.dtype:
    """float32 and float16 are read as float32, and all else as float64."""
    return np.dtype(np.float32 if dtype.char in "fe" else np.float64)


def to_array(data: Table, name: str) -> np.ndarray:
    """The cells of any table or series. Gaps are NaN or None, and mixed columns become objects."""
    if is_from(data, "pandas", "DataFrame", "Series", "Index"):
        return _from_pandas(data)
    if is_from(data, "polars", "DataFrame", "Series"):
        return _from_polars(data)
    if is_from(data, "pyarrow", "Table", "RecordBatch"):
        if _holds_arrays(data):
            return np.stack(list(np.asarray(data.column(0))))
        return _side_by_side([to_array(column, name) for column in data.columns], len(data))
    if is_from(data, "pyarrow", "Array", "ChunkedArray"):
        return np.asarray(data.cast(getattr(data.type, "value_type", data.type), safe=False))
    if is_from(data, "dask.dataframe", "DataFrame", "Series"):
        return _from_pandas(data.compute())
    if is_from(data, "polars", "LazyFrame"):
        raise TypeError(f"{name} is a LazyFrame, which has no rows yet: pass {name}.collect().")
    if is_from(data, "xarray", "Dataset"):
        raise TypeError(f"{name} is a Dataset: pass one variable, or {name}.to_dataframe().")
    if is_from(data, "torch", "Tensor"):
        is_numpy_type = not data.is_floating_point() or data.element_size() >= 4
        return (data if is_numpy_type else data.float()).detach().numpy()
    return np.asarray(data)


def _side_by_side(columns: list[np.ndarray], n_samples: int) -> np.ndarray:
    dtypes = {column.dtype for column in columns}
    numeric = all(dtype.kind in "biuf" for dtype in dtypes)
    common = float_type(np.result_type(*dtypes, bool)) if numeric else object
    table = np.empty((n_samples, len(columns)), common, order="F")
    for j, column in enumerate(columns):
        # NumPy would turn times in nanoseconds into integers, which pass for numbers.
        table[:, j] = list(column) if column.dtype.kind in "mM" else column
    return table


def _from_pandas(data: Table) -> np.ndarray:
    if len(data) <= tuning.UNTYPED_ROWS:
        with np.errstate(invalid="ignore"):  # pandas casts a gap in whole categories to an integer
            values = data.to_numpy()
        if values.dtype.kind == "f":
            return values
    dtypes = set(data.dtypes.tolist()) if data.ndim == 2 else {data.dtype}
    cell_types = [_cell_type(dtype) for dtype in dtypes]
    if all(dtype.kind in "biuf" for dtype in cell_types):
        common = float_type(np.result_type(*cell_types, bool))
        if all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return data.to_numpy(common)
        return data.to_numpy(common, na_value=np.nan)
    return np.where(np.asarray(data.isna()), np.nan, data.astype(object).to_numpy())


def _cell_type(dtype: Any) -> Any:
    """The type of the values in a pandas column, which may be categorical, sparse or nullable."""
    if is_from(dtype, "pandas", "CategoricalDtype"):
        dtype = dtype.categories.dtype
    if is_from(dtype, "pandas", "SparseDtype"):
        return dtype.subtype
    return getattr(dtype, "numpy_dtype", dtype)


def _from_polars(data: Table) -> np.ndarray:
    if len(data.shape) == 1:
        return (data.cast(float) if str(data.dtype).endswith("Int128") else data).to_numpy()
    if _holds_arrays(data):
        return data.to_series().to_numpy()
    kinds: set[Any] = set(map(type, data.dtypes))
    if all(kind.is_numeric() and not kind.__name__.endswith("Int128") for kind in kinds):
        return data.to_numpy()
    return _side_by_side([_from_polars(column) for column in data], len(data))


def plain_numbers(frame: Table) -> np.ndarray | None:
    """The values of a pandas table whose columns all have one of NumPy's numeric types."""
    if library_of(frame) != "pandas" or len(dtypes := set(frame.dtypes)) != 1:
        return None
    dtype = dtypes.pop()
    return frame.to_numpy() if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else None


def encoded(
    series: Any, number: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, list[Any], bool] | None:
    """A series as codes, with -1 for a gap; their values; and whether the user ordered those.

    `number` gives the codes of some integers, and the first row of each. The result is None where
    the library has no quicker way than through `cells_of`.
    """
    if is_from(series, "pyarrow", "Array", "ChunkedArray"):
        column = series.combine_chunks() if hasattr(series, "chunks") else series
        declared = hasattr(column, "dictionary")
        with suppress(NotImplementedError):  # lists and the like
            column = column if declared else column.dictionary_encode()
            codes = column.indices.cast("int64").fill_null(-1).to_numpy()
            return codes, column.dictionary.to_pylist(), declared
    elif is_from(series, "polars", "Series"):
        polars = sys.modules["polars"]
        if series.dtype == polars.Enum:
            codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
            return codes, series.dtype.categories.to_list(), True
        if not series.dtype.is_nested() and series.dtype != polars.Object:
            # Two levels share a 64-bit hash less often than once in a billion columns.
            codes, firsts = number(series.hash().to_numpy())
            return codes, series.gather(firsts).to_list(), False
    elif series.dtype.name == "category":
        values = getattr(series, "array", series)
        return values.codes, values.categories.tolist(), True
    elif not isinstance(series.dtype, np.dtype):
        with suppress(TypeError, NotImplementedError):  # lists and the like
            codes, cells = series.array.factorize()
            return codes, cells.tolist(), False
    return None


def numbered(series: Any) -> tuple[np.ndarray, np.ndarray]:
    """Numbers for values in order of appearance, or -1 for a gap; and each one's first row."""
    if is_from(series, "polars", "Series"):
        distinct = series.drop_nulls().unique(maintain_order=True)
        numbers = np.arange(len(distinct), dtype=np.int32)
        codes = series.replace_strict(distinct, numbers, default=-1).to_numpy()
    elif is_from(series, "pyarrow", "Array", "ChunkedArray"):
        plain = series.cast(getattr(series.type, "value_type", series.type))
        encoded = plain.dictionary_encode()
        encoded = encoded.combine_chunks() if hasattr(encoded, "chunks") else encoded
        codes = encoded.indices.fill_null(-1).to_numpy()
    else:
        codes = series.factorize()[0]
    codes = codes.astype(np.int32, copy=False)
    highest = np.maximum.accumulate(codes)
    return codes, np.searchsorted(highest, np.arange(highest[-1] + 1, dtype=np.int32))


def series_rows(series: Any, rows: np.ndarray) -> Any:
    """Some rows of a series or a pandas index, by position."""
    return series.gather(rows) if is_from(series, "polars", "Series") else series.take(rows)


def to_list(series: Any) -> list[Any]:
    return series.to_pylist() if hasattr(series, "to_pylist") else series.to_list()


def cells_of(data: Any) -> np.ndarray:
    """An array in which text is still text, numbers are still numbers and masked cells are None."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), np.asarray(data))
    if is_from(data, "polars", "Series"):
        return np.fromiter(data.to_list(), object, len(data))
    if hasattr(data, "__array__") and not is_from(data, "torch", "Tensor"):
        return np.asarray(data)
    return np.array(data, dtype=object) if isinstance(data, Sequence) else to_array(data, "X")


# From arrays to frames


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


def type_of(series: Any) -> Any:
    return series.dtype if hasattr(series, "dtype") else series.type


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
