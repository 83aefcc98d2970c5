"""The least-squares autoregression whose errors a forecasting network learns.

    z[t] = constant + sum over j of lags[j] z[t - 1 - j] + sum over j of effects[j] · x[t - j]

All of it is standardised float64, and z has NaN at gaps.
"""

from dataclasses import dataclass
from operator import itemgetter
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.signal import lfilter

from untaught._runtime.blas import blas_threads_for
from untaught.series.rnn._windows import known_run
from untaught.storage.fields import (
    COUNT,
    FINITE,
    FLAG,
    REAL,
    Array,
    Record,
    whole,
)
from untaught.storage.schema import D

REGRESSOR_LAGS = 3  # 0, 1 and 2 steps back; slower effects are left to the network
RIDGE = 1e-11  # lets exactly collinear lags be solved, far below what float32 resolves
FEW_SEASONS = 10  # with fewer, a season's lag may enter without all those before it
BLOCK_CELLS = 2**20  # of the design matrix at a time
DICKEY_FULLER = -2.86  # the 5% point of the t-ratio, in a regression with a constant
PERSISTENT = 0.85  # the least sum of lags that counts as a unit root: short series reject nothing


@dataclass(frozen=True)
class LinearPath:
    constant: float
    lags: np.ndarray  # (window,)
    effects: np.ndarray  # (regressor lags, regressors)
    variance: float  # of its errors
    n_parameters: int
    n_samples: int  # that it was fitted to
    has_unit_root: bool  # as far as the augmented Dickey-Fuller test can tell

    @classmethod
    def fit(
        cls, z: np.ndarray, x: np.ndarray, window: int, period: int, lagged: bool = True
    ) -> Self:
        """Choose the terms by AICc, and keep the recursion from exploding."""
        with blas_threads_for(window + REGRESSOR_LAGS * x.shape[1]):
            return cls._fit(z, x, window, period, lagged)

    @classmethod
    def _fit(cls, z: np.ndarray, x: np.ndarray, window: int, period: int, lagged: bool) -> Self:
        depth, runs, z = min(REGRESSOR_LAGS, window + 1), known_run(z), np.nan_to_num(z)
        gram, n = _mean_products(z, x, np.flatnonzero(runs > window), window, depth)
        orders = _orders(
            window, depth, x.shape[1], period if n < FEW_SEASONS * period else 1, lagged
        )
        _, terms = min((_best_prefix(gram, order, n) for order in orders), key=itemgetter(0))
        is_lag = terms <= window
        reach = terms[is_lag].max(initial=depth - 1)  # with less than a window, more points count
        gram, n = _mean_products(z, x, np.flatnonzero(runs > reach), window, depth)

        solution, chosen = np.zeros(len(gram)), gram[np.ix_(terms, terms)]
        solution[terms] = np.linalg.solve(chosen, gram[terms, 0])
        variance = max(gram[0, 0] - solution @ gram[0], RIDGE) * n / (n - len(terms))
        spread = np.sqrt(variance / n * abs(is_lag @ np.linalg.solve(chosen, is_lag)))
        lags, rest = solution[1 : window + 1], terms[~is_lag]
        has_unit_root = bool(lags.sum() > max(1 + DICKEY_FULLER * spread, PERSISTENT))

        lags = _stable(lags)
        left_over = gram[rest, 0] - gram[rest, 1 : window + 1] @ lags
        solution[rest] = np.linalg.solve(gram[np.ix_(rest, rest)], left_over)
        constant, effects = solution[window + 1], solution[window + 2 :].reshape(depth, x.shape[1])
        return cls(float(constant), lags, effects, float(variance), len(terms), n, has_unit_root)

    @property
    def _filter(self) -> np.ndarray:
        return np.concatenate([[1], -self.lags])

    def drive(self, x: np.ndarray) -> np.ndarray:
        """The constant and the regressors' share at each point, along the last axis but one."""
        total = np.full(x.shape[:-1], self.constant)
        for back, effect in enumerate(self.effects if x.size else []):
            total[..., back:] += x[..., : x.shape[-2] - back, :] @ effect
        return total

    def errors(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        """One-step errors, which mean something only where the window is whole."""
        return np.convolve(np.where(np.isnan(z), 0, z), self._filter)[: len(z)] - self.drive(x)

    def shock_shares(self, steps: int, summed: bool) -> np.ndarray:
        """The variance that a shock of variance 1 adds at its own point and at each later one."""
        response = lfilter([1], self._filter, np.arange(steps) == 0)
        return (np.cumsum(response) if summed else response) ** 2


def _mean_products(
    z: np.ndarray, x: np.ndarray, times: np.ndarray, window: int, depth: int
) -> tuple[np.ndarray, int]:
    """Of the columns z[t], ..., z[t - window], 1, x[t], ..., x[t - depth + 1]; and their length."""
    size = window + 2 + depth * x.shape[1]
    gram = np.zeros((size, size))
    for block in np.array_split(times[:, None], -(-len(times) * size // BLOCK_CELLS)):
        regressors = x[block - np.arange(depth)].reshape(len(block), depth * x.shape[1])
        design = np.hstack([z[block - np.arange(window + 1)], np.ones_like(block), regressors])
        gram += design.T @ design
    return gram / len(times) + RIDGE * np.eye(size), len(times)


def _orders(
    window: int, depth: int, n_regressors: int, period: int, lagged: bool
) -> list[list[int]]:
    """Orders in which columns may enter: the constant, some regressor lags, then z's lags."""
    lags = [list(range(1, window + 1)) if lagged else []]
    if lagged and 2 < period < window:
        lags.append(list(dict.fromkeys([period, 1, period + 1, *lags[0]])))
    counts = sorted({n_regressors * back for back in range(depth + 1)})
    return [[*range(window + 1, window + 2 + count), *order] for count in counts for order in lags]


def _best_prefix(gram: np.ndarray, order: list[int], n: int) -> tuple[float, np.ndarray]:
    """The AICc and the columns of the best model among the first so many of `order`."""
    columns = np.array(order[: max(1, n // 2)])
    factor = np.linalg.cholesky(gram[np.ix_(columns, columns)])
    explained = np.cumsum(solve_triangular(factor, gram[columns, 0], lower=True) ** 2)
    k = np.arange(2, len(columns) + 2)
    variance = np.maximum(gram[0, 0] - explained, 100 * RIDGE)
    aicc = n * np.log(variance) + 2 * k * n / np.maximum(n - k - 1, 0.5)
    return aicc.min(), columns[: aicc.argmin() + 1]


def _stable(lags: np.ndarray) -> np.ndarray:
    """Draw all roots inwards until none lies outside the unit circle."""
    largest = np.abs(np.roots(np.r_[1, -lags])).max(initial=1)
    return lags / largest ** np.arange(1, len(lags) + 1)


LINEAR_PATH = Record(
    LinearPath,
    constant=FINITE,
    lags=Array("f8", "window"),
    effects=Array("f8", "n_lags", D).where(
        lambda effects, known: len(effects) <= known["window"] + 1, "reaches beyond the window."
    ),
    variance=REAL,
    n_parameters=COUNT,
    n_samples=whole(1),
    has_unit_root=FLAG,
)
