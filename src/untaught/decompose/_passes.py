"""Passes over an array that is stored by rows or by columns. None of them copies it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._kernels.decompose import affine, contrast, scatter
from untaught._runtime import tuning
from untaught._runtime.scratch import shard_sums, thread_scratch
from untaught._runtime.threads import shards_for, threads_for
from untaught._tables.arrays import FLOAT32, FLOAT64, aligned_empty, aligned_zeros

WIDEST_VECTOR = 16  # lanes: sums are padded to whole vectors
SHARD_ROWS = 2048  # with fewer rows, clearing and merging a shard's sums would show
ENOUGH_TASKS = 64  # strips of columns are tasks too, and need no sums of their own


class NotFiniteError(ValueError):
    """A pass met a NaN or an infinity, or its result overflowed."""

    @classmethod
    def unless(cls, finite: bool, result: np.ndarray) -> np.ndarray:
        if not finite:
            raise cls(f"The result is too large for {result.dtype}: rescale the data.")
        return result


@dataclass(frozen=True)
class Units:
    """x = center + scale * z for each column, in float64. Where the scale is 0, z is 0."""

    size: int
    center: np.ndarray | None = None
    scale: np.ndarray | None = None

    def terms(self, dtype: DTypeLike) -> np.ndarray:
        """Rows for the kernels: the rounded centre, 1 / scale, what rounding lost, the scale."""
        terms = np.zeros((4, self.size), dtype)
        if self.scale is None:
            terms[1::2] = 1
        else:
            terms[3] = self.scale
            np.divide(1, self.scale, out=terms[1], where=self.scale != 0)
        if self.center is not None:
            terms[0] = self.center
            if terms.dtype != self.center.dtype:
                terms[2] = (terms[0] - self.center) * terms[1]
        return terms

    def of_columns(self, which: slice | np.ndarray) -> "Units":
        center, scale = (None if x is None else x[which] for x in (self.center, self.scale))
        return Units(len(np.empty(self.size)[which]), center, scale)


def padded(size: int) -> int:
    return -(-size // WIDEST_VECTOR) * WIDEST_VECTOR


def _buffers(like: np.ndarray, n_sums: int, row_work: float) -> tuple[np.ndarray, np.ndarray]:
    """Scratch for each thread, and for each shard `n_sums` zeroed rows as wide as `like`."""
    n_rows, n_columns = like.shape
    n_shards, n_threads = 1, threads_for(n_rows * row_work)
    if n_rows >= 2 * SHARD_ROWS:
        strips = -(-n_columns // scatter.STRIP_COLUMNS) * -(-n_sums // scatter.STRIP_COLUMNS)
        most = max(1, min(n_rows // max(SHARD_ROWS, 16 * n_sums), ENOUGH_TASKS // strips))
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
    weights, plain = np.ascontiguousarray(weights, X.dtype), Units(weights.shape[1])
    return _products(weights, plain.terms(X.dtype), X, units.terms(X.dtype))[0]


def contrast_sums(Z: np.ndarray, unmixing: np.ndarray, fun: str) -> tuple[np.ndarray, np.ndarray]:
    """g(Y).T @ Z and the sums of the columns of g'(Y), where Y = Z @ unmixing.T. Z is row-major."""
    (n_samples, size), width = Z.shape, padded(Z.shape[1])
    row_work = 2 * size * (width + 4 * tuning.READ_COST)
    out = shard_sums(shards_for(n_samples, row_work, 8 * width**2), width + 1, width)
    scratch = thread_scratch(threads_for(n_samples * row_work), width * contrast.SCRATCH, Z.dtype)
    terms, kind = Units(size).terms(Z.dtype), contrast.CONTRASTS[fun]
    contrast.contrast_sums(Z, Z.T, terms, unmixing.astype(Z.dtype), kind, scratch, out)
    total = np.add.reduce(out)
    return total[:size, :size], total[width, :size]


@dataclass(frozen=True)
class Affine:
    """Rows go from the `source` units to standard ones, through `matrix`, and into `target`."""

    source: Units
    matrix: np.ndarray  # outputs × inputs
    target: Units

    @property
    def row_work(self) -> int:
        return self.matrix.size + 2 * tuning.READ_COST * sum(self.matrix.shape)

    @np.errstate(over="ignore", invalid="ignore")
    def apply(self, X: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The image of each row, in the type of X."""
        if out is None:
            out = np.empty((len(X), len(self.matrix)), X.dtype)
        n_shards, terms = shards_for(len(X), self.row_work), self.target.terms(X.dtype)
        finite = affine.project(*self._operands(X), terms, n_shards, self._scratch(X), out)
        if not finite and self._exceeds(X.dtype):
            out[:] = self.apply(X.astype(FLOAT64))
            finite = bool(np.isfinite(out).all())
        return NotFiniteError.unless(finite, out)

    @np.errstate(over="ignore", invalid="ignore")
    def misfit(
        self, X: np.ndarray, truth: np.ndarray, weights: np.ndarray, out: np.ndarray
    ) -> np.ndarray:
        """The mean square of each image's misses of its `truth`: standardised, times `weights`."""
        terms = self.target.terms(X.dtype)
        terms[3] = weights
        finite = affine.misfit(*self._operands(X), truth.T, terms, self._scratch(X), out)
        if not finite and self._exceeds(X.dtype):
            wide = X.astype(FLOAT64), truth.astype(FLOAT64)
            out[:] = self.misfit(*wide, weights, np.empty(len(X)))
            finite = bool(np.isfinite(out).all())
        return NotFiniteError.unless(finite, out)

    def _exceeds(self, dtype: np.dtype) -> bool:
        """Whether float32 cannot hold the map's own numbers, such as a subnormal's inverse."""
        parts = self.source.terms(dtype), self.matrix.astype(dtype), self.target.terms(dtype)
        return dtype == FLOAT32 and not all(np.isfinite(part).all() for part in parts)

    def _operands(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix = self.matrix.astype(X.dtype, copy=False)
        if matrix.shape != (self.target.size, X.shape[1]) or X.shape[1] != self.source.size:
            raise ValueError("The shape of the model's components was changed: fit it again.")
        return X.T, self.source.terms(X.dtype), matrix

    def _scratch(self, X: np.ndarray) -> np.ndarray:
        return aligned_empty((threads_for(len(X) * self.row_work), affine.SCRATCH), X.dtype)
