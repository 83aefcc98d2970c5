"""ARMA likelihoods by the Kalman filter, their maximisation, and the Box-Jenkins tools."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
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


def pacf(y, n_lags):
    correlations, phi, partials = acf(y, n_lags), np.zeros(0), [1.0]
    for k in range(1, n_lags + 1):
        explained = phi @ correlations[k - 1 : 0 : -1]
        partials.append((correlations[k] - explained) / (1 - phi @ correlations[1:k]))
        phi = np.r_[phi - partials[-1] * phi[::-1], partials[-1]]
    return np.array(partials)


def ljung_box(y, lags):
    n = len(y)
    return n * (n + 2) * np.sum(acf(y, lags)[1:] ** 2 / (n - np.arange(1, lags + 1)))


def kpss(y, lags):
    z = y - y.mean()
    long_run = (z @ z) * (2 * np.linspace(1, 0, lags + 1, endpoint=False) @ acf(z, lags) - 1)
    return np.sum(z.cumsum() ** 2) / (len(z) * long_run)


def adf(y, lags):
    changes = sliding_window_view(np.diff(y), lags + 1)
    fixed = np.vander(np.linspace(-1, 1, len(changes)), 2)
    X, target = np.column_stack([y[lags:-1], fixed, changes[:, :-1]]), changes[:, -1]
    inverse = np.linalg.inv(X.T @ X)
    coefs = inverse @ (target @ X)
    errors = target - X @ coefs
    return coefs[0] / np.sqrt(inverse[0, 0] * (errors @ errors) / (len(X) - X.shape[1]))


def loess(y, window, degree, places=None):
    """Local polynomials with tricube weights; by default joined over tenths of a window."""
    t = np.arange(len(y))
    knots = np.union1d(t[:: -(-window // 10)], t[-1:]) if places is None else places
    fits = []
    for knot in knots:
        distances = np.abs(t - knot)
        reach = np.sort(distances)[:window][-1] + max(window - len(y), 0) // 2
        roots = np.maximum(1 - (distances / reach) ** 3, 0) ** 1.5
        fits.append(np.linalg.lstsq(roots[:, None] * np.vander(t - knot, degree + 1), roots * y)[0])
    fits = np.array(fits)[:, -1]
    return np.interp(t, knots, fits) if places is None else fits


def seasonal_strength(y, period, window=11):
    """The seasonal share of the detrended variance, after two rounds of STL."""
    trend, cycles = np.zeros(len(y)), np.zeros(len(y) + 2 * period)
    for _ in range(2):
        for season in range(period):
            own = (y - trend)[season::period]
            before, after = loess(own, window, 0, [-1, len(own)])
            cycles[season::period] = np.r_[before, loess(own, window, 0), after]
        level = cycles
        for width in (period, period, 3):
            level = sliding_window_view(level, width).mean(axis=1)
        seasonal = cycles[period:-period] - loess(level, period | 1, 1)
        trend = loess(y - seasonal, int(np.ceil(1.5 * period / (1 - 1.5 / window))) | 1, 1)
    return max(1 - np.var(y - trend - seasonal) / np.var(y - trend), 0)
