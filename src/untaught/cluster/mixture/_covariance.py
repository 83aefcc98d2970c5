"""Covariances that stay invertible, and their precision factors.

A covariance is a matrix, or a matrix of one row that holds variances. It may not fall below a
*floor*: a diagonal matrix that all components share. Raising only the directions that are below the
floor gives the most likely covariance above it, so healthy components are not biased. The floor
never rises, so EM never loses likelihood.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from untaught._kernels.soft import covariances as kernel
from untaught._runtime import tuning
from untaught._runtime.threads import available_threads, threads_for
from untaught._tables.rows import Rows
from untaught._tables.sampling import even_positions

FLOOR_SHARE = 1e-6  # of a column's variance
CLEARANCE = 1e-3  # the most that a floor may be, as a share of any real spread
STEP_SHARE = 0.1  # of the step between a column's values: the least standard deviation
STEP_ROWS = 1000  # that are enough to tell that step
RESOLUTION = 64 * np.finfo(np.float64).eps  # of a second moment, relative to its size
PROJECTION_ERROR = 1e-6  # of the floor


class Spreads(NamedTuple):
    """Covariances above a floor, and lower triangles W with ``W @ covariance @ W.T`` the identity.

    For rows of variances, the factors are rows too. `precisions` holds the inverses' diagonals,
    and `n_raised` counts the directions in which each covariance rests on the floor.
    """

    covariances: np.ndarray
    factors: np.ndarray
    precisions: np.ndarray
    floor: np.ndarray
    n_raised: np.ndarray

    @classmethod
    def of_factors(cls, factors: np.ndarray, floor: np.ndarray | None) -> "Spreads":
        """Enough for a pass, with no covariances. By default the floor is far below them all."""
        precisions = np.einsum("cij,cij->cj", factors, factors, dtype=np.float64)
        floor = FLOOR_SHARE / precisions.max(axis=0) if floor is None else floor
        return cls(np.empty(0), factors, precisions, floor, np.zeros(len(factors), np.intp))


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """A view of the diagonals, which can be written to."""
    return matrices[:, 0] if matrices.shape[1] == 1 else np.einsum("cjj->cj", matrices)


def smallest_steps(values: np.ndarray) -> np.ndarray:
    """The least difference between two of each column's values; 0 if it has only one."""
    ordered = np.sort(values, axis=0)
    steps = np.subtract(ordered[1:], ordered[:-1], dtype=np.float64)
    steps = steps.min(axis=0, where=steps > 0, initial=np.inf)
    steps[steps > 1e140] = 0
    return steps


def rounding_floor(rows: Rows, form: str) -> np.ndarray:
    """The least variance for each column.

    A count or a flag tells nothing of a spread far below its step. A component with less would owe
    its likelihood to ties, and make a new row with the next value all but impossible.
    """
    some = rows.take(even_positions(rows.n_samples, STEP_ROWS))
    least = (STEP_SHARE * smallest_steps(some.values)) ** 2
    return np.full_like(least, least.min()) if form == "spherical" else least


def initial_floor(
    within: np.ndarray,
    noise: np.ndarray,
    shares: np.ndarray,
    overall: np.ndarray,
    least: np.ndarray,
) -> np.ndarray:
    """A floor from the `overall` variances, clear of those `within` groups that are above `noise`.

    Unless groups lie very far apart, it is the same for any number of them, so that fits can be
    compared even if a column is a sum of others. A constant column takes the others' lowest floor.
    """
    real = (within > noise) & is_substantial(shares)[:, None]
    tightest = within.min(axis=0, where=real, initial=np.inf)
    floor = np.maximum(np.minimum(FLOOR_SHARE * overall, CLEARANCE * tightest), least)
    if not (varying := real.any(axis=0) | (overall > noise.max(axis=0))).all():
        floor[~varying] = floor[varying].min() if varying.any() else FLOOR_SHARE
    return floor


def is_substantial(shares: np.ndarray) -> np.ndarray:
    """A handful of rows that happen to lie close must not set the floor."""
    return shares > 0.05 / len(shares)


