"""From frames and series to arrays."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np

from untaught._runtime import tuning
from untaught._tables.frames.kinds import (
    Table,
    column_names,
    holds_arrays,
    is_from,
    library_of,
)

_NUMPY_KINDS = (
    dict.fromkeys("iuf", "number") | dict.fromkeys("bUS", "category") | dict.fromkeys("mM", "time")
)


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
        if holds_arrays(data):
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
    if isinstance(data, str | PathLike | Mapping | Set | Iterator):
        raise ValueError(
            f"{name} is a {type(data).__name__}, and must be an array, a list or a DataFrame. "
            "Read or convert it first."
        )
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
    if holds_arrays(data):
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
    is_list = isinstance(data, Sequence) and not isinstance(data, str)
    return np.array(data, dtype=object) if is_list else to_array(data, "X")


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

    is_plain = isinstance(getattr(series, "dtype", None), np.dtype) and series.dtype != object
    if is_plain or isinstance(series, np.ndarray):
        return _NUMPY_KINDS.get(series.dtype.kind)
    if is_from(series, "pyarrow", "Array"):
        series = sys.modules["pyarrow"].chunked_array([series])
    if is_from(series, "pandas", "Index", "Categorical"):
        series = sys.modules["pandas"].Series(series)
    dtype = narwhals.from_native(series, series_only=True).dtype
    if dtype in (narwhals.String, narwhals.Boolean, narwhals.Categorical, narwhals.Enum):
        return "category"
    return "number" if dtype.is_numeric() else "time" if dtype.is_temporal() else None
