"""Gaussian columns in a mixture: the parameters that follow from a pass's moments.

Parameters are float64. Passes over float32 rows run in float32 only while that is harmless.
"""

import math
import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.soft import covariances as kernel
from untaught._kernels.soft import gaussians
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.units import rounding_of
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
from untaught.cluster.mixture._em import Kind
from untaught.cluster.mixture._gaussian_parameters import kernel_shape
from untaught.cluster.mixture._passes import Term

RANGES = {FLOAT32: 1e28, FLOAT64: 1e280}  # of variances and precisions, with room for their sums
# Float32 will do while those are in range, cancellation costs at most three of its seven digits,
# and rounding moves a mean by less than 0.2% of a standard deviation.
SINGLE_LIMITS = RANGES[FLOAT32], 1e3, 3e4**2
LOWEST_FLOOR = 1e-300
OUT_OF_RANGE = "The variances of X are beyond the range of float64: rescale it."


class Gaussians(NamedTuple):
    means: np.ndarray
    spreads: Spreads
    dtype: np.dtype  # that a pass with these parameters needs


class Estimate(NamedTuple):
    """The most likely parameters given the moments, with any ridge but no floor."""

    sizes: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # one for each component, or one for all
    squares: np.ndarray  # their diagonals about the old means, which set the rounding error


def gaussian_term(means: np.ndarray, factors: np.ndarray, dtype: np.dtype) -> Term:
    """Factors are shaped (n_components or 1, d, d), or (n_components, 1, d)."""
    means, factors = np.ascontiguousarray(means, dtype), np.ascontiguousarray(factors, dtype)
    return Term(
        partial(_bind, means, factors),
        means.size * (factors.shape[1] + 5),
        *gaussians.sizes(len(means), *factors.shape),
    )


def _bind(means: np.ndarray, factors: np.ndarray, X: np.ndarray) -> tuple[object, ...]:
    return gaussians.bind(X.astype(means.dtype, copy=False), means, factors)


