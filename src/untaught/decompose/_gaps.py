"""Principal axes of a table with gaps: probabilistic PCA, fitted to the known cells by EM.

Where it can, EM fits the whole covariance, with the missing cells as the hidden variables. A model
of a few axes, with the codes hidden, is for wide tables: it assumes the same noise in each column,
and if that is far from true it can give the gaps wild values. Either way a prior, which vanishes
with the gaps, keeps the fit from learning scarce cells by heart.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from untaught._base.iteration import converge
from untaught._base.progress import Progress
from untaught._checks.errors import warn
from untaught._kernels.decompose import conditional
from untaught._runtime import tuning
from untaught._runtime.blas import blas_threads_for
from untaught._runtime.passes import Passes
from untaught._tables.arrays import FLOAT64
from untaught._tables.gaps import without_empty
from untaught._tables.rows import Block, Rows
from untaught._tables.units import Units, is_constant
from untaught.decompose._moments import Moments, copy_work
from untaught.decompose._routes import Routes, Wanted
from untaught.decompose._solvers import eigenpairs, nearest_rotation, singular_pairs
from untaught.decompose.axes import Axes, finish, principal_axes
from untaught.decompose.normal import (
    LEAST_NOISE,
    Conditioner,
    factor_work,
    precision_conditioner,
    precision_work,
)
from untaught.decompose.sums import scatter_sums

MOST_STEPS = 1000
TOLERANCE = 2e-5  # for the step of a mean or a loading, in its column's standard deviations
MOST_COLUMNS = 2000  # for a covariance without a given number of axes
# The whole covariance is fitted if a step is at most so many times the work, or under this much.
AFFORDABLE_RATIO, AFFORDABLE_WORK = 4, 2**32


def axes_with_gaps(rows: Rows, wanted: Wanted, scale: bool, center: bool) -> Axes:
    rows = without_empty(rows.row_major())
    n_samples, size = rows.n_samples, rows.n_features
    if n_samples < 2:
        raise ValueError("X has 1 row with values, and a variance needs at least 2.")
    counts, moments = _known_moments(rows, center)
    routes = Routes(moments, wanted, scale, rows.dtype)
    if not routes.total:
        return finish(routes, routes.by_root())
    count = wanted if isinstance(wanted, int) and wanted < min(n_samples, size) - 1 else 0
    if not count and size > MOST_COLUMNS:
        raise ValueError(f"X has gaps and {size} columns, so n_components must be a small count.")
    deviations, gap_shares = np.sqrt(moments.variances), 1 - counts / n_samples
    unit = 1 if scale else deviations.max()
    units = Units(size, moments.mean, deviations if scale else unit * (deviations > 0))
    kind = _method(n_samples, size, count, gap_shares.mean())
    em = kind(rows, units, deviations * units.terms(FLOAT64)[1], gap_shares, count, center)
    with blas_threads_for(size), Progress(None, "PCA") as progress:
        start = em.start()
        run = converge(em.step, (start, start, 0), MOST_STEPS, TOLERANCE, progress)
        offset, (variances, vectors, total) = run.state[0][:, 0], em.axes(run.state[0])
    if not run.converged:
        message = f"PCA of a table with gaps did not converge in {MOST_STEPS} steps"
        warn(f"{message}: ask for fewer n_components.", ConvergenceWarning)
    routes = Routes(replace(moments, offset=offset * units.scale), wanted, scale, rows.dtype)
    routes.total = total * n_samples * unit**2
    pairs = routes.keep(variances * n_samples * unit**2, vectors)
    return replace(finish(routes, pairs), n_directions=size)


def _method(n_samples: int, size: int, count: int, gap_share: float) -> type["_EM"]:
    by_cells = n_samples * precision_work(size, gap_share) + 50 * size**3
    by_codes = n_samples * factor_work(size, count, gap_share)
    is_affordable = by_cells < max(AFFORDABLE_RATIO * by_codes, AFFORDABLE_WORK)
    is_determined = n_samples * (1 - gap_share) > size
    return _Covariance if not count or (is_affordable and is_determined) else _Factors


def _known_sums(passes: Passes, origin: np.ndarray, block: Block) -> tuple[np.ndarray, ...]:
    kernel = partial(conditional.known_sums, block.values, origin)
    return tuple(passes.sum(kernel, block.n_samples, (3, len(origin))))


def _known_moments(rows: Rows, center: bool) -> tuple[np.ndarray, Moments]:
    """The known cells in each column, and the table's moments if the others were like them."""
    mean = zeros = np.zeros(rows.n_features)
    passes = Passes(rows.n_samples, 4 * tuning.READ_COST * len(mean), 1, FLOAT64)
    for _ in range(3 if center else 1):  # the second mends the rounding of the first
        counts, totals, squares = rows.sum(partial(_known_sums, passes, mean), passes.row_work)
        mean = mean + center * totals / counts
    variances = squares / np.maximum(counts - 1, 1)
    variances[is_constant(np.sqrt(variances), mean, rows.dtype)] = 0
    squares = variances * (rows.n_samples - 1)
    return counts, Moments(rows.n_samples, mean, zeros, squares, centred=center)


