"""What kind of table something is, and its names, types and rows."""

import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from untaught._runtime import tuning

if TYPE_CHECKING:
    import narwhals

Table: TypeAlias = Any  # anything with rows and columns; the libraries are all optional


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
    if (library := library_of(data)) == "numpy" or holds_arrays(data):
        return None
    return data.columns if library == "polars" else data.schema.names


def holds_arrays(table: Table) -> bool:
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


def type_of(series: Any) -> Any:
    return series.dtype if hasattr(series, "dtype") else series.type
