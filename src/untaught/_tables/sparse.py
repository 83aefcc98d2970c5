"""SciPy's sparse matrices and arrays, in the one form that kernels read."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._kernels.common import layout
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for
from untaught._tables.frames import Table, float_type, is_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def as_csr(data: Table, name: str, dtype: DTypeLike | None = None) -> "csr_array":
    """A table as CSR floats with sorted, distinct indices. It shares what memory it can.

    Stored zeros stay. `indices` and `indptr` are both int32 or both int64.
    """
    from scipy.sparse import csr_array

    if data.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    data = data.tocsr() if is_sparse(data) else csr_array(data)
    # A new object, since SciPy notes its findings on the old one, and trusts them when stale.
    parts = map(np.ascontiguousarray, (data.data, data.indices, data.indptr))
    table = csr_array(tuple(parts), shape=data.shape)
    try:
        table.check_format()  # kernels follow the indices unchecked
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    if not table.has_canonical_format:
        table = _canonical(table)
    with np.errstate(over="ignore"):  # what overflows is reported as infinite, with its position
        table.data = table.data.astype(dtype or float_type(table.dtype), copy=False)
    return table


def _canonical(table: "csr_array") -> "csr_array":
    """A sorted copy. The kernel is several times as quick as SciPy on a text vectorizer's rows."""
    if table.indices.dtype == np.int32 and table.dtype in (np.float32, np.float64):
        old = table.indptr, table.indices, table.data
        columns, values = np.empty_like(table.indices), np.empty_like(table.data)
        if layout.sort_rows(*old, columns, values, threads_for(tuning.RANK_COST * table.nnz)):
            return type(table)((values, columns, table.indptr), table.shape)
    table = table.copy()
    table.sum_duplicates()
    return table


def as_dense(data: Table, name: str, dtype: DTypeLike | None = None) -> np.ndarray:
    table = as_csr(data, name, dtype)
    check_memory(np.prod(table.shape, dtype=float) * table.dtype.itemsize, f"{name} made dense")
    return table.toarray()


def cell_of_entry(table: "csr_array", entry: int) -> tuple[int, int]:
    """The row and column of a stored entry."""
    return int(np.searchsorted(table.indptr, entry, side="right")) - 1, int(table.indices[entry])