def _root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric one, which moves no more than the covariance does."""
    values, vectors = eigenpairs(covariance, len(covariance))
    return vectors.T * np.sqrt(values.clip(0)) @ vectors


State = tuple[np.ndarray, np.ndarray, int]  # parameters, those before, and steps with momentum


@dataclass
class _EM(ABC):
    """Parameters are a matrix with a row for each column of the table, led by its mean."""

    rows: Rows
    units: Units  # in which no variance is above 1
    deviations: np.ndarray  # of the known cells, in those units
    gap_shares: np.ndarray
    count: int  # of the axes, or 0 for all
    center: bool
    passes: Passes | None = None

    @abstractmethod
    def start(self) -> np.ndarray: ...

    @abstractmethod
    def improved(self, parameters: np.ndarray) -> np.ndarray:
        """One E step and one M step."""

    @abstractmethod
    def axes(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Variances, their vectors, and the total variance."""

    def step(self, state: State) -> tuple[State, float, float]:
        """With Nesterov's momentum, which ends when EM turns back (O'Donoghue and Candès 2015)."""
        now, before, streak = state
        ahead = now + streak / (streak + 3) * (now - before)
        new = self.improved(ahead)
        change = float(np.abs((new - ahead) / self.lengths[:, None]).max())
        return (new, now, streak + 1 if np.vdot(new - ahead, new - now) > 0 else 0), change, change

    @property
    def lengths(self) -> np.ndarray:
        return self.deviations + (self.deviations == 0)

    def about(self, mean: np.ndarray) -> Units:
        return replace(self.units, center=self.units.restore(mean))

    def passes_for(self, conditioner: Conditioner) -> Passes:
        self.passes = self.passes or conditioner.passes(self.rows.n_samples)
        return self.passes


