"""The Gaussian of probabilistic PCA (Tipping and Bishop 1999), and what it expects in gaps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import gammaln

from untaught._checks.memory import check_memory
from untaught._kernels.decompose import conditional
from untaught._runtime import tuning
from untaught._runtime.passes import Passes
from untaught._runtime.scratch import in_lines, padded
from untaught._tables.arrays import FLOAT64
from untaught._tables.units import Units

# Of a variance: noise that is assumed at least, so that redundant columns can be conditioned on.
LEAST_NOISE = 1e-10


@dataclass(frozen=True)
class Conditioner:
    """A kernel of `_kernels/decompose/conditional.pyx`, and its operands."""

    units: Units
    function: Callable[..., None]
    operands: tuple[np.ndarray | float, ...]
    row_work: float
    scratch_size: int
    sums_shape: tuple[int, int]

    @classmethod
    def of_factors(
        cls, units: Units, loadings: np.ndarray, noise: float, uncertainty: np.ndarray
    ) -> "Conditioner":
        size, count = loadings.shape
        roomy = in_lines(np.column_stack([loadings, np.zeros(size)]), FLOAT64)
        width = roomy.shape[1]
        products = (noise + uncertainty.sum()) * np.eye(count, width) + loadings.T @ roomy
        shape, work = (size + 2, (count + 2) * width), factor_work(size, count)
        scratch_size = 2 * padded(size) + (count + 3) * width
        operands = roomy, products, uncertainty, noise
        return cls(units, conditional.by_factors, operands, work, scratch_size, shape)

    @classmethod
    def of_precision(cls, units: Units, precision: np.ndarray) -> "Conditioner":
        matrix = in_lines(precision, FLOAT64)
        scratch_size = matrix.size + 3 * matrix.shape[1]
        return cls(
            units,
            conditional.by_precision,
            (matrix,),
            precision_work(units.size),
            scratch_size,
            matrix.shape,
        )

    def passes(self, n_samples: int) -> Passes:
        return Passes(n_samples, self.row_work, self.scratch_size, FLOAT64)

    def kernel(
        self, X: np.ndarray, filled: np.ndarray | None = None, logs: np.ndarray | None = None
    ) -> Callable[..., None]:
        """A function of the scratch and the sums."""
        return partial(self.function, X, self.units.terms(FLOAT64), *self.operands, filled, logs)


def factor_work(n_features: int, count: int, gap_share: float = 0.2) -> float:
    visited = min(gap_share, 1 - gap_share) * n_features
    return tuning.READ_COST * (count + 8) * (2 * n_features + count * (2 * visited + count))


def precision_work(n_features: int, gap_share: float = 0.2) -> float:
    n_gaps = gap_share * n_features + 1
    return n_features**2 + tuning.READ_COST * (n_gaps * n_features + n_gaps**2 * (n_gaps + 24))


def precision_conditioner(units: Units, covariance: np.ndarray) -> tuple[Conditioner, float]:
    """One on the correlations, which no column's scale can upset, and their log determinant."""
    deviations = np.sqrt(covariance.diagonal())
    deviations = np.where(deviations > 0, deviations, 1)
    values, vectors = np.linalg.eigh(covariance / deviations / deviations[:, None])
    values = values.clip(0) + LEAST_NOISE
    units = Units(units.size, units.center, deviations * units.terms(FLOAT64)[3])
    return Conditioner.of_precision(units, vectors / values @ vectors.T), np.log(values).sum()


@dataclass(frozen=True)
class Normal:
    """In its `units`, it has `variances` along orthonormal `vectors`, and `noise` across them."""

    units: Units
    vectors: np.ndarray
    variances: np.ndarray
    noise: float

    def matrix(self, power: int) -> np.ndarray:
        """The covariance, or with a power of -1 its inverse, in the units."""
        (count, size), vectors = self.vectors.shape, self.vectors.astype(FLOAT64)
        check_memory(32 * size**2, f"The covariance of {size} columns")
        rest = self.noise**power if count < size else 0
        return vectors.T * (self.variances**power - rest) @ vectors + rest * np.eye(size)

    @cached_property
    def log_determinant(self) -> float:
        """Of 2π times the covariance, in the data's units."""
        n_left, scales = self.units.size - len(self.variances), self.units.terms(FLOAT64)[3]
        logs = np.log(self.variances).sum() + n_left * math.log(self.noise)
        return float(logs + np.log(2 * np.pi * scales**2).sum())

    @cached_property
    def _conditioning(self) -> tuple[Conditioner, float, float]:
        """Also what its logs lack of a log determinant: a constant, and a term for each cell."""
        count, size = self.vectors.shape
        if count == size or precision_work(size) < factor_work(size, count):
            return (*precision_conditioner(self.units, self.matrix(1)), 0)
        noise = max(self.noise, LEAST_NOISE * self.variances[0])
        loadings = self.vectors.T * np.sqrt((self.variances - noise).clip(0))
        conditioner = Conditioner.of_factors(self.units, loadings, noise, np.zeros(size))
        return conditioner, -count * math.log(noise), math.log(noise)

    def condition(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Float64 rows with expected values in their gaps, and the known cells' log determinant.

        The Mahalanobis distance of a filled row is that of its known cells.
        """
        (conditioner, constant, each), known = self._conditioning, ~np.isnan(X)
        filled, logs, units = np.empty(X.shape), np.empty(len(X)), conditioner.units
        kernel = conditioner.kernel(np.ascontiguousarray(X), filled, logs)
        kernel(conditioner.passes(len(X)).scratch(len(X)), None)
        logs += constant + known @ (each + np.log(2 * np.pi * units.terms(FLOAT64)[3] ** 2))
        return np.where(known, X, units.restore(filled)), logs


def likeliest_rank(variances: np.ndarray, n_samples: int) -> int:
    """The number of components with the most evidence, by Laplace's approximation (Minka 2000)."""
    size, values = len(variances), np.maximum(variances / (variances[0] or 1), 1e-30)
    evidence, fixed = [], 0.0
    for count in range(1, np.count_nonzero(values[:-1] > 1e-30) + 1):
        last, noise, half = values[count - 1], values[count:].mean(), (size - count + 1) / 2
        gaps = np.concatenate([last - values[count:], 1 / last - 1 / values[: count - 1]])
        fixed += gammaln(half) - half * math.log(math.pi) - math.log(2)
        fixed -= (n_samples * math.log(last) + np.log(gaps.clip(1e-30)).sum()) / 2
        of_noise = (
            n_samples * math.log(noise) + np.log((1 / noise - 1 / values[:count]).clip(1e-30)).sum()
        )
        n_free = size * count - count * (count - 1) / 2
        evidence.append(
            fixed - (size - count) * of_noise / 2 + n_free / 2 * math.log(2 * math.pi / n_samples)
        )
    return 1 + int(np.argmax(evidence or [0]))
