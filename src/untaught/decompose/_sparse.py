"""Principal axes of a sparse table, which is centred without being formed.

    Z @ V = X @ (V / scale) - center @ (V / scale)

That difference cancels in a column whose mean is far from 0. But such a column has few zeros, so it
is centred in a copy instead, at little cost.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import get_blas_funcs, qr
from scipy.sparse import csr_array

from untaught._checks.memory import check_memory
from untaught._kernels.decompose import entries
from untaught._runtime import tuning
from untaught._runtime.blas import blas_threads_for, one_blas_thread
from untaught._runtime.scratch import CACHE_LINE, aligned_empty, in_lines
from untaught._runtime.threads import threads_for
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Block, BlockCache, Rows
from untaught._tables.units import Units
from untaught.decompose._lanczos import basis_size, block_size, leading_pairs, may_lack_copies
from untaught.decompose._routes import PRECISION, Routes
from untaught.decompose._solvers import Pairs

FAR = 2  # standard deviations: a column whose mean is further from 0 is over 80% full
MOST_STEPS = 2000  # of Lanczos


def multiply(
    X: csr_array, matrix: np.ndarray, start: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """start + X @ matrix, for operands from `in_lines`. `out` may have fewer columns."""
    out = aligned_empty((X.shape[0], matrix.shape[1]), matrix.dtype) if out is None else out
    n_threads = threads_for(2 * tuning.READ_COST * X.nnz * matrix.shape[1])
    entries.multiply(X.data, X.indices, X.indptr, matrix, start, out, n_threads)
    return out


@dataclass(frozen=True)
class Centring:
    """Z = (shifted(X) - rest) * inverse."""

    far: csr_array  # one row: the centres that are subtracted in a copy
    rest: np.ndarray
    inverse: np.ndarray

    @classmethod
    def of(cls, units: Units, variances: np.ndarray, lost: np.ndarray | float = 0) -> Self:
        """`lost` is what rounding took from the centres."""
        center, inverse = units.terms(FLOAT64)[:2]
        far = center * (np.abs(center) > FAR * np.sqrt(variances))
        return cls(csr_array(far[None]), center - far + lost, inverse)

    def shifted(self, X: csr_array) -> csr_array:
        return X - self.far[np.zeros(X.shape[0], np.intp)] if self.far.nnz else X

    def operands(self, vectors: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Those with which `multiply` gives Z @ vectors.T from shifted rows."""
        weights = vectors * self.inverse
        return in_lines(weights.T, dtype), in_lines(-np.einsum("ij,j", weights, self.rest), dtype)

    def weighted_sums(self, weights: np.ndarray, transposed: csr_array, count: int) -> np.ndarray:
        """The first rows of weights.T @ Z, from the shifted rows' transpose."""
        totals = np.einsum("ij->j", weights, dtype=FLOAT64).astype(weights.dtype)
        sums = multiply(transposed, weights, np.zeros_like(totals)).T
        sums = get_blas_funcs("ger", [sums])(-1, totals, self.rest, a=sums, overwrite_a=True)
        return sums[:count] if (self.inverse == 1).all() else sums[:count] * self.inverse


class SparseProjection:
    """A fitted PCA's view of new sparse rows."""

    def __init__(self, units: Units, variances: np.ndarray, vectors: np.ndarray) -> None:
        self.centring, self.count = Centring.of(units, variances), len(vectors)
        self.operands = self.centring.operands(vectors, FLOAT64)

    def codes(self, X: csr_array) -> np.ndarray:
        return multiply(self.centring.shifted(X), *self.operands)[:, : self.count]

    def residuals(self, X: csr_array, codes: np.ndarray) -> np.ndarray:
        """The squared lengths that orthonormal vectors leave."""
        X, rest, weights = self.centring.shifted(X), self.centring.rest, self.centring.inverse**2
        excess = csr_array((X.data * (X.data - 2 * rest[X.indices]), X.indices, X.indptr), X.shape)
        return (excess @ weights + rest**2 @ weights - np.square(codes).sum(axis=1)).clip(0)


