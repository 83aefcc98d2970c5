"""Missing cells, which are NaN once a table is read: counted, set apart, and filled in.

A complete table takes a model's usual path, and only others its kernels for gaps. A row with no
values has no effect on a fit, as if its weight were 0.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from untaught._kernels.common import layout
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for
from untaught._tables import frames
from untaught._tables.arrays import Names, as_matrix, cell_error, check_finite, is_finite, listed
from untaught._tables.frames import Table, column_names
from untaught._tables.rows import Block, Rows
from untaught._tables.sparse import as_csr

OfRows = Callable[[np.ndarray], np.ndarray]


def count_gaps(values: np.ndarray, names: Names = None) -> tuple[np.ndarray, np.ndarray]:
    """The NaNs in each row and in each column. An infinity is an error."""
    by_columns = not values.flags.c_contiguous
    lines = np.ascontiguousarray(values.T) if by_columns else values
    n_threads = 1 if by_columns else threads_for(tuning.READ_COST * values.size)
    along, across = np.empty(len(lines), np.intp), np.zeros((n_threads, lines.shape[1]), np.intp)
    if layout.count_gaps(lines, along, across):
        raise cell_error(values, np.isinf(values), "X", names)
    return (across[0], along) if by_columns else (along, across.sum(axis=0))


def _survey(names: Names, block: Block) -> tuple[bool, np.ndarray | int]:
    """Whether there is a NaN, and how many each column has in the rows with weight."""
    if is_finite(block.values):
        return False, 0
    if block.sparse:
        check_finite(block.values, "X", names, gaps=True)
        return True, 0
    missing = count_gaps(block.as_floats(any_order=True).values, names)[1]
    if block.weights is not None:
        missing -= np.isnan(block.values[block.weights == 0]).sum(axis=0)
    return True, missing


def find_gaps(rows: Rows, X: Table = None) -> Rows:
    """These rows, with `missing` set if they have gaps. An infinity is an error.

    Sparse rows with gaps become dense.
    """
    found, missing = rows.add_up(partial(_survey, column_names(X)))
    if not found:
        return rows
    return find_gaps(rows.dense(), X) if rows.sparse else rows.with_missing(missing)


def refuse_empty_columns(rows: Rows, X: Table = None) -> None:
    """Nothing can be learned of a column that has no value in any row with weight."""
    if rows.missing is None:
        return
    n_present = rows.n_samples
    if rows.weighted:
        (n_present,) = rows.add_up(lambda block: (np.count_nonzero(block.row_weights()),))
    names = column_names(X) or range(rows.n_features)
    if empty := [names[j] for j in np.flatnonzero(rows.missing == n_present).tolist()]:
        raise ValueError(f"X has only NaN (missing values) in {listed(empty)}: drop what is empty.")


def _has_values(block: Block) -> np.ndarray:
    return count_gaps(block.as_floats(any_order=True).values)[0] < block.n_features


def without_empty(rows: Rows) -> Rows:
    """The rows that have a value."""
    return rows if rows.missing is None else rows.where(_has_values)


def by_completeness(
    values: np.ndarray, on_complete: OfRows, on_gappy: OfRows, X: Table = None
) -> np.ndarray:
    """A result for each row, in order. `on_gappy` is also given the rows with no values.

    This is also the check for an infinity, so `values` may be read with ``finite=False``.
    """
    if is_finite(values):
        return on_complete(values)
    is_gappy = count_gaps(values, column_names(X))[0] > 0
    if is_gappy.all():
        return on_gappy(values)
    usual = on_complete(values[~is_gappy])
    out = np.empty((len(values), *usual.shape[1:]), usual.dtype)
    out[~is_gappy], out[is_gappy] = usual, on_gappy(values[is_gappy])
    return out


def describe_gaps(n_missing: int, n_cells: float | None = None) -> str:
    """A line for a summary, or "" if nothing was missing."""
    if not n_missing:
        return ""
    share = f" ({100 * n_missing / n_cells:.3g}%)" if n_cells else ""
    return f"{n_missing:,} {'cells were' if n_missing > 1 else 'cell was'} missing{share}."


def imputed(X: Table, estimate: OfRows, check_width: Callable[[int], object] = int) -> Table:
    """A copy of a table of numbers, of the same kind, with every gap filled. Dask's is lazy.

    `estimate` is given C-ordered float rows that each have a gap, and returns all of their cells.
    `check_width` is given the number of columns.
    """
    if (cells := frames.bare(X)) is not X:
        return X.copy(data=imputed(cells, estimate, check_width))
    if frames.is_dask(X):
        from untaught._tables.dask_rows import each_block_replaced

        return each_block_replaced(partial(imputed, estimate=estimate, check_width=check_width), X)
    if frames.is_sparse(X):
        check_width(X.shape[-1])
        return _imputed_entries(X, estimate)
    values = as_matrix(X, finite=False, any_order=True)
    check_width(values.shape[1])
    by_row, by_column = count_gaps(values, column_names(X))
    values = np.array(values, order="K")
    for rows in _in_pieces(np.flatnonzero(by_row), values.shape[1]):
        part = np.ascontiguousarray(values[rows])
        values[rows] = np.where(np.isnan(part), estimate(part.copy()), part)
    if frames.is_frame(X) and column_names(X):
        return frames.with_floats(X, {j: values[:, j] for j in np.flatnonzero(by_column).tolist()})
    return np.ma.masked_array(values) if isinstance(X, np.ma.MaskedArray) else values


def _in_pieces(positions: np.ndarray, n_features: int) -> list[np.ndarray]:
    size = max(tuning.BLOCK_BYTES // n_features, 1)  # eight blocks: models group rows by their gaps
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _imputed_entries(X: Table, estimate: OfRows) -> Table:
    """In a sparse table, only a stored NaN is a gap."""
    table = as_csr(X, "X").copy()
    check_finite(table, "X", gaps=True)
    entries = np.flatnonzero(np.isnan(table.data))
    owners = np.searchsorted(table.indptr, entries, side="right") - 1
    for rows in _in_pieces(np.unique(owners), table.shape[1]):
        own = (rows[0] <= owners) & (owners <= rows[-1])
        cells = np.searchsorted(rows, owners[own]), table.indices[entries[own]]
        table.data[entries[own]] = estimate(table[rows].toarray())[cells]
    return type(X)(table)
