"""The routes to a table's principal axes, each of which checks its own accuracy.

Products square the condition number, so a route's answer stands only if the smallest wanted
variance is far above its rounding errors, or if a further pass confirms it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from untaught._runtime import tuning
from untaught._runtime.threads import row_blocks
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Rows, add_up
from untaught._tables.units import Units, is_constant, rounding_of
from untaught.decompose._lanczos import block_size, leading_pairs, top_pairs
from untaught.decompose._moments import Moments, copy_work
from untaught.decompose._solvers import Pairs, singular_pairs, wide_singular_pairs
from untaught.decompose.affine import Affine
from untaught.decompose.sums import gram_matrix, row_products, square_sums, weighted_sums


@dataclass(frozen=True)
class Precision:
    """What a float type can be relied on for."""

    trusted: float  # a variance above this share of the largest is not measured again
    faint: float  # one below this share is lost in the products
    tolerance: float  # for a variance that is measured again, and for Lanczos's residuals
    resolution: float  # a deviation below this share of its columns' own is rounding
    spacing: float  # of the numbers near 1


PRECISION = {
    FLOAT32: Precision(1e-2, 1e-6, 5e-5, 5e-7, 2.0**-23),
    FLOAT64: Precision(1e-7, 2e-15, 1e-7, 3e-14, 2.0**-52),
}
SPOT_CHECKS = 8  # doubtful axes whose variance is measured again

Wanted = int | float  # a count of axes, or a share of the variance


def count_for(wanted: Wanted, variances: np.ndarray, total: float) -> int:
    """The number of leading `variances` that `wanted` asks for."""
    if isinstance(wanted, int):
        return wanted
    reached = np.searchsorted(np.cumsum(variances), wanted * total * (1 - 1e-12))
    return max(1, min(int(reached) + 1, int(np.count_nonzero(variances > 0))))


class Routes:
    """The routes to the axes of one table. Each gives sums of squares and vectors, or None."""

    def __init__(self, moments: Moments, wanted: Wanted, scale: bool, data_type: np.dtype) -> None:
        self.moments, self.wanted, self.precision = moments, wanted, PRECISION[data_type]
        self.size, self.mean, self.scales = len(moments.squares), moments.mean, None
        # Sums of squares in the units of the analysis, and the part that rounding could explain.
        self.squares = moments.squares
        self.rounding = (
            moments.n_samples * np.minimum(rounding_of(self.mean, data_type), 1e140) ** 2
        )
        if scale:
            deviations = np.sqrt(moments.variances)
            varies = ~is_constant(deviations, self.mean, data_type)
            self.scales, self.squares = deviations * varies, (moments.n_samples - 1.0) * varies
            self.rounding /= np.where(varies, moments.variances, np.inf)
        self.units = Units(self.size, self.mean, self.scales)
        self.varying = self.squares.nonzero()[0]
        self.total = float(np.add.reduce(self.squares))
        self.most = min(len(self.varying), moments.n_samples - moments.centred)
        self.needed = min(wanted, self.most) if isinstance(wanted, int) else self.most

    def by_columns(self, rows: Rows, dtype: np.dtype) -> Pairs | None:
        values, vectors = self.keep(*self._pairs_of(self._scatter(rows), dtype))
        return self._confirm(rows, dtype, values, self._widen(vectors))

    def by_rows(self, rows: Rows, dtype: np.dtype) -> Pairs | None:
        gram = self._gram(rows, dtype)
        if self.moments.centred:  # this takes out what is left of the means
            gram -= gram.mean(axis=0)
            gram -= gram.mean(axis=1, keepdims=True)
        return self._from_scores(rows, dtype, *self.keep(*self._pairs_of(gram, dtype)))

    def by_lanczos(self, rows: Rows, budget: int) -> Pairs | None:
        dtype, tall = rows.dtype, rows.n_samples > self.size
        row_work = 2 * self.size * (block_size(self.needed) + tuning.READ_COST)
        norm = self.total  # vectors are scaled so that float32 holds all the products

        def project(vectors: np.ndarray) -> Affine:
            matrix = np.divide(vectors, norm, dtype=FLOAT64).astype(dtype, order="C")
            return Affine(self.units, matrix, Units(len(vectors)))

        def times_scatter(vectors: np.ndarray) -> np.ndarray:
            scores, units = project(vectors).apply, self.units
            return rows.sum(
                lambda block: (weighted_sums(scores(block.values), block.values, units),),
                row_work,
            )[0]

        def times_gram(weights: np.ndarray) -> np.ndarray:
            sums = self._weigh_rows(rows, dtype, weights)
            sums, strips = np.divide(sums, norm, dtype=FLOAT64), self._strips(rows, dtype)
            return add_up((row_products(sums[:, at], X, units),) for at, X, units in strips)[0]

        apply, size = (times_scatter, self.size) if tall else (times_gram, rows.n_samples)
        width, tolerance = block_size(self.needed), PRECISION[dtype].tolerance
        pairs = leading_pairs(apply, size, self.needed, width, tolerance, budget)
        if not pairs or len(pairs[0]) < self.needed:
            return None
        route = self._confirm if tall else self._from_scores
        return route(rows, dtype, pairs[0] * norm, pairs[1])

    def by_products_of_root(self) -> Pairs | None:
        """Several times quicker than singular values, unless the root has few rows."""
        root = self._narrow(self.moments.root)
        if not self.total or 3 * len(root) < root.shape[1]:
            return None
        values, vectors = self.keep(*self._pairs_of(root.T @ root, FLOAT64))
        trusted = values[-1] > PRECISION[FLOAT64].trusted * values[0]
        return self._without_rounding(values, self._widen(vectors)) if trusted else None

    def by_root(self) -> Pairs:
        if not self.total:
            return np.zeros(0), np.zeros((0, self.size))
        values, vectors = singular_pairs(self._narrow(self.moments.root), self.needed)
        return self._without_rounding(values[: self.most] ** 2, self._widen(vectors[: self.most]))

    def by_strips(self, rows: Rows) -> Pairs:
        """As `by_root` on a wide table, which is too large to be its own root."""
        moments, n_samples = self.moments, rows.n_samples

        def read(columns: np.ndarray) -> np.ndarray:
            strip = np.subtract(rows.columns(columns), moments.origin[columns], order="C")
            strip -= moments.offset[columns]
            return strip if self.scales is None else strip / self.scales[columns]

        norms = np.sqrt(self.squares)
        values, vectors = wide_singular_pairs(read, norms, n_samples, self.needed, rows.dtype)
        return self._without_rounding(values[: self.needed] ** 2, vectors)

    def _scatter(self, rows: Rows) -> np.ndarray:
        return self._narrow(self._narrow(self.moments.scatter).T)

    def _gram(self, rows: Rows, dtype: np.dtype) -> np.ndarray:
        gram = np.zeros((rows.n_samples, rows.n_samples))
        for _, X, units in self._strips(rows, dtype):
            gram += gram_matrix(X, units)
        return gram

    def _projection(self, axes: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        affine = Affine(self.units, axes, Units(len(axes)))
        return lambda X: affine.apply(np.asarray(X, axes.dtype))

    def _squares_along(self, rows: Rows, axes: np.ndarray) -> np.ndarray:
        project, plain = self._projection(axes), Units(len(axes))
        width = len(axes) if axes.dtype == rows.dtype or rows.sparse else self.size
        work = 0 if rows.sparse else axes.size + 2 * tuning.READ_COST * sum(axes.shape)
        squares, sums = rows.sum(
            lambda block: square_sums(project(block.values), plain),
            max(work, copy_work(width, products=False)),
        )
        return squares - self.moments.centred * sums * (sums / rows.n_samples)

    def _pairs_of(self, products: np.ndarray, dtype: np.dtype) -> Pairs:
        return top_pairs(products, self.needed, PRECISION[dtype].tolerance)

    def _without_rounding(self, values: np.ndarray, vectors: np.ndarray) -> Pairs:
        values[self._is_rounding(values, vectors)] = 0
        return self.keep(*_descending(values, vectors))

    def keep(self, values: np.ndarray, vectors: np.ndarray) -> Pairs:
        count = min(count_for(self.wanted, values, self.total), self.most)
        return values[:count], vectors[:count]

    def _narrow(self, matrix: Any) -> np.ndarray:
        """The columns that vary, in the units of the analysis."""
        if len(self.varying) < self.size:
            matrix = matrix[:, self.varying]
        return matrix if self.scales is None else matrix / self.scales[self.varying]

    def _widen(self, vectors: np.ndarray) -> np.ndarray:
        if len(self.varying) == self.size:
            return vectors
        wide = np.zeros((len(vectors), self.size))
        wide[:, self.varying] = vectors
        return wide

    def _uncancelled(self, vectors: np.ndarray) -> np.ndarray:
        """The squares along each vector if no columns cancelled. Rounding is in proportion."""
        return np.einsum("ij,ij,j->i", vectors, vectors, self.squares)

    def _is_rounding(self, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return values <= self.precision.resolution**2 * self._uncancelled(vectors)

    def _strips(self, rows: Rows, dtype: np.dtype) -> Iterator[tuple[slice, np.ndarray, Units]]:
        """The columns of a wide table, in pieces that are each short enough for one call."""
        n_samples, converted = rows.n_samples, rows.dtype != dtype or not rows.resident
        work = copy_work(n_samples, products=True) if converted else n_samples**2 / 16
        for strip in row_blocks(self.size, work):
            yield (
                strip,
                rows.columns(strip).astype(dtype, copy=False),
                self.units.of_columns(strip),
            )

    def _weigh_rows(self, rows: Rows, dtype: np.dtype, weights: np.ndarray) -> np.ndarray:
        weights = weights - self.moments.centred * weights.mean(axis=1, keepdims=True)
        columns = np.ascontiguousarray(weights.T, dtype)
        sums = np.empty((len(weights), self.size), dtype)
        for strip, X, units in self._strips(rows, dtype):
            sums[:, strip] = weighted_sums(columns, X, units)
        return sums

    def _from_scores(
        self, rows: Rows, dtype: np.dtype, values: np.ndarray, scores: np.ndarray
    ) -> Pairs | None:
        """Each axis is the sum of the rows, weighted by their scores. Its length is a check."""
        precision = PRECISION[dtype]
        if not values[-1] > precision.faint * values[0]:
            return None
        vectors = self._weigh_rows(rows, dtype, scores)
        measured = np.einsum("ij,ij->i", vectors, vectors, dtype=FLOAT64)
        if (np.abs(measured - values) > precision.tolerance * values).any():
            return None
        vectors *= (measured**-0.5).astype(dtype)[:, None]
        return values, vectors

    def _confirm(
        self, rows: Rows, dtype: np.dtype, values: np.ndarray, vectors: np.ndarray
    ) -> Pairs | None:
        """Measure the most doubtful variances again, along their axes, where nothing cancels."""
        precision = PRECISION[dtype]
        if values[-1] > precision.trusted * values[0]:
            return values, vectors
        errors = (
            precision.spacing * self._uncancelled(vectors) + PRECISION[FLOAT64].spacing * values[0]
        )
        doubtful = values < precision.faint * values[0]
        doubtful[np.argsort(np.where(doubtful, np.inf, values / errors))[:SPOT_CHECKS]] = True
        claimed, axes = values[doubtful], vectors[doubtful].astype(dtype)
        measured = self._squares_along(rows, axes)
        null = self._is_rounding(measured, axes) & (len(values) == self.most)
        if not (null | (np.abs(measured - claimed) <= precision.tolerance * claimed)).all():
            return None
        values[doubtful] = np.where(null, 0, claimed)
        return _descending(values, vectors)


def _descending(values: np.ndarray, vectors: np.ndarray) -> Pairs:
    order = np.argsort(-values, kind="stable")
    moved = order != np.arange(len(order))
    vectors[moved] = vectors[order[moved]]
    return values[order], vectors
