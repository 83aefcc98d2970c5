"""Principal axes, by the fastest route that gets every wanted variance right.

    tall table                      eigenvectors of the columns' products
    wide table                      eigenvectors of the rows' products
    a few axes of a large table     the same, by Lanczos, without forming the products
    sparse table                    any of those, from its stored entries

If a route cannot vouch for its answer, float32 gives way to float64, and float64 to the singular
values of a root of the products.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from untaught._checks.parameters import check_integer, check_real
from untaught._runtime import tuning
from untaught._runtime.blas import blas_threads_for, one_blas_thread
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Rows
from untaught._tables.units import Units
from untaught.decompose._lanczos import block_size
from untaught.decompose._moments import Moments, measure, measure_root
from untaught.decompose._routes import Routes, Wanted, count_for
from untaught.decompose._solvers import Pairs, completed, signs
from untaught.decompose._sparse import SparseRoutes
from untaught.decompose.spread import least_variance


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
    n_directions: int | None = None  # with gaps, the rows count as varying in all

    @property
    def n_left(self) -> int:
        """The directions that were left out, of those in which the rows could vary."""
        most = self.n_directions or min(self.moments.n_samples, self.units.size)
        return most - len(self.variances)

    def first(self, count: int) -> "Axes":
        leading = {
            name: getattr(self, name)[:count] for name in ("variances", "vectors", "is_real")
        }
        return replace(self, **leading)

    def noise(self, explained: float, count: int, dtype: np.dtype) -> float:
        """The variance in each direction that is left by a code of `count` numbers."""
        left = (self.total_variance - explained) / max(self.units.size - count, 1)
        return max(left, least_variance(self.units, self.total_variance, dtype))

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


def principal_axes(rows: Rows, wanted: Wanted, scale: bool, center: bool = True) -> Axes:
    """Try the routes in order of cost, until one vouches for its answer."""
    if rows.sparse:
        sparse = SparseRoutes(measure(rows, FLOAT64, False, center)[0], wanted, scale, rows.dtype)
        if pairs := sparse.find(rows) if sparse.total else sparse.by_root():
            return finish(sparse, pairs)
        rows = rows.dense()
    shape, data_type = (rows.n_samples, rows.n_features), rows.dtype
    tall, budget = shape[0] > shape[1], _lanczos_budget(*shape, wanted)
    dtype = data_type if min(shape) * shape[0] * shape[1] > tuning.PCA_SMALL_WORK else FLOAT64

    def routes_in(dtype: np.dtype, products: bool) -> tuple[Routes, np.dtype]:
        moments, dtype = measure(rows, dtype, products, center)
        return Routes(moments, wanted, scale, data_type), dtype

    routes, dtype = routes_in(dtype, products=tall and not budget)
    if not routes.total:
        return finish(routes, routes.by_root())
    if budget:
        with one_blas_thread:
            if dtype == data_type and (pairs := routes.by_lanczos(rows, budget)):
                return finish(routes, pairs)
        if tall:
            routes, dtype = routes_in(dtype, products=True)
    by_products = Routes.by_columns if tall else Routes.by_rows
    with blas_threads_for(min(shape)):
        pairs = by_products(routes, rows, dtype)
        if not pairs and dtype == FLOAT32:
            routes, dtype = routes_in(FLOAT64, products=tall)
            pairs = by_products(routes, rows, dtype)
        if not pairs and tall:
            routes = Routes(measure_root(rows, center, routes.moments), wanted, scale, data_type)
            pairs = routes.by_root()
        return finish(routes, pairs or routes.by_strips(rows))


def axes_of_root(moments: Moments, wanted: Wanted, scale: bool, data_type: np.dtype) -> Axes:
    """The axes of rows that are no longer at hand."""
    routes = Routes(moments, wanted, scale, data_type)
    return finish(routes, routes.by_products_of_root() or routes.by_root())


def _lanczos_budget(n_samples: int, n_features: int, wanted: Wanted) -> int:
    """The steps that cost as much as forming and solving the products; 0 if they are too few."""
    size = min(n_samples, n_features)
    if isinstance(wanted, float) or size < 16 * block_size(wanted):
        return 0
    direct = size * (1 / 2 + tuning.EIGEN_WORK * size / max(n_samples, n_features))
    budget = int(direct / (2 * (block_size(wanted) + 2 * tuning.READ_COST)))
    return budget if budget >= tuning.LANCZOS_LEAST_STEPS else 0


def finish(routes: Routes, pairs: Pairs) -> Axes:
    """Add the axes along which nothing varies, settle signs, and divide by n - 1."""
    (values, vectors), moments, scales = pairs, routes.moments, routes.scales
    count = count_for(routes.wanted, values, routes.total)
    vectors = completed(np.ascontiguousarray(vectors), count)
    vectors *= signs(vectors)[:, None]
    if len(values) < count:
        values = np.concatenate([values, np.zeros(count - len(values))])
    is_real = values > 16 * routes.rounding.max()
    if not is_real[-1]:
        is_real = values > 16 * np.einsum("ij,ij,j->i", vectors, vectors, routes.rounding)
    units, constant = routes.units, routes.varying[:0]
    if scales is not None:  # new rows may differ in a column that was constant
        units = Units(units.size, units.center, np.where(scales > 0, scales, 1))
        constant = np.flatnonzero(scales == 0)
    degrees = max(moments.n_samples - 1, 1)
    return Axes(
        moments, units, values / degrees, vectors, routes.total / degrees, is_real, constant
    )
