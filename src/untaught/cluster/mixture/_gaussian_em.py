"""EM for a Gaussian mixture: a pass over the rows for moments, then the parameters from those.

Parameters are float64. Passes over float32 rows run in float32 only while that is harmless.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.soft import covariances as kernel
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Rows, Statistics
from untaught.cluster.kmeans.nearest import nearest_centers
from untaught.cluster.mixture._covariance import (
    CLEARANCE,
    RESOLUTION,
    Spreads,
    above_floor,
    diagonals,
    factorized,
    initial_floor,
    is_substantial,
)
from untaught.cluster.mixture._gaussian_parameters import kernel_shape
from untaught.cluster.mixture._gaussian_passes import GaussianPasses
from untaught.cluster.mixture._mixture import gain

RANGES = {FLOAT32: 1e28, FLOAT64: 1e280}  # of variances and precisions, with room for their sums
# Float32 will do while those are in range, cancellation costs at most three of its seven digits,
# and rounding moves a mean by less than 0.2% of a standard deviation.
SINGLE_LIMITS = RANGES[FLOAT32], 1e3, 3e4**2
LOWEST_FLOOR = 1e-300
OUT_OF_RANGE = "The variances of X are beyond the range of float64: rescale it."


class Components(NamedTuple):
    """The parameters, the type that a pass with them needs, and the loss of those before them."""

    weights: np.ndarray
    means: np.ndarray
    spreads: Spreads
    dtype: np.dtype
    loss: float


class Estimate(NamedTuple):
    """The most likely parameters given the moments, with any ridge but no floor."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # one for each component, or one for all
    squares: np.ndarray  # their diagonals about the old means, which set the rounding error
    loss: float


