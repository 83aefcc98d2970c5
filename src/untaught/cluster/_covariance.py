"""Covariances that stay invertible, and their precision factors.

A covariance is a matrix, or a row of variances. It may not fall below a *floor*: a diagonal matrix
that all components share. Raising only the directions that are below the floor gives the most
likely covariance above it, so healthy components are not biased. The floor never rises, so EM
never loses likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

FLOOR_SHARE = 1e-6  # of a column's variance within the tightest component that has any
CLEARANCE = 1e-3  # a floor that is found to cover real spread drops to this share of it
RESOLUTION = 64 * np.finfo(np.float64).eps  # of a second moment, relative to its size


@dataclass(frozen=True)
class Spreads:
    """Covariances above a floor, and factors W with ``W @ covariance @ W.T`` the identity.

    For rows of variances, the factors are rows too. `precisions` holds the inverses' diagonals,
    and `n_raised` counts the directions in which each covariance rests on the floor.
    """

    covariances: np.ndarray
    factors: np.ndarray
    precisions: np.ndarray
    floor: np.ndarray
    n_raised: np.ndarray


def diagonals(covariances: np.ndarray) -> np.ndarray:
    """A view of the variances, which can be written to."""
    return covariances if covariances.ndim == 2 else np.einsum("cjj->cj", covariances)


def initial_floor(
    within: np.ndarray, noise: np.ndarray, shares: np.ndarray, overall: np.ndarray
) -> np.ndarray:
    """A floor from the variances within the groups of a partition, where they are above `noise`.

    A column that is constant within every group falls back on its `overall` variance, and one that
    is constant throughout on the other columns.
    """
    real = (within > noise) & is_substantial(shares)[:, None]
    spread = np.where(real, within, np.inf).min(axis=0)
    spread = np.where(real.any(axis=0), spread, overall)
    varying = real.any(axis=0) | (overall > noise.max(axis=0))
    return FLOOR_SHARE * np.where(varying, spread, spread[varying].min() if varying.any() else 1)


def is_substantial(shares: np.ndarray) -> np.ndarray:
    """A handful of rows that happen to lie close must not set the floor."""
    return shares > 0.05 / len(shares)


def above_floor(
    raw: np.ndarray, noise: Callable[[], np.ndarray], floor: np.ndarray
) -> tuple[Spreads, np.ndarray]:
    """Raise covariances to the floor.

    Also return, for each, the thinnest spread that the floor covers, as a share of the floor, or 1.
    What is within the variances' `noise()` is not spread, but collapse.
    """
    return (_raise_rows if raw.ndim == 2 else _raise_matrices)(raw, noise, floor)


def _raise_rows(
    raw: np.ndarray, noise: Callable[[], np.ndarray], floor: np.ndarray
) -> tuple[Spreads, np.ndarray]:
    variances, low, thinnest = np.maximum(raw, floor), raw < floor, np.ones(len(raw))
    if low.any():
        thinnest = (np.where(low & (raw > noise()), raw, floor) / floor).min(axis=1)
    precisions = 1 / variances
    return Spreads(variances, np.sqrt(precisions), precisions, floor, low.sum(axis=1)), thinnest


def _raise_matrices(
    raw: np.ndarray, noise: Callable[[], np.ndarray], floor: np.ndarray
) -> tuple[Spreads, np.ndarray]:
    n_features, variances = raw.shape[1], diagonals(raw)
    floors = np.maximum(floor, RESOLUTION * n_features * variances)  # below that is rounding
    # A column that is constant within a component is a direction by itself, and quick to raise.
    flat = variances <= RESOLUTION * floors
    covariances, n_raised, thinnest = raw.copy(), flat.sum(axis=1), np.ones(len(raw))
    if n_raised.any():
        diagonals(covariances)[flat] = floors[flat]
        thinnest = (np.where(flat & (variances > noise()), variances, floors) / floors).min(axis=1)
    factors = np.array([_inverse_factor(matrix) for matrix in covariances])
    precisions = np.einsum("cij,cij->cj", factors, factors)

    # The trace of floor @ precision bounds its largest eigenvalue, so most need no closer look.
    for c in np.flatnonzero(~((floors * precisions).sum(axis=1, where=~flat) <= 1)):
        rest = np.flatnonzero(~flat[c])
        block, roots = np.ix_(rest, rest), np.sqrt(floors[c, rest])
        heights, directions = np.linalg.eigh(raw[c][block] / roots / roots[:, None])
        low = heights < 1
        deficit = directions[:, low] * np.sqrt(1 - heights[low]) * roots[:, None]
        covariances[c][block] += deficit @ deficit.T
        # From the directions themselves, as that sum rounds away much of what was added.
        factors[c] = np.diag(floors[c] ** -0.5)
        factors[c][block] = _lower_root((directions / np.sqrt(np.maximum(heights, 1))).T) / roots
        precisions[c] = (factors[c] ** 2).sum(axis=0)
        n_raised[c] += low.sum()
        real = heights > n_features * (noise()[c] / floors[c])[rest].sum()
        thinnest[c] = heights[real].min(initial=thinnest[c])
    return Spreads(covariances, factors, precisions, floor, n_raised), thinnest


def _lower_root(A: np.ndarray) -> np.ndarray:
    """The lower triangle W, with a positive diagonal, for which ``W.T @ W`` is ``A.T @ A``."""
    lower = np.flip(np.linalg.qr(A[:, ::-1], mode="r"))
    return lower * np.sign(lower.diagonal())[:, None]


def _inverse_factor(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the lower Cholesky factor; NaN if the matrix is not positive definite."""
    upper, failed = dpotrf(covariance.T)  # LAPACK's upper triangle is our lower one
    if failed:
        return np.full_like(covariance, np.nan)
    return dtrtri(upper, overwrite_c=True)[0].T
