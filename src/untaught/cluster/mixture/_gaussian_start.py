"""Where a Gaussian mixture starts: from seeded centres, or from parameters that the user gives."""

from functools import partial
from typing import Any

import numpy as np

from untaught._tables.rows import Rows
from untaught.cluster._starts import kmeans_centers
from untaught.cluster.kmeans._seeding import seeder
from untaught.cluster.mixture._covariance import above_floor, diagonals
from untaught.cluster.mixture._gaussian_em import Components, GaussianEM, overall_variances
from untaught.cluster.mixture._gaussian_parameters import read_array
from untaught.cluster.mixture._mixture import EMPTY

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


def start_at(em: GaussianEM, means_init: Any) -> Components:
    """Components at given means, each wide enough to reach its nearest rows, or else any rows."""
    means = read_array("means_init", means_init, (em.n_components, em.rows.n_features))
    start = em.start(means)
    covariances, empty = start.spreads.covariances.copy(), start.weights < EMPTY
    reach = (np.where(empty[:, None], start.weights @ start.means, start.means) - means) ** 2
    reach[empty] += overall_variances(start.weights, start.means, diagonals(covariances))
    diagonals(covariances)[:] += em.pooled(reach)
    spreads, _ = above_floor(covariances, partial(diagonals, covariances), start.spreads.floor)
    weights = np.where(empty, 1 / len(means), start.weights)
    return start._replace(weights=weights / weights.sum(), means=means, spreads=spreads)


def with_factors(
    start: Components, factors: np.ndarray, floor: np.ndarray | None = None
) -> Components:
    """Start from these factors, with a floor no higher than `floor`, or else below them all."""
    if floor is None:
        floor = 1 / (factors.shape[1] * (factors * factors).sum(axis=1).max(axis=0))
    spreads = start.spreads._replace(factors=factors, floor=np.minimum(start.spreads.floor, floor))
    return start._replace(spreads=spreads)
