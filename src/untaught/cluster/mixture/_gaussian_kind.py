"""Gaussian columns in a mixture: the parameters that follow from a pass's moments.

Parameters are float64. Passes over float32 rows run in float32 only while that is harmless.
"""

import math
import operator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.soft import covariances as kernel
from untaught._kernels.soft import gaps, gaussians
from untaught._runtime.scratch import CACHE_LINE, aligned_empty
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
    n_within,
)
from untaught.cluster.mixture._em import Collapse, Kind
from untaught.cluster.mixture._gaussian_parameters import (
    covariances_of,
    kernel_shape,
    precisions_of,
)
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


def _bind(means: np.ndarray, factors: np.ndarray, X: np.ndarray) -> tuple[object, ...]:
    return gaussians.bind(X.astype(means.dtype, copy=False), means, factors)


def _bind_gaps(arrays: list[np.ndarray], imputing: bool, X: np.ndarray) -> tuple[object, ...]:
    means, factors, means_across, precisions_across = arrays
    X = X.astype(means.dtype, copy=False)
    return gaps.bind(X, means, factors, means_across, precisions_across, imputing)


@dataclass(frozen=True, eq=False)
class GaussianKind(Kind[Gaussians]):
    """Numbers that are jointly Gaussian."""

    n_components: int
    dtype: np.dtype  # of the rows
    form: str  # the covariance type
    ridge: float  # if it is positive, it takes the place of the floor
    least: np.ndarray  # for each column, a variance below which the floor never drops
    gaps: bool  # whether rows may have gaps, or lie apart
    imputing: bool = False  # whether a pass fills the gaps of its rows

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """That of the covariances and factors."""
        shape = kernel_shape(self.form, self.n_components, len(self.least))
        check_memory(64 * math.prod(shape), f"Covariances of shape {shape}")
        return shape

    @cached_property
    def _sizes(self) -> tuple[int, int, int]:
        (_, depth, d), k = self.shape, self.n_components
        return k * d * (depth + 5), *gaussians.sizes(k, *self.shape)

    def term(self, parameters: Gaussians, dtype: np.dtype) -> Term:
        return self.term_of(parameters.means, parameters.spreads.factors, dtype)

    def term_of(self, means: np.ndarray, factors: np.ndarray, dtype: np.dtype) -> Term:
        means, factors = np.ascontiguousarray(means, dtype), np.ascontiguousarray(factors, dtype)
        if not self.gaps:
            return Term(partial(_bind, means, factors), self.place, *self._sizes)
        lanes, (row_work, _, n_sums) = CACHE_LINE // dtype.itemsize, self._sizes
        width, arrays = -(-len(means) // lanes) * lanes, [means, factors]
        for each in means.T, precisions_of(factors).transpose(1, 2, 0):
            across = aligned_empty((*each.shape[:-1], width), dtype)
            arrays.append(each.take(np.arange(width), -1, across, "clip"))
        size = gaps.scratch_size(width, *factors.shape[1:])
        return Term(
            partial(_bind_gaps, arrays, self.imputing), self.place, 2 * row_work, size, n_sums
        )

    def allows_float32(self, parameters: Gaussians) -> bool:
        return parameters.dtype == FLOAT32

    def estimate(
        self, sums: np.ndarray, sizes: np.ndarray, old: Gaussians, dtype: np.dtype
    ) -> Gaussians | None:
        estimate = self.unfloored(sums, sizes, old.means, dtype)
        new = estimate and self._floored(estimate, old.spreads.floor, old.spreads.n_raised)
        return new if new and dtype in (FLOAT64, new.dtype) else None

    def extrapolate(self, earlier: Gaussians, later: Gaussians, share: float) -> Gaussians:
        old, new = earlier.spreads, later.spreads
        if old.n_raised.tolist() != new.n_raised.tolist():
            return later  # a collapse, which must not be carried below the floor
        before, factors = np.ascontiguousarray(old.factors, FLOAT64), np.empty(self.shape)
        kernel.extrapolate(before, new.factors, share, factors)
        means = later.means + share * (later.means - earlier.means)
        return Gaussians(means, Spreads(new.covariances, factors, *new[2:]), later.dtype)

    def moved(self, parameters: Gaussians, c: int, like: int, cells: np.ndarray) -> Gaussians:
        means, factors = parameters.means.copy(), parameters.spreads.factors.copy()
        np.copyto(means[c], cells, where=~np.isnan(cells))
        factors[c % len(factors)] = factors[like % len(factors)]  # tied components share one
        return Gaussians(means, parameters.spreads._replace(factors=factors), parameters.dtype)

    def change(self, old: Gaussians, new: Gaussians, gain: float) -> float:
        if new.spreads.floor is not old.spreads.floor:
            return math.inf
        return gain or math.ulp(0) * (not np.array_equal(old.means, new.means))

    def listed(self, parameters: Gaussians) -> np.ndarray:
        covariances = covariances_of(parameters.spreads.factors.astype(FLOAT64))
        above = np.triu_indices(covariances.shape[1], 1)
        spreads = np.hstack([diagonals(covariances), covariances[:, *above]])
        return np.hstack([parameters.means, spreads.repeat(self.n_components // len(spreads), 0)])

    def collapse(self, parameters: Gaussians, weights: np.ndarray, n_samples: int) -> Collapse:
        """Directions in which the whole table has no spread are no component's fault.

        The credit is what the collapsed directions earn beyond their columns' overall variances.
        """
        means, (covariances, _, precisions, floor, n_flat), _ = parameters
        if self.ridge and (self.ridge * precisions).sum(axis=1).max() > 0.99:
            floor = np.full(len(floor), self.ridge)
            n_flat = n_within(covariances, 1.001 * floor)
        if not n_flat.any():
            return Collapse()
        shares, depth = self._shares(weights), covariances.shape[1]
        offsets = (means - weights @ means) * np.sqrt(weights)[:, None]
        between = offsets.T @ offsets if depth > 1 else self.pooled((offsets**2).sum(axis=0)[None])
        overall = (np.tensordot(shares, covariances, 1) + between)[None]
        collapsed = n_flat > (n_within(overall, 2 * floor) if n_flat.min() else 0)
        variances, parts = diagonals(overall)[0], floor * precisions
        widths = np.where(variances > 2 * floor, variances, 1)  # any will do for a constant column
        gains = parts @ (np.log(widths) - np.log(floor) + 1) / 2 / parts.sum(axis=1)
        n_collapsed = int(collapsed.sum()) * len(weights) // len(shares)
        n_starved = int((collapsed & (shares * n_samples < depth + 1.5)).sum())
        return Collapse(n_collapsed, n_starved, float(shares @ (n_flat * gains)))

    def unfloored(
        self, sums: np.ndarray, sizes: np.ndarray, about: np.ndarray, dtype: np.dtype
    ) -> Estimate | None:
        """The estimate from moments about these means; None if they overflowed in float32."""
        means = np.array(about if dtype == FLOAT64 else about.astype(dtype), FLOAT64, order="C")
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
        return initial_floor(
            within, self._noise(estimate), self._shares(estimate.sizes), overall[0], self.least
        )

    def _shares(self, sizes: np.ndarray) -> np.ndarray:
        """The share of the rows that each covariance has."""
        return np.ones(1) if self.form == "tied" else sizes / sizes.sum()

    def _floored(
        self, estimate: Estimate, floor: np.ndarray, raised: np.ndarray | None
    ) -> Gaussians:
        """Apply the floor. `raised` counts the directions that rested on it a step ago."""
        raw, noise = estimate.covariances, partial(self._noise, estimate)
        spreads, thinnest = above_floor(raw, noise, floor)
        if not self.ridge and thinnest is not None:
            # A collapse passes through small variances too, but once on the floor it goes to zero.
            trusted = is_substantial(self._shares(estimate.sizes))
            trusted &= raised is None or raised == spreads.n_raised
            if (share := thinnest[trusted].min(initial=1)) < 1:
                lower = np.maximum(floor * share * CLEARANCE, np.maximum(self.least, LOWEST_FLOOR))
                if ((lower < floor) & (self.least > 0)).any():
                    lowered, _ = above_floor(raw, noise, np.minimum(lower, floor))
                    # It is no use if a column's rounding holds the floor up where it matters.
                    spreads = lowered if (lowered.n_raised < spreads.n_raised).any() else spreads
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
