"""Eigenvalue and singular value solvers. Values come largest first, and vectors as rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack, qr

from untaught._runtime import tuning
from untaught._runtime.tasks import abandonable

Pairs = tuple[np.ndarray, np.ndarray]

GRADED = 10  # columns whose norms differ by more than this may need Jacobi's method


def _factorised(solve: Callable[[np.ndarray], Any], matrix: np.ndarray) -> Any:
    is_long = matrix.size * min(matrix.shape) >= tuning.LAPACK_LONG_WORK
    return abandonable(partial(solve, matrix)) if is_long else solve(matrix)


def eigenpairs(matrix: np.ndarray, count: int) -> Pairs:
    """At least the leading `count` pairs of a symmetric matrix, each to 1e-16 of the largest."""
    size = len(matrix)
    if count * tuning.EIGEN_SUBSET_RATIO < size < tuning.EIGEN_LONG_SUBSET:
        values, vectors, found, _, failed = lapack.dsyevr(
            matrix.T, range="I", il=size - count + 1, iu=size, lower=True
        )
        if found == count and not failed:
            return values[count - 1 :: -1], vectors.T[::-1]
    if size < tuning.EIGEN_LARGE:  # SciPy's call is the quicker, and NumPy's releases the GIL
        values, vectors, failed = lapack.dsyevd(matrix.T, lower=True)
        if failed:
            raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    else:
        values, vectors = _factorised(np.linalg.eigh, matrix.T)
    return values[::-1], vectors.T[::-1]


def singular_pairs(matrix: np.ndarray, count: int) -> Pairs:
    """Singular values and right vectors. The first `count` are accurate however columns are scaled.

    The usual method errs by 1e-16 of the largest value. One-sided Jacobi (Drmač and Veselić 2008)
    is several times slower, and errs by no more than rounding each column would.
    """
    tall = matrix.shape[0] >= matrix.shape[1]
    upright = matrix if tall else matrix.T
    left, values, right = _factorised(partial(np.linalg.svd, full_matrices=False), upright)
    norms = np.linalg.norm(matrix, axis=0)
    if values[:count][-1] > 1e-7 * values[0] or norms.max() < GRADED * norms.min():
        return np.where(values > 1e-14 * values[0], values, 0), right if tall else left.T
    del left, right
    values, left, right, scale, _, failed = lapack.dgejsv(upright, joba=2, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("The singular values did not converge.")
    return values * (scale[0] / scale[1]), (right if tall else left).T


def wide_singular_pairs(
    read: Callable[[np.ndarray], np.ndarray],
    norms: np.ndarray,
    n_rows: int,
    count: int,
    dtype: np.dtype,
) -> Pairs:
    """As `singular_pairs`, of a matrix with columns of these `norms`, of which `read` gives some.

    Each strip of columns is R.T @ Q.T. The triangles side by side have the singular values of the
    whole, and each Q, made again, carries their vectors back. Taking the largest columns first,
    and pivoting, keeps the digits of the small ones (Cox and Higham 1998).
    """
    order = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
    width = max(math.isqrt(n_rows * len(order)), 4 * n_rows, tuning.QR_STRIP_VALUES // n_rows)
    strips = np.split(order, range(width, len(order), width))

    def factor(columns: np.ndarray, mode: str) -> tuple[Any, np.ndarray]:
        graded = norms[columns[0]] > GRADED * norms[columns[-1]]
        factors = qr(read(columns).T, True, mode=mode, pivoting=graded, check_finite=False)
        return factors[0], factors[1][:, np.argsort(factors[2])] if graded else factors[1]

    values, mix = singular_pairs(np.vstack([factor(s, "raw")[1] for s in strips]).T, count)
    vectors = np.zeros((count, len(norms)), dtype)
    for i, columns in enumerate(strips):
        basis = factor(columns, "economic")[0]
        vectors[:, columns] = mix[:count, i * n_rows : (i + 1) * n_rows] @ basis.T
    return values, vectors


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    """The orthonormal rows nearest to those of a matrix."""
    left, _, right, failed = lapack.dgesdd(matrix, full_matrices=0)  # a third of NumPy's time
    if failed:
        raise np.linalg.LinAlgError("The singular values did not converge.")
    return left @ right


def completed(vectors: np.ndarray, count: int) -> np.ndarray:
    """Extend orthonormal rows to `count`, each time towards the column that they span least."""
    if len(vectors) == count:
        return vectors
    out = np.zeros((count, vectors.shape[1]), vectors.dtype)
    out[: len(vectors)] = vectors
    spanned = np.einsum("ij,ij->j", vectors, vectors)
    for i in range(len(vectors), count):
        column = np.argmin(spanned)
        new = -out[:i, column] @ out[:i] if spanned[column] else out[i]
        new[column] += 1
        out[i] = new / np.linalg.norm(new)
        spanned += out[i] ** 2
    return out


def signs(vectors: np.ndarray) -> np.ndarray:
    """The sign of each row's largest entry. Among entries that all but tie, the first decides."""
    high, low = vectors.max(axis=1), vectors.min(axis=1)
    balance, margin = high + low, 1e-4 * high
    result = np.copysign(1, balance)
    for i in (np.abs(balance) <= margin).nonzero()[0]:
        result[i] = np.copysign(
            1, vectors[i, np.argmax(np.abs(vectors[i]) >= high[i] - 2 * margin[i])]
        )
    return result