class _Factors(_EM):
    """Each column is regressed on the expected codes of the rows in which it is known.

    The parameters are the means, the deviation of the noise, and the loadings. Those have a
    Gaussian prior that is learned, and their uncertainty counts in the codes' (variational Bayes:
    Ilin and Raiko 2010). An axis that the known cells do not support shrinks to the noise.
    """

    first: np.ndarray  # the loadings at the start
    uncertainty: np.ndarray  # the variance of a loading of each column, times its share of gaps
    mean_covariance: np.ndarray  # of a column's loadings

    def start(self) -> np.ndarray:
        """The principal components with 0 in the gaps, stretched to make up for those."""
        units, known = self.units, 1 - self.gap_shares
        zeroed = self.rows.in_blocks().apply(
            lambda block: Block(np.nan_to_num(units.standardize(block.values), copy=False))
        )
        axes = principal_axes(zeroed.kept(), self.count, scale=False, center=self.center)
        self.first = loadings = axes.vectors.T * np.sqrt(axes.variances) / np.sqrt(known)[:, None]
        self.uncertainty, self.mean_covariance = 0 * known, np.zeros((self.count, self.count))
        noise = max(axes.total_variance - axes.variances.sum(), 0) / known.sum()
        return np.column_stack([0 * known, np.full_like(known, np.sqrt(noise)), loadings])

    def improved(self, parameters: np.ndarray) -> np.ndarray:
        mean, loadings, k = parameters[:, 0], parameters[:, 2:], self.count
        noise, n_samples = max(parameters[0, 1] ** 2, LEAST_NOISE), self.rows.n_samples
        conditioner = Conditioner.of_factors(self.about(mean), loadings, noise, self.uncertainty)
        passes, shape = self.passes_for(conditioner), conditioner.sums_shape
        (sums,) = self.rows.sum(
            lambda block: (passes.sum(conditioner.kernel(block.values), block.n_samples, shape),),
            conditioner.row_work,
        )
        sums, used = sums.reshape(len(sums), k + 2, -1), k + self.center
        moments, products = (sums[:-2] + sums[-2])[:, :used, :used], sums[:-2, -1, :used]
        usual = loadings.T @ loadings / len(mean) + self.mean_covariance + LEAST_NOISE * np.eye(k)
        prior, gaps = noise * np.linalg.inv(usual), self.gap_shares
        moments[:, :k, :k] += gaps[:, None, None] * prior
        inverses = np.linalg.inv(moments)
        slopes, covariances = (inverses @ products[..., None])[..., 0], noise * inverses[:, :k, :k]
        loadings, intercepts = slopes[:, :k], slopes[:, k:].sum(axis=1)
        left = sums[-1, -1, 0] - np.vdot(slopes, products)
        left += gaps @ (k * noise - gaps * np.einsum("jab,ab->j", covariances, prior))
        left -= gaps @ (loadings @ prior * loadings).sum(axis=1)
        noise = max(left / n_samples / (1 - gaps).sum(), LEAST_NOISE)

        # Making the codes standard again saves most of the steps (Liu, Rubin and Wu 1998).
        center = sums[-1, k, :k] / n_samples * self.center
        spread = np.linalg.cholesky(sums[-1, :k, :k] / n_samples - np.outer(center, center))
        mean = mean + intercepts + loadings @ center
        spread = spread @ nearest_rotation((loadings @ spread).T @ self.first)  # against spinning
        loadings = loadings @ spread
        self.uncertainty = gaps * np.einsum("jab,ab->j", covariances, spread @ spread.T) / k
        self.mean_covariance = spread.T @ covariances.mean(axis=0) @ spread
        return np.column_stack([mean, np.full_like(mean, np.sqrt(noise)), loadings])

    def axes(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        vectors, values, _ = np.linalg.svd(parameters[:, 2:], full_matrices=False)
        return values**2 + parameters[0, 1] ** 2, vectors.T, np.square(parameters[:, 1:]).sum()


class _Covariance(_EM):
    """The parameters are the means, and a root of the expected covariance."""

    def start(self) -> np.ndarray:
        return np.column_stack([0 * self.deviations, np.diag(self.deviations)])

    def improved(self, parameters: np.ndarray) -> np.ndarray:
        mean, root, n_samples = parameters[:, 0], parameters[:, 1:], self.rows.n_samples
        size, covariance = len(mean), root @ root.T
        prior = self.gap_shares * min(size / n_samples, 1) ** 2
        covariance += np.diag(prior * self.deviations**2)
        conditioner = precision_conditioner(self.about(mean), covariance)[0]
        passes = self.passes_for(conditioner)

        def expect(block: Block) -> tuple[np.ndarray, np.ndarray]:
            filled, logs = np.empty(block.values.shape), np.empty(block.n_samples)
            kernel = conditioner.kernel(block.values, filled, logs)
            unsure = passes.sum(kernel, block.n_samples, conditioner.sums_shape)[:, :size]
            scatter, sums = scatter_sums(filled, Units(size))
            return scatter + unsure, sums

        work = max(conditioner.row_work, copy_work(size, products=False))
        scatter, sums = self.rows.sum(expect, work)
        shift = sums / n_samples * self.center
        standard = np.column_stack([shift, _root(scatter / n_samples - np.outer(shift, shift))])
        new = (
            standard * (conditioner.units.terms(FLOAT64)[3] * self.units.terms(FLOAT64)[1])[:, None]
        )
        new[:, 0] += mean
        return new

    def axes(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        values, vectors = singular_pairs(parameters[:, 1:].T, self.count or len(parameters))
        return values**2, vectors, np.square(values).sum()
