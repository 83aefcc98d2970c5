"""Where Gaussian components start: from seeded centres, or from parameters that the user gives."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from untaught._kernels.soft import expectation
from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_sample
from untaught.cluster._starts import kmeans_centers
from untaught.cluster.kmeans._seeding import seeder
from untaught.cluster.kmeans.nearest import nearest_centers
from untaught.cluster.mixture._covariance import (
    CLEARANCE,
    Spreads,
    above_floor,
    diagonals,
    factorized,
)
from untaught.cluster.mixture._em import EM, EMPTY
from untaught.cluster.mixture._gaussian_kind import (
    OUT_OF_RANGE,
    RANGES,
    Estimate,
    GaussianKind,
    Gaussians,
    overall_variances,
)
from untaught.cluster.mixture._passes import Labeler
from untaught.cluster.mixture._search import Starts

# scikit-learn's names for the starts, and the seeding that each takes from k-means.
SEEDINGS = {
    "kmeans": "k-means++",
    "k-means++": "k-means++",
    "random": "random-partition",
    "random_from_data": "random",
}
UNEVEN_SCALES = 10  # between two columns' standard deviations: k-means then sees only the larger

FILLED_ROWS = 20_000  # that stand for a table with gaps
ROWS_PER_SPREAD = 5  # complete rows are enough if there are so many for each column and component

Start = tuple[np.ndarray, Gaussians]  # with the weights


def partition(
    rows: Rows, kind: GaussianKind, centers: np.ndarray, label: Labeler | None = None
) -> Start:
    """The components of complete rows that are labelled, by default with their nearest centre."""
    label = label or partial(nearest_centers, centers=centers)
    weights, kind = np.ones(len(centers)), replace(kind, gaps=False) if kind.gaps else kind
    for dtype in dict.fromkeys([kind.dtype, FLOAT64]):
        term = kind.term_of(centers, np.ones(kind.shape, dtype), dtype)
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


class Axes(NamedTuple):
    """Coordinates in which k-means may see other groups: standardised or whitened ones."""

    origin: np.ndarray
    factor: np.ndarray  # a row of inverse deviations, or a triangle

    def of(self, X: np.ndarray) -> np.ndarray:
        X, factor = X - self.origin.astype(X.dtype), self.factor.astype(X.dtype)
        return X * factor if len(factor) == 1 else X @ factor.T

    def rows(self, block: Block) -> Block:
        return Block(self.of(block.values), block.weights)

    def restore(self, Z: np.ndarray) -> np.ndarray:
        if len(self.factor) == 1:
            return self.origin + Z / self.factor
        return self.origin + np.linalg.solve(self.factor, Z.T).T

    def nearest(self, centers: np.ndarray, X: np.ndarray) -> np.ndarray:
        return nearest_centers(self.of(X), centers)


class Partitions(Starts[Gaussians]):
    """Starts from the groups of k-means or its seeds.

    Unlike the mixture, k-means depends on the columns' units and correlations. So the first start
    also tries standardised columns if their units differ much, and `varied` later ones take turns
    with whitened and standardised columns. Any `weights` and `factors` replace those of each start.

    Rows with gaps are stood in for by the complete ones, or else filled with the columns' means.
    """

    from_partitions = True

    def __init__(
        self,
        kind: GaussianKind,
        method: str,
        varied: bool,
        rows: Rows,
        weights: np.ndarray | None = None,
        factors: np.ndarray | None = None,
    ) -> None:
        self._kind, self._method, self._varied, self._rows = kind, method, varied, rows
        self._weights, self._factors = weights, factors
        self._complete: Block | None = None
        self._lost: np.ndarray | float = 0  # of each column's variance, by filling
        if kind.gaps:
            self._rows = even_sample(rows, FILLED_ROWS).as_floats()
            if (missing := np.isnan(self._rows.values)).any():
                self._fill(self._rows, missing)

    def _fill(self, block: Block, missing: np.ndarray) -> None:
        n_known = np.maximum(len(missing) - missing.sum(axis=0), 1)
        means = np.where(missing, 0, block.values).sum(axis=0, dtype=FLOAT64) / n_known
        filled = np.where(missing, means.astype(block.dtype), block.values)
        self._rows = Block(filled, block.weights)
        self._lost = filled.var(axis=0, dtype=FLOAT64) * (len(filled) / n_known - 1)
        complete, (_, depth, _) = np.flatnonzero(~missing.any(axis=1)), self._kind.shape
        if len(complete) >= ROWS_PER_SPREAD * self._kind.n_components * (depth + 1):
            self._complete = block.take(complete)

    def draw(self, attempt: int, rng: np.random.Generator) -> Start:
        # Complete rows make the better start, unless a whole group has gaps.
        rows = self._complete if self._complete and attempt % 3 < 2 else self._rows
        axes = None
        if self._varied and attempt % 4 and self._kind.form != "spherical":
            whole = self._whole.spreads
            factor = whole.factors[0] if attempt % 2 else diagonals(whole.covariances) ** -0.5
            axes = Axes(self._whole.means[0], factor)
        weights, start = self._seeded(rows, axes, rng) if attempt else self._first(rows, rng)
        return self._finished(weights, start, self._lost if rows is self._rows else 0)

    def _seeded(
        self, rows: Rows, axes: Axes | None, rng: np.random.Generator, alone: bool = False
    ) -> Start:
        seen, k = rows.apply(axes.rows) if axes else rows, self._kind.n_components
        if self._method == "kmeans":
            centers = kmeans_centers(seen, k, "k-means++", alone, rng)
        else:
            centers = seeder(SEEDINGS[self._method], seen, k)(rng)
        if axes is None:
            return partition(rows, self._kind, centers)
        return partition(rows, self._kind, axes.restore(centers), partial(axes.nearest, centers))

    def _first(self, rows: Rows, rng: np.random.Generator) -> Start:
        """The likelier of two partitions, unless more of that one has collapsed."""
        plain = weights, (means, spreads, _) = self._seeded(rows, None, rng, alone=True)
        variances = overall_variances(weights, means, diagonals(spreads.covariances))
        varying = variances[variances > 4 * spreads.floor]
        is_even = not len(varying) or varying.max() < UNEVEN_SCALES**2 * varying.min()
        if is_even or self._kind.form == "spherical":
            return plain
        even = self._seeded(rows, Axes(weights @ means, variances[None] ** -0.5), rng, alone=True)
        collapsed = even[1].spreads.n_raised.sum() > spreads.n_raised.sum()
        return plain if collapsed or _partition_score(*even) <= _partition_score(*plain) else even

    @cached_property
    def _whole(self) -> Gaussians:
        """One component for all the rows."""
        center = self._rows.take(slice(1)).values
        return partition(self._rows, replace(self._kind, n_components=1), center)[1]

    def alike(self) -> Gaussians:
        means, spreads, dtype = self._whole
        spreads = factorized(spreads.covariances.repeat(self._kind.shape[0], 0), spreads.floor)[0]
        means = means.repeat(self._kind.n_components, 0)
        return self._widened(Gaussians(means, spreads, dtype), self._lost)

    def at(self, means: np.ndarray) -> Start:
        """Components at given means, each wide enough to reach its nearest rows, or else any."""
        weights, start = partition(self._rows, self._kind, means)
        empty, variances = weights < EMPTY, diagonals(start.spreads.covariances)
        reach = (np.where(empty[:, None], weights @ start.means, start.means) - means) ** 2
        if empty.any():
            reach[empty] += overall_variances(weights, start.means, variances)
            weights = np.where(empty, 1 / len(means), weights)
        return self._finished(
            weights / weights.sum(), start._replace(means=means), reach + self._lost
        )

    def _finished(self, weights: np.ndarray, start: Gaussians, reach: np.ndarray | float) -> Start:
        weights = weights if self._weights is None else self._weights
        if self._factors is None:
            start = self._widened(start, reach)  # EM needs only the factors, and starts are kept
            return weights, start._replace(spreads=start.spreads._replace(covariances=np.empty(0)))
        given = Spreads.of_factors(self._factors, None)
        floor = np.minimum(start.spreads.floor, CLEARANCE / given.precisions.max(axis=0))
        return weights, start._replace(
            spreads=given._replace(floor=np.maximum(floor, self._kind.least))
        )

    def _widened(self, start: Gaussians, variances: np.ndarray | float) -> Gaussians:
        if not isinstance(variances, np.ndarray):
            return start
        covariances = start.spreads.covariances.copy()
        diagonals(covariances)[:] += self._kind.pooled(
            np.broadcast_to(variances, start.means.shape)
        )
        noise = partial(diagonals, covariances)
        return start._replace(spreads=above_floor(covariances, noise, start.spreads.floor)[0])


def _partition_score(weights: np.ndarray, start: Gaussians) -> float:
    """The mean log-likelihood of rows together with their groups, up to a constant."""
    log_roots = np.log(diagonals(start.spreads.factors)).sum(axis=1)
    return float(weights @ (np.log(weights) + log_roots))
