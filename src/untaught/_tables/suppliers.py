"""Who supplies a table's rows: memory, slices of a file or of a large table, or Dask."""

import mmap
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from untaught._runtime import tuning
from untaught._tables import frames
from untaught._tables.arrays import (
    FLOAT32,
    FLOAT64,
    as_floats,
    as_matrix,
    as_weights,
    check_finite,
    check_table_shape,
    is_finite,
    is_narrow,
    refuse_categories,
)
from untaught._tables.frames import Table, column_names, is_dask
from untaught._tables.gaps import find_gaps
from untaught._tables.rows import MEMORY_FLOOR, Block, Rows
from untaught._tables.sparse import as_csr
from untaught._tables.streams import Slices, Stream, joined


def is_streamed(X: Table, *, sparse: bool = False, narrow: bool = False) -> bool:
    """Whether X is on Dask, in a file of several blocks, or too large to convert to dense floats.

    The options are those of `as_matrix`: such tables need no conversion.
    """
    if type(X) is np.ndarray and 8 * X.size <= tuning.BLOCK_BYTES:
        return False
    if is_dask(X):
        return True
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or (as_doubles := 8 * shape[0] * shape[1]) <= tuning.BLOCK_BYTES:
        return False
    if frames.is_sparse(X):
        return not sparse and as_doubles > tuning.DENSE_BYTES
    if narrow and is_narrow(X):
        return _is_mapped(X)
    if isinstance(X := frames.bare(X), np.ndarray):
        if X.dtype.char in "fe":
            as_doubles //= 2
        return _is_mapped(X) or as_doubles > max(tuning.CONVERTED_BYTES, X.nbytes)
    if as_doubles <= tuning.CONVERTED_BYTES or not frames.is_frame(X):
        return False
    converted = as_floats(frames.take_rows(X, slice(1)), "X").nbytes * shape[0]
    return converted > max(tuning.CONVERTED_BYTES, 1.5 * frames.stored_bytes(X))


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def open_stream(
    X: Table, sample_weight: Any = None, *, survey: bool = True, sparse: bool = False
) -> Stream:
    """The blocks of a table that `is_streamed`, with their cells as the user stores them.

    Without a `survey`, a Dask array of numbers is taken to be what it declares, which saves a pass.
    Unless they are to stay `sparse`, blocks are small enough to be made dense.
    """
    if is_dask(X := frames.bare(X)):
        from untaught._tables.dask_rows import DaskRows

        stream: Stream = DaskRows.of(X, sample_weight, survey)
    else:
        spare_bytes = tuning.FILE_SHARE * X.nbytes if _is_mapped(X) else MEMORY_FLOOR / 2
        table = as_csr(X, "X") if frames.is_sparse(X) else X
        stream = Slices.of(table, as_weights(sample_weight, X.shape[0]), spare_bytes)
    return stream if sparse else stream.cut_for_dense()


def read_rows(
    X: Table,
    sample_weight: Any = None,
    dtype: DTypeLike | None = None,
    *,
    finite: bool = True,
    any_order: bool = False,
    gaps: bool = False,
    sparse: bool = False,
    narrow: bool = False,
    check_types: bool = True,
) -> Rows:
    """The rows of any table, as floats. The options are those of `as_matrix`, and `check_types`.

    That refuses unordered categoricals, and takes too long for each small batch.
    """
    if check_types and type(X) is not np.ndarray:
        refuse_categories(X)
    if is_streamed(X, sparse=sparse, narrow=narrow):
        stream = open_stream(X, sample_weight, survey=finite or not any_order, sparse=sparse)
        rows, checked = _converted(stream, dtype, any_order, sparse, narrow)
    else:
        if sparse and frames.is_sparse(X):
            check_table_shape(X.shape, "X")
            values = as_csr(X, "X", dtype)
        else:
            values = as_matrix(X, "X", dtype, finite=False, any_order=any_order, narrow=narrow)
        rows = block = Block(values, as_weights(sample_weight, values.shape[0]))
        block.converted = values is not X
        if not (finite or block.sparse) or (checked := is_finite(values)):
            return block
    if checked or not (finite or rows.sparse):
        return rows
    if gaps:
        return find_gaps(rows, X)
    check_rows(rows, column_names(X))
    return rows


