"""The one package that knows pandas, polars, Arrow, xarray and Dask's types.

Narwhals speaks to them, but for reading numbers, where it takes 25 times as long on one row, and
for pandas' indexes and repeated names, which it does not have.
"""

from untaught._tables.frames.kinds import (
    Table,
    as_frame,
    bare,
    column_names,
    in_memory,
    index_levels,
    is_dask,
    is_frame,
    is_from,
    is_series,
    is_sparse,
    library_of,
    row_labels,
    stacked,
    stored_bytes,
    take_rows,
    type_of,
    unordered_columns,
)
from untaught._tables.frames.reading import (
    cells_of,
    columns_of,
    declared_kind,
    encoded,
    float_type,
    numbered,
    plain_numbers,
    series_rows,
    to_array,
    to_list,
)
from untaught._tables.frames.writing import (
    Fills,
    filled,
    frame_of,
    like,
    new_frame,
    new_series,
    new_table,
    with_floats,
)

__all__ = [
    "Fills", "Table", "as_frame", "bare", "cells_of",
    "column_names", "columns_of", "declared_kind", "encoded", "filled",
    "float_type", "frame_of", "in_memory", "index_levels", "is_dask",
    "is_frame", "is_from", "is_series", "is_sparse", "library_of",
    "like", "new_frame", "new_series", "new_table", "numbered",
    "plain_numbers", "row_labels", "series_rows", "stacked", "stored_bytes",
    "take_rows", "to_array", "to_list", "type_of", "unordered_columns",
    "with_floats",
]  # fmt: skip