class SparseRoutes(Routes):
    def find(self, rows: Rows) -> Pairs | None:
        """The axes, or None if dense blocks would be as quick, or are needed for their accuracy."""
        self.centring = self._centring_of(np.s_[:])
        size, n_samples = len(self.varying), rows.n_samples
        smaller = min(size, n_samples) if rows.resident else size
        count = self.needed if isinstance(self.wanted, int) else 8
        while smaller >= max(4 * basis_size(count, 8), tuning.SPARSE_LANCZOS_SIZE):
            with one_blas_thread:
                values, vectors = self._leading(rows, count, by_rows=smaller < size)
            lacking = self.wanted * self.total - values.sum()
            if isinstance(self.wanted, int) or len(values) < count or lacking <= 0:
                return self._without_rounding(values, self._widen(vectors))
            count += max(count // 2, int(1.5 * lacking / values[-1]))  # later ones are smaller
        (n_entries,) = rows.add_up(lambda block: (block.values.nnz,))
        if n_entries > tuning.SPARSE_PRODUCTS_DENSITY * n_samples * size:
            return None
        check_memory(24 * smaller**2, f"A matrix of {smaller} x {smaller} products")
        with blas_threads_for(smaller):
            return (self.by_rows if smaller < size else self.by_columns)(rows, FLOAT64)

    def _centring_of(self, columns: slice | np.ndarray) -> Centring:
        moments, units = self.moments, self.units.of_columns(columns)
        lost = moments.origin - moments.mean + moments.offset
        return Centring.of(units, moments.variances[columns], lost[columns])

    def _leading(self, rows: Rows, count: int, by_rows: bool) -> Pairs:
        """By Lanczos, in the columns that vary."""
        varying, centring = self.varying, self.centring
        if len(varying) < self.size:
            rows = rows.apply(lambda block: Block(block.values[:, varying]))
            centring = self._centring_of(varying)
        table, size = _Table(rows, centring, self.total), len(varying)
        apply, size = (table.times_gram, rows.n_samples) if by_rows else (table.times_scatter, size)
        squares, pairs = self.moments.squares[varying], None
        if rows.dtype == FLOAT32 and squares.min() > 1e-20 and squares.max() < 1e20:
            pairs = _trusted_pairs(apply, size, count, FLOAT32)
        if not pairs or len(pairs[0]) < count:
            pairs = _all_pairs(apply, size, count)
        values, vectors = pairs
        if by_rows:
            vectors = table.weigh(vectors, FLOAT64)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            if values[-1] < PRECISION[FLOAT64].trusted * values[0]:  # they took up the first ones
                vectors = qr(vectors.T, mode="economic", check_finite=False)[0].T
        return values * self.total, vectors

    def _scatter(self, rows: Rows) -> np.ndarray:
        shifted, varying, rest = self.centring.shifted, self.varying, self.centring.rest

        def products(block: Block) -> tuple[np.ndarray]:
            X = shifted(block.values)[:, varying].astype(FLOAT64)
            return ((X.T @ X).toarray(),)

        scatter = rows.add_up(products)[0] - rows.n_samples * np.outer(rest[varying], rest[varying])
        return scatter * np.outer(*[self.centring.inverse[varying]] * 2)

    def _gram(self, rows: Rows, dtype: np.dtype) -> np.ndarray:
        X = csr_array(self.centring.shifted(rows.gathered().values) * self.centring.inverse)
        return (X @ X.T).toarray()

    def _weigh_rows(self, rows: Rows, dtype: np.dtype, weights: np.ndarray) -> np.ndarray:
        return _Table(rows, self.centring, 1).weigh(weights, dtype)

    def _projection(self, axes: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        centring, operands = self.centring, self.centring.operands(axes, axes.dtype)
        return lambda X: multiply(centring.shifted(X), *operands, np.empty((X.shape[0], len(axes))))


class _Table:
    """Products with Z, over `total`. Each block keeps its shifted rows, and their transpose."""

    def __init__(self, rows: Rows, centring: Centring, total: float) -> None:
        self.rows, self.centring, self.total = rows, centring, total
        self.caches = BlockCache()

    def times_scatter(self, vectors: np.ndarray, dtype: np.dtype) -> np.ndarray:
        operands, centring = self.centring.operands(vectors / self.total, dtype), self.centring
        count = len(vectors)

        def work(block: Block, cache: BlockCache) -> tuple[np.ndarray]:
            X, transposed = _forms(centring, block, cache)
            return (centring.weighted_sums(multiply(X, *operands), transposed, count),)

        return self.rows.add_up(work, self.caches)[0]

    def weigh(self, weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
        transposed = _forms(self.centring, self.rows.gathered(), self.caches)[1]
        return self.centring.weighted_sums(in_lines(weights.T, dtype), transposed, len(weights))

    def times_gram(self, weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
        operands = self.centring.operands(self.weigh(weights / self.total, dtype), dtype)
        X = _forms(self.centring, self.rows.gathered(), self.caches)[0]
        return multiply(X, *operands).T[: len(weights)]


def _forms(centring: Centring, block: Block, cache: BlockCache) -> tuple[csr_array, csr_array]:
    if "forms" not in cache:
        X = centring.shifted(block.values).astype(block.dtype, copy=False)
        cache["forms"] = X, X.T.tocsr()
    return cache["forms"]


def _trusted_pairs(
    apply: Callable[..., np.ndarray], size: int, count: int, dtype: np.dtype
) -> Pairs:
    """As many of the leading pairs as `dtype` can vouch for, of a map whose values sum to 1."""
    precision, line = PRECISION[dtype], CACHE_LINE // dtype.itemsize
    limits = precision.tolerance, MOST_STEPS, dtype, precision.trusted, precision.resolution**2
    for width in line, max(line, block_size(count)):
        pairs = leading_pairs(partial(apply, dtype=dtype), size, count, width, *limits)
        if not pairs:
            raise np.linalg.LinAlgError("The eigenvalues did not converge.")
        values, vectors = pairs
        if not may_lack_copies(values, width, precision.tolerance):
            break
    return values, vectors


def _all_pairs(apply: Callable[..., np.ndarray], size: int, count: int) -> Pairs:
    """The pairs that have been found are projected out, until the rest are only rounding."""
    values, vectors = np.zeros(0), np.zeros((0, size))

    def deflated(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        images = apply(rows - rows @ vectors.T @ vectors, dtype)
        return images - images @ vectors.T @ vectors

    while len(values) < count:
        more, others = _trusted_pairs(
            deflated if len(values) else apply, size, count - len(values), FLOAT64
        )
        if not len(more):
            break
        values, vectors = np.concatenate([values, more]), np.vstack([vectors, others])
    return values, vectors
