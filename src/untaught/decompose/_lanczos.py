"""The leading eigenpairs of a symmetric map, by block Lanczos with thick restarts.

The basis grows by a block of vectors a step. In it the map is a small matrix, whose eigenpairs
approach the map's, and whose coupling to the next block gives their residuals (Wu and Simon 2000).
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from untaught._runtime import tuning
from untaught._runtime.blas import one_blas_thread
from untaught._tables.arrays import FLOAT64
from untaught._tables.units import Units
from untaught.decompose._solvers import Pairs, eigenpairs
from untaught.decompose.sums import weighted_sums

Map = Callable[[np.ndarray], np.ndarray]  # rows -> rows @ matrix
MOST_ORTHOGONALISATIONS = 8


def block_size(count: int) -> int:
    """A few more vectors than are wanted speed the last ones up. Kernels take four at a time."""
    return (count + count // 8 + 7) // 4 * 4


def basis_size(count: int, width: int) -> int:
    return max(tuning.LANCZOS_BLOCKS * width, 2 * count + 6 * width)


def top_pairs(matrix: np.ndarray, count: int, tol: float) -> Pairs:
    """As `eigenpairs`, or by Lanczos to within `tol` where that may be sooner."""
    size, width = len(matrix), max(8, count // 16 * 4)  # with cheap products, narrow is quicker
    # The measured costs of LAPACK, and of a step's product and factorisations.
    lapack_cost = 0.9 if size < tuning.EIGEN_LONG_SUBSET else 4
    budget = int(lapack_cost * size**2 / (width * (size + 50 * width)))
    if size >= tuning.LANCZOS_SIZE and budget * width >= 1.5 * basis_size(count, width):
        apply = partial(_combine, rows=matrix if matrix.flags.c_contiguous else matrix.T)
        with one_blas_thread:
            pairs = leading_pairs(apply, size, count, width, tol / 10, budget, faint=1e-12)
        if pairs and len(pairs[0]) == count and not may_lack_copies(pairs[0], width, tol):
            return pairs
    return eigenpairs(matrix, count)


def may_lack_copies(values: np.ndarray, width: int, tol: float) -> bool:
    """Whether a value was found as often as the block is wide, and so may have more copies."""
    firsts, lasts = values[:-width], values[width - 1 : -1]
    return bool((firsts - lasts < 10 * tol * firsts).any())


def leading_pairs(
    apply: Map,
    size: int,
    count: int,
    width: int,
    tol: float,
    budget: int,
    dtype: np.dtype = FLOAT64,
    faint: float = 0,
    least: float = 0,
) -> Pairs | None:
    """The `count` leading pairs, less any up to `least` or to the share `faint` of the first.

    Each residual ends within `tol` of its eigenvalue. At most `width` copies of a repeated value
    are found. Returns None as soon as it is plain that this would take over `budget` steps.
    """
    most = basis_size(count, width)
    basis, small = np.empty((most + width, size), dtype), np.zeros((most + width, most + width))
    rng, errors = np.random.default_rng(0), []
    basis[:width] = _extension(rng.random((width, size), dtype) - 0.5, basis[:0], rng)
    coupled, end, checked = 0, width, 0
    for step in range(1, budget + 1):
        last, following = slice(end - width, end), slice(end, end + width)
        images = np.asarray(apply(basis[last]), dtype, order="C")
        small[last, last] = _dots(images, basis[last])
        images -= _combine(small[last, coupled:end], basis[coupled:end])
        basis[following] = _extension(images, basis[:end], rng)
        small[following, last] = coupling = _dots(basis[following], images)
        full = end + width > most
        coupled = end - width
        if end >= count and (full or 2 * (end - checked) >= count):
            values, mix = eigenpairs(np.triu(small[:end, :end].T), end)
            found = np.count_nonzero(values[:count] > max(faint * values[0], least))
            residuals = np.linalg.norm(
                mix[:found, last] @ coupling.T / values[:found, None], axis=1
            )
            if (residuals <= tol).all():
                return values[:found], _combine(mix[:found], basis[:end])
            errors.append((step, residuals.max() / tol))
            if len(errors) >= 4 and step >= budget // 3 and _steps_left(errors) > budget:
                return None
            if full:
                kept = max(tuning.LANCZOS_RESTART_BLOCKS * width, count + 2 * width)
                basis[:kept] = _combine(mix[:kept], basis[:end])
                basis[kept : kept + width], small[:] = basis[following], 0
                small[:kept, :kept] = np.diag(values[:kept])
                small[kept : kept + width, :kept] = coupling @ mix[:kept, last].T
                coupled, end = 0, kept
            checked = end
        end += width
    return None


def _dots(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """rows @ others.T. BLAS would be no faster, and its idle threads would spin."""
    return weighted_sums(rows.T, others.T, Units(len(others))) if len(others) else rows[:, :0]


def _combine(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """weights @ rows."""
    return weighted_sums(weights.T, rows, Units(rows.shape[1])) if weights.size else weights @ rows


def _extension(block: np.ndarray, basis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Orthonormal rows that span what the block adds to the basis, and others if that is less."""
    block = _normalised(block)[0]
    for _ in range(MOST_ORTHOGONALISATIONS):
        block -= _combine(_dots(block, basis), basis)
        block, least = _normalised(block)
        if least > 0.5:  # little has cancelled, so rounding has left nothing along the basis
            return block
        block += np.finfo(block.dtype).eps / block.shape[1] * rng.standard_normal(block.shape)
    raise np.linalg.LinAlgError("The eigenvalues did not converge.")


def _normalised(block: np.ndarray) -> tuple[np.ndarray, float]:
    """Rows of the same span that are more nearly orthonormal, and the old ones' least square."""
    squares, axes = eigenpairs(_dots(block, block), len(block))
    scales = squares.clip(np.finfo(block.dtype).eps * squares[0] or 1) ** -0.5
    return _combine(scales[:, None] * axes, block).astype(block.dtype, copy=False), squares[-1]


def _steps_left(errors: list[tuple[int, float]]) -> float:
    """Until the error is 1, at the recent rate."""
    (before, earlier), _, (now, error) = errors[-3:]
    rate = math.log(earlier / error) / (now - before)
    return math.log(error) / rate if rate > 0 else math.inf
