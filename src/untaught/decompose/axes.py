"""Principal axes, by the fastest route that gets every wanted variance right.

    tall table                      eigenvectors of the columns' products
    wide table                      eigenvectors of the rows' products
    a few axes of a large table     the same, by Lanczos, without forming the products

Products square the condition number, so a route's answer stands only if the smallest wanted
variance is far above its rounding errors, or if a further pass confirms it. Otherwise float32
gives way to float64, and float64 to the singular values of a root of the products.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from untaught._checks.parameters import check_integer, check_real
from untaught._runtime import tuning
from untaught._runtime.blas import blas_threads_for, one_blas_thread
from untaught._runtime.threads import row_blocks
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Rows
from untaught._tables.streams import Stream
from untaught.decompose._moments import Moments, chunk_work, measure, measure_root
from untaught.decompose._solvers import (
    LEAST_BUDGET,
    Pairs,
    block_size,
    completed,
    leading_pairs,
    signs,
    singular_pairs,
    top_pairs,
    wide_singular_pairs,
)
from untaught.decompose.affine import Affine, Units
from untaught.decompose.sums import gram_matrix, square_sums, weighted_sums


@dataclass(frozen=True)
class Precision:
    """What a float type can be relied on for."""

    trusted: float  # a variance above this share of the largest needs no second look
    faint: float  # one below this share is lost in the products
    tolerance: float  # for a second look, and for Lanczos's residuals
    resolution: float  # a deviation below this share of its columns' own is rounding
    spacing: float  # of the numbers near 1


PRECISION = {
    FLOAT32: Precision(1e-2, 1e-6, 5e-5, 5e-7, 2.0**-23),
    FLOAT64: Precision(1e-7, 2e-15, 1e-7, 3e-14, 2.0**-52),
}
SMALL_JOB = 2**18  # multiply-adds: below this, float64 costs no more than float32
EIGEN_WORK = 6  # multiply-adds that take as long as LAPACK's leading pairs do, over size³
SPOT_CHECKS = 8  # doubtful axes whose variance is measured again

Wanted = int | float  # a count of axes, or a share of the variance


@dataclass(frozen=True)
class Axes:
    """Orthonormal `vectors` in the `units` of a table, and its variance along each."""

    moments: Moments
    units: Units
    variances: np.ndarray
    vectors: np.ndarray
    total_variance: float
    is_real: np.ndarray  # false where the variance is no more than the rounding of the data
    constant: np.ndarray  # the columns that scaling left alone, since they have no scale

    @property
    def whitening(self) -> np.ndarray:
        """The factors that bring each variance to 1, or to 0 if it is not real."""
        return 1 / np.sqrt(np.where(self.is_real, self.variances, np.inf))


def check_wanted(name: str, value: Any, most: int, shape: str) -> Wanted:
    """A count of at most `most`, which None stands for, or a share below 1."""
    if value is None:
        return most
    if isinstance(value, float | np.floating):
        return check_real(f"{name}, as a share of the variance,", value, above=0, below=1)
    if check_integer(name, value) > most:
        raise ValueError(f"{name}={value} is more than the {most} that X allows, with {shape}.")
    return int(value)


def count_for(wanted: Wanted, variances: np.ndarray, total: float) -> int:
    """The number of leading `variances` that `wanted` asks for."""
    if isinstance(wanted, int):
        return wanted
    reached = np.searchsorted(np.cumsum(variances), wanted * total * (1 - 1e-12))
    return max(1, min(int(reached) + 1, int(np.count_nonzero(variances > 0))))


def principal_axes(rows: Rows, wanted: Wanted, scale: bool) -> Axes:
    """Try the routes in order of cost, until one vouches for its answer."""
    shape, data_type = (rows.n_samples, rows.n_features), rows.dtype
    tall, budget = shape[0] > shape[1], _lanczos_budget(*shape, wanted)
    dtype = data_type if min(shape) * shape[0] * shape[1] > SMALL_JOB else FLOAT64
    while True:
        moments, dtype = measure(rows, dtype, products=tall and not budget)
        search = _Search(moments, wanted, scale, data_type)
        if not search.total:
            return search.finish(*search.by_root())
        if budget and dtype == data_type:
            with one_blas_thread:
                if pairs := search.by_lanczos(rows, budget):
                    return search.finish(*pairs)
        if tall and budget:  # the products were put off
            budget = 0
            continue
        with blas_threads_for(min(shape)):
            if pairs := (search.by_columns if tall else search.by_rows)(rows, dtype):
                return search.finish(*pairs)
            if dtype == FLOAT64 and not tall:
                return search.finish(*search.by_strips(rows))
            if dtype == FLOAT64:
                search = _Search(measure_root(rows, moments), wanted, scale, data_type)
                return search.finish(*search.by_root())
        dtype = FLOAT64


def axes_of_root(moments: Moments, wanted: Wanted, scale: bool, data_type: np.dtype) -> Axes:
    """The axes of rows that are no longer at hand."""
    search = _Search(moments, wanted, scale, data_type)
    return search.finish(*(search.by_products_of_root() or search.by_root()))


def _lanczos_budget(n_samples: int, n_features: int, wanted: Wanted) -> int:
    """The steps that cost as much as forming and solving the products; 0 if they are too few."""
    size = min(n_samples, n_features)
    if isinstance(wanted, float) or size < 16 * block_size(wanted):
        return 0
    direct = size * (1 / 2 + EIGEN_WORK * size / max(n_samples, n_features))
    budget = int(direct / (2 * (block_size(wanted) + 2 * tuning.READ_COST)))
    return budget if budget >= LEAST_BUDGET else 0


class _Search:
    """The routes to the axes of one table. Each gives sums of squares and vectors, or None."""

    def __init__(self, moments: Moments, wanted: Wanted, scale: bool, data_type: np.dtype) -> None:
        self.moments, self.wanted, self.precision = moments, wanted, PRECISION[data_type]
        self.size, self.mean, self.scales = len(moments.squares), moments.mean, None
        self.squares = moments.squares  # in the units of the analysis, as is `blur`
        spacings = np.minimum(self.precision.spacing * np.abs(self.mean), 1e140)
        self.blur = moments.n_samples * spacings**2  # what rounding at the mean could account for
        if scale:
            varies = 4 * self.squares > self.blur
            self.scales = np.sqrt(moments.variances) * varies
            self.blur = np.divide(self.blur, moments.variances, np.zeros(self.size), where=varies)
            self.squares = (moments.n_samples - 1.0) * varies
        self.units = Units(self.size, self.mean, self.scales)
        self.varying = self.squares.nonzero()[0]
        self.total = float(np.add.reduce(self.squares))
        self.most = min(len(self.varying), moments.n_samples - 1)
        self.needed = min(wanted, self.most) if isinstance(wanted, int) else self.most

    def by_columns(self, rows: Rows, dtype: np.dtype) -> Pairs | None:
        scatter = self._narrow(self._narrow(self.moments.scatter).T)
        values, vectors = self._keep(*self._pairs_of(scatter, dtype))
        return self._confirm(rows, dtype, values, self._widen(vectors))

    def by_rows(self, rows: Rows, dtype: np.dtype) -> Pairs | None:
        gram = np.zeros((rows.n_samples, rows.n_samples))
        for _, X, units in self._strips(rows, dtype):
            gram += gram_matrix(X, units)
        gram -= gram.mean(axis=0)  # takes out what the rounding of the means left
        gram -= gram.mean(axis=1, keepdims=True)
        return self._from_scores(rows, dtype, *self._keep(*self._pairs_of(gram, dtype)))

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
            return rows.map(project(sums).apply, row_work, (len(sums),), dtype).T

        apply, size = (times_scatter, self.size) if tall else (times_gram, rows.n_samples)
        pairs = leading_pairs(apply, size, self.needed, PRECISION[dtype].tolerance, budget)
        if not pairs:
            return None
        route = self._confirm if tall else self._from_scores
        return route(rows, dtype, pairs[0] * norm, pairs[1])

    def by_products_of_root(self) -> Pairs | None:
        """Several times quicker than singular values, unless the root has few rows."""
        root = self._narrow(self.moments.root)
        if not self.total or 3 * len(root) < root.shape[1]:
            return None
        values, vectors = self._keep(*self._pairs_of(root.T @ root, FLOAT64))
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

    def finish(self, values: np.ndarray, vectors: np.ndarray) -> Axes:
        """Add the axes along which nothing varies, settle signs, and divide by n - 1."""
        count, degrees = count_for(self.wanted, values, self.total), self.moments.n_samples - 1
        vectors = completed(np.ascontiguousarray(vectors), count)
        vectors *= signs(vectors)[:, None]
        if len(values) < count:
            values = np.concatenate([values, np.zeros(count - len(values))])
        is_real = values > 4 * self.blur.max()
        if not is_real[-1]:
            is_real = values > 4 * np.einsum("ij,ij,j->i", vectors, vectors, self.blur)
        units, constant = self.units, self.varying[:0]
        if self.scales is not None:  # new rows may differ in a column that was constant
            units = Units(self.size, self.mean, np.where(self.scales > 0, self.scales, 1))
            constant = np.flatnonzero(self.scales == 0)
        degrees = max(degrees, 1)
        variances, total = values / degrees, self.total / degrees
        return Axes(self.moments, units, variances, vectors, total, is_real, constant)

    def _pairs_of(self, products: np.ndarray, dtype: np.dtype) -> Pairs:
        return top_pairs(products, self.needed, PRECISION[dtype].tolerance)

    def _without_rounding(self, values: np.ndarray, vectors: np.ndarray) -> Pairs:
        values[self._is_rounding(values, vectors)] = 0
        return self._keep(*_descending(values, vectors))

    def _keep(self, values: np.ndarray, vectors: np.ndarray) -> Pairs:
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

    def _reach(self, vectors: np.ndarray) -> np.ndarray:
        """The sum of squares along each vector if no columns cancelled, which rounding follows."""
        return np.einsum("ij,ij,j->i", vectors, vectors, self.squares)

    def _is_rounding(self, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return values <= self.precision.resolution**2 * self._reach(vectors)

    def _strips(self, rows: Rows, dtype: np.dtype) -> Iterator[tuple[slice, np.ndarray, Units]]:
        """The columns of a wide table, in pieces that are each short enough for one call."""
        n_samples, converted = rows.n_samples, rows.dtype != dtype or isinstance(rows, Stream)
        work = chunk_work(n_samples, products=True) if converted else n_samples**2 / 16
        for strip in row_blocks(self.size, work):
            yield (
                strip,
                rows.columns(strip).astype(dtype, copy=False),
                self.units.of_columns(strip),
            )

    def _weigh_rows(self, rows: Rows, dtype: np.dtype, weights: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray((weights - weights.mean(axis=1, keepdims=True)).T, dtype)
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
        errors = precision.spacing * self._reach(vectors) + PRECISION[FLOAT64].spacing * values[0]
        doubtful = values < precision.faint * values[0]
        doubtful[np.argsort(np.where(doubtful, np.inf, values / errors))[:SPOT_CHECKS]] = True
        claimed, axes = values[doubtful], vectors[doubtful].astype(dtype)
        measured = _squares_along(rows, Affine(self.units, axes, Units(len(axes))))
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


def _squares_along(rows: Rows, projection: Affine) -> np.ndarray:
    dtype, plain = projection.matrix.dtype, projection.target
    width = plain.size if dtype == rows.dtype else rows.n_features
    squares, sums = rows.sum(
        lambda block: square_sums(projection.apply(np.asarray(block.values, dtype)), plain),
        max(projection.row_work, chunk_work(width, products=False)),
    )
    return squares - sums * (sums / rows.n_samples)