class GaussianKind(Kind[Gaussians]):
    """Numbers that are jointly Gaussian. A positive `ridge` takes the place of the floor."""

    def __init__(
        self, n_components: int, n_features: int, dtype: np.dtype, form: str, ridge: float
    ) -> None:
        """`dtype` is that of the rows, and `form` is the covariance type."""
        self.n_components, self.dtype, self.form, self.ridge = n_components, dtype, form, ridge
        self.shape = kernel_shape(form, n_components, n_features)
        check_memory(64 * math.prod(self.shape), f"Covariances of shape {self.shape}")

    def term(self, parameters: Gaussians, dtype: np.dtype) -> Term:
        return gaussian_term(parameters.means, parameters.spreads.factors, dtype)

    def allows_float32(self, parameters: Gaussians) -> bool:
        return parameters.dtype == FLOAT32

    def estimate(
        self, sums: np.ndarray, sizes: np.ndarray, old: Gaussians, dtype: np.dtype
    ) -> Gaussians | None:
        estimate = self.unfloored(sums, sizes, old.means, dtype)
        new = estimate and self._floored(estimate, old.spreads.floor, old.spreads.n_raised)
        return new if new and dtype in (FLOAT64, new.dtype) else None

    def extrapolate(self, earlier: Gaussians, later: Gaussians, share: float) -> Gaussians:
        """Any triangle with a positive diagonal is a factor, so that part grows geometrically."""
        old, new = earlier.spreads.factors, later.spreads.factors
        factors = new + share * (new - old)
        diagonals(factors)[:] = diagonals(new) * (diagonals(new) / diagonals(old)) ** share
        means = later.means + share * (later.means - earlier.means)
        return Gaussians(means, later.spreads._replace(factors=factors), later.dtype)

    def change(self, old: Gaussians, new: Gaussians, gain: float) -> float:
        if new.spreads.floor is not old.spreads.floor:
            return math.inf
        return gain or math.ulp(0) * (not np.array_equal(old.means, new.means))

    def unfloored(
        self, sums: np.ndarray, sizes: np.ndarray, about: np.ndarray, dtype: np.dtype
    ) -> Estimate | None:
        """The estimate from moments about these means; None if they overflowed in float32."""
        means = about.astype(dtype, copy=False).astype(FLOAT64, order="C")
        found = means, np.empty(self.shape), np.empty(self.shape[::2])
        if (
            kernel.estimate(sums, sizes, self.form == "spherical", self.ridge, *found)
            < RANGES[dtype]
        ):
            return Estimate(sizes, *found)
        if dtype == FLOAT64:
            raise ValueError(OUT_OF_RANGE)
        return None

    def first(self, estimate: Estimate, dtype: np.dtype) -> Gaussians | None:
        """Parameters above a floor that suits this estimate; None if it needs a float64 pass."""
        floor = self._first_floor(estimate)
        if dtype == FLOAT32:  # judged before any work is spent on raising its noise to the floor
            lifted = estimate.covariances.copy()
            diagonals(lifted)[:] += floor
            if self._type_for(estimate, factorized(lifted, floor)[0]) == FLOAT64:
                return None
        new = self._floored(estimate, floor, None)
        return new if dtype in (FLOAT64, new.dtype) else None

    def pooled(self, cells: np.ndarray) -> np.ndarray:
        """A value for each component and column, shaped like the variances: tied, the largest."""
        if self.form == "spherical":
            return np.full(cells.shape, cells.mean(axis=1, keepdims=True))
        return cells.max(axis=0, keepdims=True) if self.form == "tied" else cells

    def _noise(self, estimate: Estimate) -> np.ndarray:
        """The variances that rounding alone could explain."""
        rounding = np.minimum(8 * rounding_of(estimate.means), 1e140)
        return RESOLUTION * estimate.squares + self.pooled(rounding * rounding)

    def _first_floor(self, estimate: Estimate) -> np.ndarray:
        within = diagonals(estimate.covariances)
        if self.ridge:  # a floor so far below it binds only if rounding has eaten the ridge
            return np.full(within.shape[1], self.ridge / 2 / within.shape[1])
        overall = self.pooled(overall_variances(estimate.sizes, estimate.means, within)[None])
        if not overall.max() < RANGES[FLOAT64]:
            raise ValueError(OUT_OF_RANGE)
        return initial_floor(within, self._noise(estimate), self._shares(estimate), overall[0])

    def _shares(self, estimate: Estimate) -> np.ndarray:
        return np.ones(1) if self.form == "tied" else estimate.sizes / estimate.sizes.sum()

    def _floored(
        self, estimate: Estimate, floor: np.ndarray, raised: np.ndarray | None
    ) -> Gaussians:
        """Apply the floor. `raised` counts the directions that rested on it a step ago."""
        raw, noise = estimate.covariances, partial(self._noise, estimate)
        spreads, thinnest = above_floor(raw, noise, floor)
        if not self.ridge and thinnest is not None:
            # A collapse passes through small variances too, but once on the floor it goes to zero.
            trusted = is_substantial(self._shares(estimate))
            trusted &= raised is None or raised == spreads.n_raised
            if (share := thinnest[trusted].min(initial=1)) < 1:
                lower = np.maximum(floor * share * CLEARANCE, LOWEST_FLOOR)
                spreads, _ = above_floor(raw, noise, lower)
        return Gaussians(estimate.means, spreads, self._type_for(estimate, spreads))

    def _type_for(self, estimate: Estimate, spreads: Spreads) -> np.dtype:
        if self.dtype == FLOAT64:
            return FLOAT64
        conditioning = kernel.conditioning(estimate.means, estimate.squares, spreads.precisions)
        return FLOAT32 if all(map(operator.lt, conditioning, SINGLE_LIMITS)) else FLOAT64


@np.errstate(over="ignore")
def overall_variances(weights: np.ndarray, means: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Each column's variance in a whole mixture."""
    weights, offsets = weights / weights.sum(), means - means[weights.argmax()]
    return weights @ (within + (offsets - weights @ offsets) ** 2)