class GaussianEM:
    """The steps of EM on one set of rows. A positive `ridge` takes the place of the floor."""

    def __init__(self, rows: Rows, n_components: int, kind: str, ridge: float) -> None:
        self.rows, self.n_components, self.kind, self._ridge = rows, n_components, kind, ridge
        self._shape = kernel_shape(kind, n_components, rows.n_features)
        check_memory(64 * math.prod(self._shape), f"Covariances of shape {self._shape}")
        self._passes: dict[np.dtype, GaussianPasses] = {}

    def start(self, centers: np.ndarray, units: np.ndarray | None = None) -> Components:
        """The components of the rows nearest to each centre, in the columns' `units` if given."""

        def moments(passes: GaussianPasses, block: Rows) -> Statistics:
            X = block.values if units is None else block.values / units
            labels = nearest_centers(X, centers if units is None else centers / units)
            return passes.moments(block, labels)

        for dtype in dict.fromkeys([self.rows.dtype, FLOAT64]):
            passes = self._passes_in(dtype)
            passes.load(np.ones(len(centers)), centers, np.ones(self._shape, dtype))
            estimate = self._estimate(passes, partial(moments, passes))
            if estimate is None or self._underflowed(estimate, dtype):
                continue
            floor = self._first_floor(estimate)
            if dtype == FLOAT64 or not self._is_blurred(estimate, floor):
                new = self._floored(estimate, floor, None, math.inf)
                if dtype in (FLOAT64, new.dtype):
                    return new
        raise ValueError(OUT_OF_RANGE)

    def step(self, old: Components) -> tuple[Components, float, float]:
        for dtype in old.dtype, FLOAT64:
            passes = self._passes_in(dtype)
            passes.load(old.weights, old.means, old.spreads.factors)
            if estimate := self._estimate(passes, passes.moments):
                floor = old.spreads.floor
                new = self._floored(estimate, floor, old.spreads.n_raised, estimate.loss)
                if dtype in (FLOAT64, new.dtype):
                    change = gain(old.loss, new.loss, old.means, new.means)
                    return new, new.loss, change if new.spreads.floor is floor else math.inf
        raise ValueError(OUT_OF_RANGE)

    def _passes_in(self, dtype: np.dtype) -> GaussianPasses:
        if dtype not in self._passes:
            self._passes[dtype] = GaussianPasses(
                self.rows.n_samples, self.n_components, self._shape, dtype
            )
        return self._passes[dtype]

    def _estimate(
        self, passes: GaussianPasses, moments: Callable[[Rows], Statistics]
    ) -> Estimate | None:
        """The M step; None if the moments overflowed."""
        (sums,) = self.rows.sum(moments, passes.row_work)
        weights, means = np.empty(self.n_components), passes.means.astype(FLOAT64)
        found = weights, means, np.empty(self._shape), np.empty(self._shape[::2])
        loss, largest = kernel.estimate(sums, self.kind == "spherical", self._ridge, *found)
        return Estimate(*found, loss) if largest < RANGES[passes.dtype] else None

    def pooled(self, cells: np.ndarray) -> np.ndarray:
        """A value for each component and column, shaped like the variances: tied, the largest."""
        if self.kind == "spherical":
            return np.full(cells.shape, cells.mean(axis=1, keepdims=True))
        return cells.max(axis=0, keepdims=True) if self.kind == "tied" else cells

    def _underflowed(self, estimate: Estimate, dtype: np.dtype) -> bool:
        """Whether a column seems constant only because its squares are too small for `dtype`."""
        least = 1 / RANGES[dtype]
        flat = estimate.squares.max(axis=0) < least
        if self._ridge > least or not flat.any():
            return False
        ends = self.rows.each(lambda b: [f(b.values[:, flat], axis=0) for f in (np.min, np.max)])
        ranges = np.ptp(np.concatenate(list(ends)), axis=0)
        return bool(((ranges > 0) & (ranges < math.sqrt(least) * 1e6)).any())

    def _is_blurred(self, estimate: Estimate, floor: np.ndarray) -> bool:
        """Whether float32 is too coarse, judged before any work is spent on raising its noise."""
        lifted = estimate.covariances.copy()
        diagonals(lifted)[:] += floor
        return self._type_for(estimate, factorized(lifted, floor)[0]) == FLOAT64

    def _noise(self, estimate: Estimate) -> np.ndarray:
        """The variances that rounding alone could explain."""
        rounding = np.minimum(RESOLUTION / 16 * np.abs(estimate.means), 1e140)
        return RESOLUTION * estimate.squares + self.pooled(rounding * rounding)

    def _first_floor(self, estimate: Estimate) -> np.ndarray:
        within = diagonals(estimate.covariances)
        if self._ridge:  # a floor so far below it binds only if rounding has eaten the ridge
            return np.full(within.shape[1], self._ridge / 2 / within.shape[1])
        overall = self.pooled(overall_variances(estimate.weights, estimate.means, within)[None])
        if not overall.max() < RANGES[FLOAT64]:
            raise ValueError(OUT_OF_RANGE)
        return initial_floor(within, self._noise(estimate), self._shares(estimate), overall[0])

    def _shares(self, estimate: Estimate) -> np.ndarray:
        return np.ones(1) if self.kind == "tied" else estimate.weights

    def _floored(
        self, estimate: Estimate, floor: np.ndarray, raised: np.ndarray | None, loss: float
    ) -> Components:
        """Apply the floor. `raised` counts the directions that rested on it a step ago."""
        raw, noise = estimate.covariances, partial(self._noise, estimate)
        spreads, thinnest = above_floor(raw, noise, floor)
        if not self._ridge and thinnest is not None:
            # A collapse passes through small variances too, but once on the floor it goes to zero.
            trusted = is_substantial(self._shares(estimate))
            trusted &= raised is None or raised == spreads.n_raised
            if (share := thinnest[trusted].min(initial=1)) < 1:
                lower = np.maximum(floor * share * CLEARANCE, LOWEST_FLOOR)
                spreads, _ = above_floor(raw, noise, lower)
        return Components(
            estimate.weights, estimate.means, spreads, self._type_for(estimate, spreads), loss
        )

    def _type_for(self, estimate: Estimate, spreads: Spreads) -> np.dtype:
        if self.rows.dtype == FLOAT64:
            return FLOAT64
        strains = kernel.strains(estimate.means, estimate.squares, spreads.precisions)
        return FLOAT32 if all(map(operator.lt, strains, SINGLE_LIMITS)) else FLOAT64


@np.errstate(over="ignore")
def overall_variances(weights: np.ndarray, means: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Each column's variance in a whole mixture."""
    offsets = means - means[weights.argmax()]
    return weights @ (within + (offsets - weights @ offsets) ** 2)
