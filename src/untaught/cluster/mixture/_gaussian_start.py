"""Where Gaussian components start: from seeded centres, or from parameters that the user gives."""

import math
from functools import partial

import numpy as np

from untaught._kernels.soft import expectation
from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Block, Rows
from untaught.cluster._starts import kmeans_centers
from untaught.cluster.kmeans._seeding import seeder
from untaught.cluster.kmeans.nearest import nearest_centers
from untaught.cluster.mixture._covariance import above_floor, diagonals
from untaught.cluster.mixture._em import EM, EMPTY
from untaught.cluster.mixture._gaussian_kind import (
    OUT_OF_RANGE,
    RANGES,
    Estimate,
    GaussianKind,
    Gaussians,
    gaussian_term,
    overall_variances,
)

# scikit-learn's names for the starts, and the seeding that each takes from k-means.
SEEDINGS = {
    "kmeans": "k-means++",
    "k-means++": "k-means++",
    "random": "random-partition",
    "random_from_data": "random",
}
UNEVEN_SCALES = 10  # between two columns' standard deviations: k-means then sees only the larger


Start = tuple[np.ndarray, Gaussians]  # with the weights


def partition(
    rows: Rows, kind: GaussianKind, centers: np.ndarray, units: np.ndarray | None = None
) -> Start:
    """The components of the rows nearest to each centre, in the columns' `units` if given."""

    def label(X: np.ndarray) -> np.ndarray:
        return nearest_centers(*((X, centers) if units is None else (X / units, centers / units)))

    weights = np.ones(len(centers))
    for dtype in dict.fromkeys([kind.dtype, FLOAT64]):
        term = gaussian_term(centers, np.ones(kind.shape, dtype), dtype)
        sums = EM(rows, [kind]).sums([term], weights, dtype, label)
        expectation.estimate_priors(sizes := sums[term.n_sums : -1], weights)
        estimate = kind.unfloored(sums, sizes, centers, dtype)
        if not estimate or (
            kind.ridge <= 1 / RANGES[dtype] and _underflowed(rows, estimate, dtype)
        ):
            continue
        if start := kind.first(estimate, dtype):
            return weights, start
    raise ValueError(OUT_OF_RANGE)


def _underflowed(rows: Rows, estimate: Estimate, dtype: np.dtype) -> bool:
    """Whether a column seems constant only because its squares are too small for `dtype`."""
    least = 1 / RANGES[dtype]
    if not (flat := estimate.squares.max(axis=0) < least).any():
        return False
    ends = rows.each(lambda b: [f(b.values[:, flat], axis=0) for f in (np.min, np.max)])
    ranges = np.ptp(np.concatenate(list(ends)), axis=0)
    return bool(((ranges > 0) & (ranges < math.sqrt(least) * 1e6)).any())


def seeded_start(
    rows: Rows, kind: GaussianKind, method: str, alone: bool, rng: np.random.Generator
) -> Start:
    """The components of a partition. A start that is `alone` gets k-means' own search.

    Unlike the mixture, k-means depends on the columns' units. Where those differ much, it is tried
    on standardised columns too, and the likelier partition wins unless more of it has collapsed.
    """

    def seed(rows: Rows) -> np.ndarray:
        if method == "kmeans":
            return kmeans_centers(rows, kind.n_components, "k-means++", alone, rng)
        return seeder(SEEDINGS[method], rows, kind.n_components)(rng)

    plain = weights, (means, spreads, _) = partition(rows, kind, seed(rows))
    if kind.form == "spherical":
        return plain
    variances = overall_variances(weights, means, diagonals(spreads.covariances))
    varying = variances[variances > 4 * spreads.floor]
    if len(varying) < 2 or varying.max() < UNEVEN_SCALES**2 * varying.min():
        return plain
    units = np.sqrt(variances).astype(rows.dtype)
    standard = rows.apply(lambda block: Block(block.values / units, block.weights))
    even = partition(rows, kind, seed(standard) * units, units)
    collapsed = even[1].spreads.n_raised.sum() > spreads.n_raised.sum()
    return plain if collapsed or _partition_score(*even) <= _partition_score(*plain) else even


def _partition_score(weights: np.ndarray, start: Gaussians) -> float:
    """The mean log-likelihood of rows together with their groups, up to a constant."""
    log_roots = np.log(diagonals(start.spreads.factors)).sum(axis=1)
    return float(weights @ (np.log(weights) + log_roots))


def start_at(rows: Rows, kind: GaussianKind, means: np.ndarray) -> Start:
    """Components at given means, each wide enough to reach its nearest rows, or else any rows."""
    weights, start = partition(rows, kind, means)
    covariances, empty = start.spreads.covariances.copy(), weights < EMPTY
    reach = (np.where(empty[:, None], weights @ start.means, start.means) - means) ** 2
    reach[empty] += overall_variances(weights, start.means, diagonals(covariances))
    diagonals(covariances)[:] += kind.pooled(reach)
    spreads, _ = above_floor(covariances, partial(diagonals, covariances), start.spreads.floor)
    weights = np.where(empty, 1 / len(means), weights)
    return weights / weights.sum(), start._replace(means=means, spreads=spreads)


def with_factors(
    start: Gaussians, factors: np.ndarray, floor: np.ndarray | None = None
) -> Gaussians:
    """Start from these factors, with a floor no higher than `floor`, or else below them all."""
    if floor is None:
        floor = 1 / (factors.shape[1] * (factors * factors).sum(axis=1).max(axis=0))
    spreads = start.spreads._replace(factors=factors, floor=np.minimum(start.spreads.floor, floor))
    return start._replace(spreads=spreads)