def _converted(
    stream: Stream, dtype: DTypeLike | None, any_order: bool, sparse: bool, narrow: bool
) -> tuple[Rows, bool]:
    """A stream's blocks as kernels read them, and whether they are known to be finite."""
    if narrow and is_narrow(stream.example.values):
        as_stored = stream.apply(_row_major)
        if stream.example.values.dtype.kind != "f" or all(
            as_stored.each(lambda block: is_finite(block.values))
        ):
            return as_stored, True
    natural = FLOAT32 if stream.declared().as_floats().dtype == FLOAT32 else FLOAT64
    if sparse and stream.sparse:
        return stream.apply(partial(Block.as_csr, dtype=dtype or natural)).kept(), False
    floats = stream.as_floats(dtype or natural, any_order)
    if stream.plain is False:  # converting such blocks takes too long to repeat
        return floats.kept(), False
    return floats, bool(stream.plain) and floats.dtype in (natural, FLOAT64)


def _row_major(block: Block) -> Block:
    return Block(np.ascontiguousarray(block.values), block.weights)


def check_rows(rows: Rows, columns: Sequence[Hashable] | None = None) -> None:
    """Raise an error that locates a NaN or an infinity."""
    list(rows.each(lambda block: check_finite(block.values, "X", columns)))


def count_rows(X: Table) -> int:
    """The length of any table, which Dask may have to compute."""
    if is_dask(X):
        return open_stream(X, survey=False, sparse=True).n_samples
    return X.shape[0] if hasattr(X, "shape") else len(X)


def rows_at(X: Table, positions: np.ndarray) -> Table:
    """Some rows of any table, in memory and as it stores them, with its names."""
    if (cells := frames.bare(X)) is not X:
        return frames.like(X, rows_at(cells, positions))
    if is_dask(X):
        return open_stream(X, survey=False, sparse=True).stored_rows(positions)
    is_table = frames.is_frame(X) or frames.is_sparse(X) or isinstance(X, np.ndarray)
    return frames.take_rows(X if is_table else frames.cells_of(X), positions)


def for_each_row(
    function: Callable[[Table], np.ndarray], X: Table, trial_cell: int = 1, **options: bool
) -> Any:
    """``function(X)``, block by block if the table `is_streamed` with these options.

    Dask's result is lazy. A row of trial cells, which must be valid, gives its shape and type.
    """
    if not is_streamed(X, **options):
        return function(X)
    if (cells := frames.bare(X)) is not X:  # the blocks of a DataArray get its names back
        template = frames.like(X, np.empty((0, *X.shape[1:])))
        return for_each_row(
            lambda block: function(frames.like(template, block)), cells, trial_cell, **options
        )
    if is_dask(X):
        from untaught._tables.dask_rows import lazily

        return lazily(partial(for_each_row, function, **options), X, trial_cell)
    return joined(open_stream(X).each(lambda block: function(block.values)), X.shape[0])


def weighted_total(numbers: Any, sample_weight: Any) -> tuple[float, float]:
    """The weighted sum of a number for each row, which may be lazy, and the sum of the weights."""

    def totals(block: Block) -> tuple[float, float]:
        return float(block.weigh(block.values[:, 0]).sum(dtype=FLOAT64)), block.total_weight

    if is_dask(numbers):
        rows: Rows = open_stream(numbers[:, None], sample_weight, survey=False)
    else:
        rows = Block(numbers[:, None], as_weights(sample_weight, len(numbers)))
    total, weight = rows.sum(totals, 1)
    return total, weight
