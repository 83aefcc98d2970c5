"""R's answers on ten classic series, and the dense formulas for a Gaussian ARIMA series."""

import json
from pathlib import Path

import numpy as np
from scipy.linalg import null_space, toeplitz
from scipy.signal import lfilter

_FILE = Path(__file__).parent.parent / "reference" / "series_r.json"
SERIES = json.loads(_FILE.read_text())["series"]
for _series in SERIES.values():
    _series["values"] = np.array(_series["values"], float)


def polynomial(plain, seasonal, period):
    spread = np.zeros(len(seasonal) * period + 1)
    spread[::period] = np.r_[1, seasonal]
    return np.convolve(np.r_[1, plain], spread)


class Dense:
    """The whole covariance matrix of n points, with a flat prior on what differencing removes."""

    def __init__(self, order, coefs, n):
        p, d, q, P, D, _, period = order[:7]
        ar, ma, seasonal_ar, seasonal_ma = np.split(coefs, np.cumsum([p, q, P]))
        ar, ma = polynomial(-ar, -seasonal_ar, period), polynomial(ma, seasonal_ma, period)
        psi = lfilter(ma, ar, np.arange(3000) == 0)
        delta = np.ones(1)
        for lag in [1] * d + [period] * D:
            delta = np.convolve(delta, polynomial([], [-1], lag))
        used = len(delta) - 1
        gamma = [psi[k:] @ psi[: len(psi) - k] for k in range(n - used)]
        differences = lfilter(delta, [1], np.eye(n), axis=0)
        differences[:used] = np.eye(n)[:used]
        self.start, self.sums = np.split(np.linalg.inv(differences), [used], axis=1)
        self.covariance = self.sums @ toeplitz(gamma) @ self.sums.T

    def log_likelihood(self, y):
        known = np.flatnonzero(~np.isnan(y))
        start = self.start[known]
        contrasts = null_space(start.T) if start.size else np.eye(len(known))
        z, n = contrasts.T @ y[known], contrasts.shape[1]
        covariance = contrasts.T @ self.covariance[np.ix_(known, known)] @ contrasts
        log_det = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(start.T @ start)[1]
        # Condition on the first observations that pin the start down.
        first = start[:0]
        for row in start if start.size else ():
            if len(first) < len(row) and np.linalg.matrix_rank([*first, row]) > len(first):
                first = np.vstack([first, row])
        log_det -= 2 * np.linalg.slogdet(first)[1]
        squares = z @ np.linalg.solve(covariance, z)
        return -0.5 * (n * np.log(2 * np.pi * np.e * squares / n) + log_det)

    def predict(self, y):
        """The mean and covariance of the points after y, by universal kriging."""
        known, future = np.flatnonzero(~np.isnan(y)), slice(len(y), None)
        start, used = self.start[known], self.start.shape[1]
        system = np.block(
            [[self.covariance[np.ix_(known, known)], start], [start.T, np.zeros((used, used))]]
        )
        targets = np.vstack([self.covariance[known, future], self.start[future].T])
        weights = np.linalg.solve(system, targets)
        mean = y[known] @ weights[: len(known)]
        return mean, self.covariance[future, future] - targets.T @ weights
