"""ARMA likelihoods by the Kalman filter, and their maximisation, in NumPy and SciPy."""

import numpy as np
from scipy.linalg import solve_discrete_lyapunov, solve_toeplitz
from scipy.optimize import minimize


def arma_loglik(y, ar=(), ma=()):
    size = max(len(ar), len(ma) + 1)
    T = np.eye(size, k=1)
    T[: len(ar), 0] = ar
    R = np.r_[1, ma, np.zeros(size - len(ma) - 1)]
    noise = np.outer(R, R)
    state, P = np.zeros(size), solve_discrete_lyapunov(T, noise)
    squares, log_variances, n = 0.0, 0.0, 0
    for value in y:
        if not np.isnan(value):
            error, F = value - state[0], P[0, 0]
            squares, log_variances, n = squares + error**2 / F, log_variances + np.log(F), n + 1
            state, P = state + P[0] * error / F, P - np.outer(P[0], P[0]) / F
        state, P = T @ state, T @ P @ T.T + noise
    return -0.5 * (n * np.log(2 * np.pi * np.e * squares / n) + log_variances)


def stable_factor(angles, lag=1):
    """1 - φ₁Bˡᵃᵍ - ..., with the sines of the angles as its partial autocorrelations."""
    phi = np.zeros(0)
    for partial in 0.99999 * np.sin(angles):
        phi = np.r_[phi - partial * phi[::-1], partial]
    factor = np.zeros(len(phi) * lag + 1)
    factor[::lag] = np.r_[1, -phi]
    return factor


def fit_arima(y, order, seasonal_order=(0, 0, 0), period=1):
    """The highest log-likelihood of a model without a constant."""
    (p, d, q), (P, D, Q) = order, seasonal_order
    w = np.diff(y, d)
    for _ in range(D):
        w = w[period:] - w[:-period]

    def loss(angles):
        ar, ma, seasonal_ar, seasonal_ma = np.split(angles, np.cumsum([p, q, P]))
        ar = np.convolve(stable_factor(ar), stable_factor(seasonal_ar, period))
        ma = np.convolve(stable_factor(ma), stable_factor(seasonal_ma, period))
        return -arma_loglik(w, -ar[1:], ma[1:]) / len(w)

    return -len(w) * minimize(loss, np.zeros(p + q + P + Q), method="L-BFGS-B").fun


def acf(y, n_lags):
    z = y - y.mean()
    return np.array([z[lag:] @ z[: len(z) - lag] for lag in range(n_lags + 1)]) / (z @ z)


def yule_walker(y, order):
    correlations = acf(y, order)
    return solve_toeplitz(correlations[:-1], correlations[1:])


def burg(y, order):
    forward = backward = y - y.mean()
    phi = np.zeros(0)
    for _ in range(order):
        forward, backward = forward[1:], backward[:-1]
        partial = 2 * forward @ backward / (forward @ forward + backward @ backward)
        forward, backward = forward - partial * backward, backward - partial * forward
        phi = np.r_[phi - partial * phi[::-1], partial]
    return phi
