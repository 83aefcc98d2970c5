"""An ARIMA process with known coefficients: its likelihood, innovations and forecasts."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.series import arima
from untaught._tables.arrays import FLOAT64, as_floats, check_finite

LONGEST_LAG = 20_000  # starting the filter takes time in proportion to its square

Order = tuple[int, int, int, int, int, int, int, bool]  # p, d, q, P, D, Q, period, constant


def allow_interrupt(finished: int) -> None:
    """A kernel's callback where there is no progress to show: any Python call sees Ctrl-C."""


def check_size(order: Order, values: np.ndarray, n_regressors: int = 0) -> None:
    """Refuse a model whose lags are too long, or whose filter would not fit in memory."""
    p, d, q, P, D, Q, period, _ = order
    lag = max(p + abs(d) + (P + abs(D)) * period, q + Q * period)
    if lag > LONGEST_LAG:
        raise ValueError(
            f"The orders and period reach back {lag:,} points, and the limit is {LONGEST_LAG:,}."
        )
    if lag + n_regressors > 1000 or len(values) > 1e6:
        width = n_regressors + min(int(np.isnan(values).sum()), 2 * lag)
        check_memory(64 * width * (lag + width) + 16 * len(values) * (n_regressors + 4), "The fit")


@dataclass(slots=True)
class Process:
    """Its methods take a float64 series with NaN at gaps, long enough to be differenced."""

    order: Order
    coefs: np.ndarray  # AR, MA, seasonal AR, seasonal MA
    mean: float = 0.0  # of the differenced series
    deviation: float = 1.0  # of the innovations
    mean_error: float = 0.0  # the mean's standard error, where forecasts allow for it
    conditional: bool = False  # on the first p values, for an AR model that is not stationary

    def log_likelihood(self, values: np.ndarray) -> tuple[float, int]:
        """With the variance profiled out, and its number of terms. NaN if not stationary."""
        return arima.innovations(self, values, None, None, allow_interrupt)

    def innovations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One-step errors and their variances over the innovations'; NaN where there are none."""
        errors, weights = np.zeros((2, len(values)))
        arima.innovations(self, values, errors, weights, allow_interrupt)
        errors[weights == 0] = weights[weights == 0] = np.nan
        return errors, 1 / weights

    def predict(self, values: np.ndarray, steps: int) -> np.ndarray:
        """A row of means and a row of standard errors."""
        out = np.empty((2, steps))
        arima.predict(self, values, out, allow_interrupt)
        return out

    def simulate(
        self, values: np.ndarray, steps: int, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Possible futures, as paths × steps."""
        p, d, q, P, D, Q, period, _ = self.order
        state = p + d + q + (P + D + Q) * period
        check_memory(8 * n_paths * (2 * steps + state), "That many paths")
        errors = np.empty((steps, n_paths))
        arima.simulate(self, values, int(rng.bit_generator.random_raw()), errors, allow_interrupt)
        mean = self.predict(values, steps)[0]
        paths = mean + self.deviation * errors.T
        if self.mean_error:
            shifted = replace(self, mean=self.mean + self.mean_error).predict(values, steps)[0]
            paths += rng.standard_normal((n_paths, 1)) * (shifted - mean)
        return paths


def _as_vector(data: Any, name: str) -> np.ndarray:
    values = as_floats(() if data is None else data, name, FLOAT64)
    if values.ndim > 1:
        raise ValueError(f"{name} must have one dimension, but its shape is {values.shape}.")
    return values if values.ndim else values.reshape(1)


def arma_loglik(y: Any, ar: Any = (), ma: Any = ()) -> float:
    """The exact Gaussian log-likelihood of a zero-mean ARMA model, at its best variance.

    The model is ``y[t] = ar[0] y[t-1] + ... + e[t] + ma[0] e[t-1] + ...``, with R's signs.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        NaN marks a gap.
    ar : array-like of shape (p,)
        Must be stationary.
    ma : array-like of shape (q,)
        Need not be invertible.

    Returns
    -------
    float

    Examples
    --------
    >>> from untaught import backend
    >>> round(backend.arma_loglik([0.5, 1.0, 0.2, -0.7], ar=[0.5], ma=[0.3]), 4)
    -3.6521
    """
    values, ar, ma = _as_vector(y, "y"), _as_vector(ar, "ar"), _as_vector(ma, "ma")
    order = (len(ar), 0, len(ma), 0, 0, 0, 1, False)
    check_size(order, values)
    process = Process(order, np.concatenate([ar, ma]))
    result, n_terms = process.log_likelihood(values) if len(values) else (math.nan, 0)
    if math.isfinite(result):
        return result
    check_finite(ar, "ar")
    check_finite(ma, "ma")
    check_finite(np.where(np.isnan(values), 0, values), "y")
    if n_terms == 0:
        raise ValueError("y has no observations.")
    if math.isnan(result):
        raise ValueError(
            "ar is not stationary, or ar and ma are so extreme that the likelihood cannot be "
            "computed: all roots of the AR polynomial must lie outside the unit circle."
        )
    return result
