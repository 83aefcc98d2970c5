"""Where a Gaussian mixture starts: from seeded centres, or from parameters that the user gives."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from untaught._core.rows import Rows
from untaught.backend._arrays import FLOAT64, as_floats, check_finite
from untaught.cluster._covariance import above_floor, diagonals
from untaught.cluster._gaussian_em import Components, GaussianEM, overall_variances
from untaught.cluster._mixture import EMPTY
from untaught.cluster._seeding import seeder
from untaught.cluster._starts import kmeans_centers

# scikit-learn's names for the starts, and the seeding that each takes from k-means.
SEEDINGS = {
    "kmeans": "k-means++",
    "k-means++": "k-means++",
    "random": "random-partition",
    "random_from_data": "random",
}
UNEVEN_SCALES = 10  # between two columns' standard deviations: k-means then sees only the larger


def seeded_start(em: GaussianEM, method: str, alone: bool, rng: np.random.Generator) -> Components:
    """The components of a partition. A start that is `alone` gets k-means' own search.

    Unlike the mixture, k-means depends on the columns' units. Where those differ much, it is tried
    on standardised columns too, and the likelier partition wins unless more of it has collapsed.
    """

    def seed(rows: Rows) -> np.ndarray:
        if method == "kmeans":
            return kmeans_centers(rows, em.n_components, "k-means++", alone, rng)
        return seeder(SEEDINGS[method], rows, em.n_components)(rng)

    plain = em.start(seed(em.rows))
    if em.kind == "spherical":
        return plain
    variances = overall_variances(plain.weights, plain.means, diagonals(plain.spreads.covariances))
    varying = variances[variances > 4 * plain.spreads.floor]
    if len(varying) < 2 or varying.max() < UNEVEN_SCALES**2 * varying.min():
        return plain
    units = np.sqrt(variances).astype(em.rows.dtype)
    standard = em.rows.apply(lambda block: Rows(block.values / units, block.weights))
    even = em.start(seed(standard) * units, units)
    collapsed = even.spreads.n_raised.sum() > plain.spreads.n_raised.sum()
    return plain if collapsed or _partition_score(even) <= _partition_score(plain) else even


def _partition_score(start: Components) -> float:
    """The mean log-likelihood of rows together with their groups, up to a constant."""
    log_roots = np.log(diagonals(start.spreads.factors)).sum(axis=1)
    return float(start.weights @ (np.log(start.weights) + log_roots))


def read_parameter(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = as_floats(value, name, FLOAT64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    check_finite(array, name)
    return array


def start_at(em: GaussianEM, means_init: Any) -> Components:
    """Components at given means, each wide enough to reach its nearest rows, or else any rows."""
    means = read_parameter("means_init", means_init, (em.n_components, em.rows.n_features))
    start = em.start(means)
    covariances, empty = start.spreads.covariances.copy(), start.weights < EMPTY
    reach = (np.where(empty[:, None], start.weights @ start.means, start.means) - means) ** 2
    reach[empty] += overall_variances(start.weights, start.means, diagonals(covariances))
    diagonals(covariances)[:] += em.pooled(reach)
    spreads, _ = above_floor(covariances, partial(diagonals, covariances), start.spreads.floor)
    weights = np.where(empty, 1 / len(means), start.weights)
    return replace(start, weights=weights / weights.sum(), means=means, spreads=spreads)


def with_weights(start: Components, weights_init: Any) -> Components:
    weights = read_parameter("weights_init", weights_init, start.weights.shape)
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5:
        raise ValueError(f"weights_init must be at least 0 and sum to 1, not {weights}.")
    return replace(start, weights=weights / weights.sum())


def with_precisions(start: Components, precisions_init: Any, shape: tuple[int, ...]) -> Components:
    """`shape` is the one that users see, without the axes that have length 1 for their kind."""
    precisions = read_parameter("precisions_init", precisions_init, shape)
    precisions = precisions.reshape(start.spreads.factors.shape)
    problem = ValueError("precisions_init must be symmetric and positive definite.")
    if diagonals(precisions).min() <= 0:
        raise problem
    factors = roots = np.sqrt(diagonals(precisions))
    if precisions.ndim == 3:
        asymmetry = np.abs(precisions - precisions.transpose(0, 2, 1))
        if (asymmetry > 1e-4 * roots[:, None] * roots[:, :, None]).any():
            raise problem
        try:  # reversing the columns turns L @ L.T into W.T @ W, with W lower
            factors = np.linalg.cholesky(precisions[:, ::-1, ::-1], upper=True)[:, ::-1, ::-1]
        except np.linalg.LinAlgError:
            raise problem from None
    under_all = 1 / (roots.shape[1] * diagonals(precisions).max(axis=0))
    return with_factors(start, factors, under_all)


def with_factors(start: Components, factors: np.ndarray, floor: np.ndarray) -> Components:
    """Start from these factors, with a floor no higher than `floor`."""
    floor = np.minimum(start.spreads.floor, floor)
    return replace(start, spreads=replace(start.spreads, factors=factors, floor=floor))
