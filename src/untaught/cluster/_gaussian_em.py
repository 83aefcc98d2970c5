"""EM for a Gaussian mixture: a pass over the rows for moments, then the parameters from those.

Parameters are float64. Passes over float32 rows run in float32 only while that is harmless.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from untaught._core.rows import Rows, Statistics
from untaught.backend._arrays import FLOAT32, FLOAT64
from untaught.backend._kmeans import nearest_centers
from untaught.cluster._covariance import (
    CLEARANCE,
    RESOLUTION,
    Spreads,
    above_floor,
    diagonals,
    initial_floor,
    is_substantial,
)
from untaught.cluster._gaussian_passes import TINY, GaussianPasses
from untaught.cluster._mixture import gain

# Float32 will do while cancellation costs at most three of its seven digits, and rounding moves a
# mean by less than 0.2% of a standard deviation.
SINGLE_CANCELLATION, SINGLE_OFFSET = 1e3, 3e4
RANGES = {FLOAT32: 1e28, FLOAT64: 1e280}  # of variances and precisions, with room for their sums
OUT_OF_RANGE = "The variances of X are beyond the range of float64: rescale it."


@dataclass(frozen=True)
class Components:
    """The parameters, the type that a pass with them needs, and the loss of those before them."""

    weights: np.ndarray
    means: np.ndarray
    spreads: Spreads
    dtype: str
    loss: float


@dataclass(frozen=True)
class Estimate:
    """The most likely parameters given the moments, before any floor."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # one for each component, or one for all
    squares: np.ndarray  # their diagonals about the old means, which set the rounding error
    loss: float


class GaussianEM:
    """The steps of EM on one set of rows. A positive `ridge` takes the place of the floor."""

    def __init__(self, rows: Rows, n_components: int, kind: str, ridge: float) -> None:
        self.rows, self.n_components, self.kind, self._ridge = rows, n_components, kind, ridge
        d = rows.n_features
        shape = {"full": (n_components, d, d), "tied": (1, d, d)}.get(kind, (n_components, d))
        self._new_passes = partial(GaussianPasses, rows.n_samples, n_components, shape)
        self._passes = {rows.dtype: self._new_passes(rows.dtype)}
        self._lower = np.tri(d if len(shape) == 3 else 1, dtype=bool)

    def start(self, centers: np.ndarray, units: np.ndarray | None = None) -> Components:
        """The components of the rows nearest to each centre, in the columns' `units` if given."""

        def moments(passes: GaussianPasses, block: Rows) -> Statistics:
            X = block.values if units is None else block.values / units
            labels = nearest_centers(X, centers if units is None else centers / units)
            return passes.moments(block, labels)

        for dtype in dict.fromkeys([self.rows.dtype, FLOAT64]):
            passes = self._passes_in(dtype)
            passes.means[:] = centers
            estimate = self._estimate(passes, partial(moments, passes))
            if estimate and not self._underflowed(estimate, dtype):
                new = self._floored(estimate, self._first_floor(estimate), None, math.inf)
                if dtype in (FLOAT64, new.dtype):
                    return new
        raise ValueError(OUT_OF_RANGE)

    def step(self, old: Components) -> tuple[Components, float, float]:
        for dtype in dict.fromkeys([np.dtype(old.dtype), FLOAT64]):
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
            self._passes[dtype] = self._new_passes(dtype)
        return self._passes[dtype]

    @np.errstate(over="ignore", invalid="ignore")
    def _estimate(
        self, passes: GaussianPasses, moments: Callable[[Rows], Statistics]
    ) -> Estimate | None:
        """The M step; None if the moments overflowed."""
        totals, first, second = self.rows.sum(moments, passes.row_work)
        sizes = np.maximum(totals[:-1], TINY)[:, None]
        total, shifts = sizes.sum(), first / sizes
        if self.kind == "full":
            second = second / sizes[..., None]
            covariances = second - shifts[:, :, None] * shifts[:, None, :]
        elif self.kind == "tied":
            second = second / total
            covariances = second - np.einsum("ci,cj->ij", first / total, shifts)
        else:
            second = self.pooled(second[:, 0] / sizes)
            covariances = second - self.pooled(shifts * shifts)
        if covariances.ndim == 3:
            covariances = np.where(self._lower, covariances, covariances.transpose(0, 2, 1))
        squares = diagonals(second)
        if not squares.max() < RANGES[passes.means.dtype]:
            return None
        weights, means = sizes[:, 0] / total, passes.means + shifts
        return Estimate(weights, means, covariances, squares, -float(totals[-1] / total))

    def pooled(self, cells: np.ndarray) -> np.ndarray:
        """A value for each component and column, shaped like the variances: tied, the largest."""
        if self.kind == "spherical":
            return cells.sum(axis=1, keepdims=True) / cells.shape[1]
        return cells.max(axis=0, keepdims=True) if self.kind == "tied" else cells

    def _underflowed(self, estimate: Estimate, dtype: np.dtype) -> bool:
        """Whether a column seems constant only because its squares are too small for `dtype`."""
        least = 1 / RANGES[dtype]
        flat = estimate.squares.max(axis=0) < least
        if self._ridge > least or not flat.any():
            return False
        which = np.broadcast_to(flat, self.rows.n_features)
        ends = self.rows.each(lambda b: [f(b.values[:, which], axis=0) for f in (np.min, np.max)])
        ranges = np.ptp(np.concatenate(list(ends)), axis=0)
        return bool(((ranges > 0) & (ranges < math.sqrt(least) * 1e6)).any())

    def _noise(self, estimate: Estimate) -> np.ndarray:
        """The variances that rounding alone could explain."""
        rounding = np.minimum(RESOLUTION / 16 * np.abs(estimate.means), 1e140)
        return RESOLUTION * estimate.squares + self.pooled(rounding * rounding)

    def _first_floor(self, estimate: Estimate) -> np.ndarray:
        within = diagonals(estimate.covariances)
        if self._ridge:
            return np.full(within.shape[1], self._ridge / 2)  # it binds only if rounding ate that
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
        raw = estimate.covariances
        if self._ridge:
            raw = raw + self._ridge * (np.eye(raw.shape[1]) if raw.ndim == 3 else 1)
        noise = partial(self._noise, estimate)
        spreads, thinnest = above_floor(raw, noise, floor)
        if not self._ridge and thinnest.min() < 1:
            # A collapse passes through small variances too, but once on the floor it goes to zero.
            trusted = is_substantial(self._shares(estimate))
            trusted &= raised is None or raised == spreads.n_raised
            if (share := thinnest[trusted].min(initial=1)) < 1:
                lower = np.maximum(floor * share * CLEARANCE, TINY)
                spreads, _ = above_floor(raw, noise, lower)
        return Components(
            estimate.weights, estimate.means, spreads, self._type_for(estimate, spreads), loss
        )

    def _type_for(self, estimate: Estimate, spreads: Spreads) -> str:
        precisions = spreads.precisions
        single = (
            self.rows.dtype == FLOAT32
            and fits_in(FLOAT32, spreads)
            and (estimate.squares * precisions).max() < SINGLE_CANCELLATION
            and (estimate.means**2 * precisions).max() < SINGLE_OFFSET**2
        )
        return "float32" if single else "float64"


def fits_in(dtype: np.dtype, spreads: Spreads) -> bool:
    return max(spreads.precisions.max(), diagonals(spreads.covariances).max()) < RANGES[dtype]


@np.errstate(over="ignore")
def overall_variances(weights: np.ndarray, means: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Each column's variance in a whole mixture."""
    offsets = means - means[weights.argmax()]
    return weights @ (within + (offsets - weights @ offsets) ** 2)
