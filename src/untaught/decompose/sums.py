"""Sums over an array that is stored by rows or by columns. None of them copies it."""

from functools import partial

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.decompose import contrast, scatter
from untaught._runtime import tuning
from untaught._runtime.passes import Passes
from untaught._runtime.scratch import (
    aligned_empty,
    aligned_zeros,
    padded,
)
from untaught._runtime.threads import shards_for, threads_for
from untaught._tables.arrays import as_floats
from untaught._tables.units import Units


def _buffers(like: np.ndarray, n_sums: int, row_work: float) -> tuple[np.ndarray, np.ndarray]:
    """Scratch for each thread, and for each shard `n_sums` zeroed rows as wide as `like`."""
    n_rows, n_columns = like.shape
    n_shards, n_threads = 1, threads_for(n_rows * row_work)
    if n_rows >= 2 * tuning.SCATTER_SHARD_ROWS:
        strips = -(-n_columns // scatter.STRIP_COLUMNS) * -(-n_sums // scatter.STRIP_COLUMNS)
        shard_rows = max(tuning.SCATTER_SHARD_ROWS, 16 * n_sums)
        most = max(1, min(n_rows // shard_rows, tuning.SCATTER_TASKS // strips))
        n_shards = min(shards_for(n_rows, row_work), 1 << (most.bit_length() - 1))
    shape = (n_shards, n_sums, padded(n_columns))
    check_memory(8 * n_shards * n_sums * shape[2], f"A matrix of {n_sums} × {n_columns} products")
    sums = aligned_zeros(shape, np.float64)
    return aligned_empty((n_threads, scatter.SCRATCH), like.dtype), sums


def _products(
    A: np.ndarray, a_terms: np.ndarray, B: np.ndarray, b_terms: np.ndarray, by_row: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    n_a, n_b = A.shape[1], B.shape[1]
    row_work = n_b * (n_a / (2 if A is B else 1) + 2 * tuning.READ_COST)
    scratch, out = _buffers(B, -(-n_a // 4) * 4 + 1, row_work)
    scatter.cross_products(A, a_terms, B, b_terms, A is B, by_row, scratch, out)
    return out[0, :n_a, :n_b], out[0, -1, :n_b]


def scatter_sums(X: np.ndarray, units: Units) -> tuple[np.ndarray, np.ndarray]:
    """Z.T @ Z and the sums of the columns of Z, which is X in standard units."""
    terms = units.terms(X.dtype)
    return _products(X, terms, X, terms)


def square_sums(X: np.ndarray, units: Units) -> tuple[np.ndarray, np.ndarray]:
    """The sums of the columns of Z * Z and of Z."""
    scratch, out = _buffers(X, 2, 2 * tuning.READ_COST * X.shape[1])
    scatter.column_squares(X, units.terms(X.dtype), scratch, out)
    return out[0, 0, : X.shape[1]], out[0, 1, : X.shape[1]]


def column_ranges(X: np.ndarray) -> np.ndarray:
    """Two rows: the least and the greatest value of each column."""
    if not X.flags.c_contiguous:  # NumPy is fast along columns only
        return np.array([X.min(axis=0), X.max(axis=0)])
    ranges = X[[0, 0]]
    scatter.widen_ranges(X, *ranges)
    return ranges


def gram_matrix(X: np.ndarray, units: Units) -> np.ndarray:
    """Z @ Z.T."""
    columns, terms = X.T, units.terms(X.dtype)
    return _products(columns, terms, columns, terms, by_row=True)[0]


def weighted_sums(weights: np.ndarray, X: np.ndarray, units: Units) -> np.ndarray:
    """weights.T @ Z."""
    weights, plain = as_floats(weights, "weights", X.dtype, any_order=True), Units(weights.shape[1])
    return _products(weights, plain.terms(X.dtype), X, units.terms(X.dtype))[0]


def row_products(vectors: np.ndarray, X: np.ndarray, units: Units) -> np.ndarray:
    """vectors @ Z.T, in shards of columns, for a table with too few rows to share out."""
    vectors, plain = as_floats(vectors, "vectors", X.dtype), Units(units.size).terms(X.dtype)
    return _products(vectors.T, plain, X.T, units.terms(X.dtype), by_row=True)[0]


def contrast_passes(n_samples: int, size: int, dtype: np.dtype) -> Passes:
    row_work = 2 * size * (padded(size) + 4 * tuning.READ_COST)
    return Passes(n_samples, row_work, padded(size) * contrast.SCRATCH, dtype)


def contrast_sums(
    passes: Passes, Z: np.ndarray, unmixing: np.ndarray, fun: str
) -> tuple[np.ndarray, np.ndarray]:
    """g(Y).T @ Z and the sums of the columns of g'(Y), where Y = Z @ unmixing.T. Z is row-major."""
    size, width, kind = Z.shape[1], padded(Z.shape[1]), contrast.CONTRASTS[fun]
    operands = Z, Z.T, Units(size).terms(Z.dtype), unmixing.astype(Z.dtype), kind
    total = passes.sum(partial(contrast.contrast_sums, *operands), len(Z), (width + 1, width))
    return total[: len(unmixing), :size], total[width, : len(unmixing)]