def n_within(covariances: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """For each covariance, the number of directions in which it is within a diagonal matrix."""
    if covariances.shape[1] == 1:
        return (covariances[:, 0] < limits).sum(axis=1)
    roots = np.sqrt(limits)
    return (np.linalg.eigvalsh(covariances / roots / roots[:, None]) < 1).sum(axis=1)


def factorized(covariances: np.ndarray, floor: np.ndarray) -> tuple[Spreads, bool]:
    """The covariances as they are, and whether all are sure to be above the floor.

    A matrix that is not positive definite gets a factor of NaN.
    """
    count, depth, n_features = covariances.shape
    factors, precisions = np.empty(covariances.shape), np.empty((count, n_features))
    n_threads, size = 1, kernel.work_size(depth)
    if count > 1 and threads_for(count * depth**3) > 1:
        # All of the threads or one, since OpenMP restarts threads when a team changes size.
        n_threads = min(available_threads(), max(tuning.SHARD_BYTES // 8 // size, 1))
    scratch = np.empty((n_threads, size))
    clear = kernel.factorize(covariances, floor, RESOLUTION * depth, scratch, factors, precisions)
    return Spreads(covariances, factors, precisions, floor, np.zeros(count, np.intp)), clear


def above_floor(
    raw: np.ndarray, noise: Callable[[], np.ndarray], floor: np.ndarray
) -> tuple[Spreads, np.ndarray | None]:
    """Raise covariances to the floor. `raw` may lose its rounding errors.

    Unless none is near it, also return for each the thinnest spread that the floor covers, as a
    share of the floor, or 1. What is within the variances' `noise()` is not spread, but collapse.
    """
    spreads, clear = factorized(raw, floor)
    if clear:
        return spreads, None
    depth, variances, blur = raw.shape[1], diagonals(raw), noise()
    floors = np.maximum(floor, RESOLUTION * depth * variances)  # below that is rounding
    # A column that is constant within a component is a direction by itself, and quick to raise.
    flat = variances < (floors if depth == 1 else RESOLUTION * floors)
    thinnest = (variances / floors).min(axis=1, where=flat & (variances > blur), initial=1)
    if flat.any():
        if depth > 1:  # what such a column shares with others is rounding
            raw[flat], raw.mT[flat] = 0, 0
        covariances = raw.copy()
        np.copyto(diagonals(covariances), floors, where=flat)
        spreads = factorized(covariances, floor)[0]._replace(n_raised=flat.sum(axis=1))
    if depth == 1:
        return spreads, thinnest

    unsure = np.flatnonzero(~((floors * spreads.precisions).sum(axis=1, where=~flat) <= 1))
    if len(unsure) and spreads.covariances is raw:
        spreads = spreads._replace(covariances=raw.copy())
    size = max(tuning.RAISED_BYTES // raw[0].nbytes, 1)
    for first in range(0, len(unsure), size):
        which = unsure[first : first + size]
        if depth >= tuning.PROJECTED_FROM:
            which = _raise_null_spaces(spreads, which, raw, floors)
        if len(which):
            heights = _raise_directions(spreads, which, raw, floors)
            noises = depth * (blur / floors).sum(axis=1, where=~flat, keepdims=True)[which]
            lowest = heights.min(axis=1, where=heights > noises, initial=1)
            thinnest[which] = np.minimum(thinnest[which], lowest)
    return spreads, thinnest


def _raise_directions(
    spreads: Spreads, which: np.ndarray, raw: np.ndarray, floors: np.ndarray
) -> np.ndarray:
    """Raise some matrices along their eigenvectors. Return the eigenvalues, in floors."""
    roots = np.sqrt(floors[which])[:, None]
    heights, directions = np.linalg.eigh(raw[which] / roots / roots.mT)
    deficit = directions * np.sqrt(1 - np.minimum(heights, 1))[:, None] * roots.mT
    spreads.covariances[which] = raw[which] + deficit @ deficit.mT
    # From the directions themselves, as that sum rounds away much of what was added.
    directions /= np.sqrt(np.maximum(heights, 1))[:, None]
    factors = np.flip(np.linalg.qr(directions.mT[:, :, ::-1], mode="r"), (1, 2))
    factors *= np.sign(diagonals(factors))[:, :, None] / roots
    spreads.factors[which], spreads.precisions[which] = factors, (factors * factors).sum(axis=1)
    spreads.n_raised[which] = np.count_nonzero(heights < 1, axis=1)
    return heights


def _raise_null_spaces(
    spreads: Spreads, which: np.ndarray, raw: np.ndarray, floors: np.ndarray
) -> np.ndarray:
    """Raise, without eigenvectors, the matrices that only lack rank. Return which are left.

    In units of the floor, let each eigenvalue of S be 0 or far above 1. Then (S + I)⁻² is its
    own square, and projects on the null space, which is what the floor adds.
    """
    roots, matrices = np.sqrt(floors[which]), raw[which]
    matrices /= roots[:, :, None]
    matrices /= roots[:, None, :]
    diagonals(matrices)[:] += 1
    rounding = RESOLUTION / 64 * diagonals(matrices).sum(axis=1)
    factors = factorized(matrices, spreads.floor)[0].factors
    inverses = np.matmul(factors.mT, factors, out=matrices)
    added = np.matmul(inverses.mT, inverses, out=factors)
    del matrices, inverses  # they are as large as the model
    nullity = diagonals(added).sum(axis=1)
    error = np.maximum(np.abs(nullity - np.einsum("cij,cij->c", added, added)), rounding)
    done = error < PROJECTION_ERROR
    if done.any():
        added *= roots[:, :, None]
        added *= roots[:, None, :]
        added += raw[which]
        raised = factorized(added if done.all() else added[done], spreads.floor)[0]
        for whole, part in zip(spreads[:3], raised[:3], strict=True):
            whole[which[done]] = part
        spreads.n_raised[which[done]] = nullity[done].round()
    return which[~done]
