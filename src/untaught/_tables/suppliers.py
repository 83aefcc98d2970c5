"""Who supplies a table's rows: memory, slices of a file or of a large table, or Dask."""

import mmap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from untaught._runtime import tuning
from untaught._tables import frames
from untaught._tables.arrays import FLOAT32, FLOAT64, as_floats, as_matrix, as_weights, check_finite
from untaught._tables.frames import Table, column_names, is_dask
from untaught._tables.rows import MEMORY_FLOOR, Block, Rows
from untaught._tables.streams import Slices, Stream, joined


def is_streamed(X: Table) -> bool:
    """Whether X is on Dask, in a file of several blocks, or too large to convert to floats."""
    if is_dask(X):
        return True
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or (as_doubles := 8 * shape[0] * shape[1]) <= tuning.BLOCK_BYTES:
        return False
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


def open_stream(X: Table, sample_weight: Any = None, *, survey: bool = True) -> Stream:
    """The blocks of a table that `is_streamed`, with their cells as the user stores them.

    Without a `survey`, a Dask array of numbers is taken to be what it declares, which saves a pass.
    """
    if is_dask(X := frames.bare(X)):
        from untaught._tables.dask_rows import DaskRows

        return DaskRows.of(X, sample_weight, survey)
    spare_bytes = tuning.FILE_SHARE * X.nbytes if _is_mapped(X) else MEMORY_FLOOR / 2
    return Slices.of(X, as_weights(sample_weight, len(X)), spare_bytes)


def read_rows(
    X: Table,
    sample_weight: Any = None,
    dtype: DTypeLike | None = None,
    *,
    finite: bool = True,
    any_order: bool = False,
) -> Rows:
    """The rows of any table, as floats. The options are those of `as_matrix`."""
    if not is_streamed(X):
        values = as_matrix(X, "X", dtype, finite=finite, any_order=any_order)
        rows = Block(values, as_weights(sample_weight, len(values)))
        rows.converted = values is not X
        return rows
    stream = open_stream(X, sample_weight, survey=finite or not any_order)
    natural = FLOAT32 if stream.declared().as_floats().dtype == FLOAT32 else FLOAT64
    floats: Rows = stream.as_floats(dtype or natural, any_order)
    if stream.plain is False:  # converting such blocks takes too long to repeat
        floats = floats.kept()
    if finite and not (stream.plain and floats.dtype in (natural, FLOAT64)):
        check_rows(floats, column_names(X))
    return floats


def narrowed(rows: Rows) -> Rows:
    return rows.narrowed()


def check_rows(rows: Rows, columns: Sequence[Hashable] | None = None) -> None:
    """Raise an error that locates a NaN or an infinity."""
    list(rows.each(lambda block: check_finite(block.values, "X", columns)))


def count_rows(X: Table) -> int:
    """The length of any table, which Dask may have to compute."""
    if is_dask(X):
        return open_stream(X, survey=False).n_samples
    return X.shape[0] if hasattr(X, "shape") else len(X)


def rows_at(X: Table, positions: np.ndarray) -> Table:
    """Some rows of any table, in memory and as it stores them, with its names."""
    if (cells := frames.bare(X)) is not X:
        return frames.like(X, rows_at(cells, positions))
    if is_dask(X):
        return open_stream(X, survey=False).stored_rows(positions)
    if frames.is_sparse(X):
        return X.tocsr()[positions]
    is_table = frames.is_frame(X) or isinstance(X, np.ndarray)
    return frames.take_rows(X if is_table else frames.cells_of(X), positions)


def for_each_row(function: Callable[[Any], np.ndarray], X: Table, trial_cell: int = 1) -> Any:
    """``function(X)``, block by block if the table `is_streamed`.

    Dask's result is lazy. A row of trial cells, which must be valid, gives its shape and type.
    """
    if not is_streamed(X):
        return function(X)
    if (cells := frames.bare(X)) is not X:  # the blocks of a DataArray get its names back
        template = frames.like(X, np.empty((0, *X.shape[1:])))
        return for_each_row(lambda block: function(frames.like(template, block)), cells, trial_cell)
    if is_dask(X):
        from untaught._tables.dask_rows import lazily

        return lazily(function, X, trial_cell)
    return joined(open_stream(X).each(lambda block: function(block.values)), len(X))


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
