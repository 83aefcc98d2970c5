"""Who supplies a table's rows: memory, slices of a file or of a large table, or Dask."""

import mmap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from untaught._tables import streams
from untaught._tables.arrays import (
    FLOAT32,
    FLOAT64,
    as_floats,
    as_matrix,
    as_weights,
    check_finite,
    column_names,
    is_from,
)
from untaught._tables.rows import MEMORY_FLOOR, Rows
from untaught._tables.streams import Slices, Stream, joined

CONVERTED_BYTES = 7 / 8 * MEMORY_FLOOR  # a larger float copy of narrow numbers leaves no room
FILE_SHARE = 1 / 6  # of a file's size, for memos: little enough for a file of twice the memory


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_streamed(X: Any) -> bool:
    """Whether X is on Dask, in a file of several blocks, or too large to convert to floats."""
    if is_dask(X):
        return True
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or (as_doubles := 8 * shape[0] * shape[1]) <= streams.BLOCK_BYTES:
        return False
    if isinstance(X, np.ndarray):
        if X.dtype.char in "fe":
            as_doubles //= 2
        return _is_mapped(X) or as_doubles > max(CONVERTED_BYTES, X.nbytes)
    if as_doubles <= CONVERTED_BYTES or column_names(X) is None:
        return False
    n_bytes = X.memory_usage().sum() if is_from(X, "pandas", "DataFrame") else X.estimated_size()
    return as_floats(X.head(1), "X").nbytes * shape[0] > max(CONVERTED_BYTES, 1.5 * n_bytes)


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def open_stream(X: Any, sample_weight: Any = None, *, survey: bool = True) -> Stream:
    """The blocks of a table that `is_streamed`, with their cells as the user stores them.

    Without a `survey`, a Dask array of numbers is taken to be what it declares, which saves a pass.
    """
    if is_dask(X):
        from untaught._tables.dask_rows import DaskRows

        return DaskRows.of(X, sample_weight, survey)
    spare_bytes = FILE_SHARE * X.nbytes if _is_mapped(X) else MEMORY_FLOOR / 2
    return Slices.of(X, as_weights(sample_weight, len(X)), spare_bytes)


def read_rows(
    X: Any,
    sample_weight: Any = None,
    dtype: DTypeLike | None = None,
    *,
    finite: bool = True,
    any_order: bool = False,
) -> Rows:
    """The rows of any table, as floats. The options are those of `as_matrix`."""
    if not is_streamed(X):
        values = as_matrix(X, "X", dtype, finite=finite, any_order=any_order)
        rows = Rows(values, as_weights(sample_weight, len(values)))
        rows.converted = values is not X
        return rows
    stream = open_stream(X, sample_weight, survey=finite or not any_order)
    # Partitions of a DataFrame can differ in type, so the one that it declares decides.
    declared = X._meta if is_dask(X) else stream.example.values
    natural = FLOAT32 if as_floats(declared, "X").dtype == FLOAT32 else FLOAT64
    rows = stream.apply(partial(_as_floats, dtype or natural, any_order))
    plain = getattr(stream, "plain", None)
    if plain is False:  # converting such blocks takes too long to repeat
        rows = rows.kept()
    if finite and not (plain and rows.dtype in (natural, FLOAT64)):
        check_rows(rows, column_names(X))
    return rows


def _as_floats(dtype: DTypeLike, any_order: bool, block: Rows) -> Rows:
    return Rows(as_floats(block.values, "X", dtype, any_order=any_order), block.weights)


def narrowed(rows: Stream) -> Stream:
    """For exact kernels: the same numbers, in float32 if that holds their stored type."""
    if len(rows.steps) != 1 or getattr(convert := rows.steps[0], "func", None) is not _as_floats:
        return rows

    def step(block: Rows) -> Rows:
        fits = np.can_cast(getattr(block.values, "dtype", FLOAT64), FLOAT32)
        return _as_floats(FLOAT32, False, block) if fits else convert(block)

    return replace(rows, steps=(step,))


def check_rows(rows: Rows, columns: Sequence[Any] | None = None) -> None:
    """Raise an error that locates a NaN or an infinity."""
    list(rows.each(lambda block: check_finite(block.values, "X", columns)))


def for_each_row(function: Callable[[Any], np.ndarray], X: Any, trial_cell: int = 1) -> Any:
    """``function(X)``, block by block, for a table that `is_streamed`.

    Dask's result is lazy. A row of trial cells, which must be valid, gives its shape and type.
    """
    if is_dask(X):
        from untaught._tables.dask_rows import lazily

        return lazily(function, X, trial_cell)
    return joined(open_stream(X).each(lambda block: function(block.values)), len(X))


def weighted_total(numbers: Any, sample_weight: Any) -> tuple[float, float]:
    """The weighted sum of a number for each row, which may be lazy, and the sum of the weights."""

    def totals(block: Rows) -> tuple[float, float]:
        return float(block.weigh(block.values[:, 0]).sum(dtype=FLOAT64)), block.total_weight

    if is_dask(numbers):
        rows: Rows = open_stream(numbers[:, None], sample_weight, survey=False)
    else:
        rows = Rows(numbers[:, None], as_weights(sample_weight, len(numbers)))
    total, weight = rows.sum(totals, 1)
    return total, weight
