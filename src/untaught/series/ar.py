"""Autoregression by Yule-Walker, Burg or least squares."""

import math
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from untaught._core.progress import Progress
from untaught._kernels.series import arima
from untaught.backend._arma import Process, allow_interrupt
from untaught.backend._checks import check_choice, check_integer
from untaught.series._correlation import autocorrelations, partial_autocorrelations
from untaught.series._estimation import Plan, estimate
from untaught.series._linear import LinearForecaster

METHODS = {"yule-walker": "Yule-Walker", "burg": "Burg's method", "ols": "least squares"}
MOST_LAGS = 2_000
PERFECT = 1e-13  # a smaller share of the variance is rounding, which no further lag can explain
CELLS_PER_BLOCK = 2**20
THREADED_LENGTH = 5_000  # a shorter series is fitted in the time that it takes to hand over the GIL


def _burg_partials(z: np.ndarray, order: int) -> np.ndarray:
    partials = np.zeros(order)
    arima.burg_partials(z.copy(), z.copy(), partials, allow_interrupt)
    return partials


def _least_squares(z: np.ndarray, lowest: int, highest: int) -> dict[int, tuple[np.ndarray, float]]:
    """For each order, the intercept and coefficients, and the variance, from all its full rows."""
    at = np.arange(len(z))
    known_lags = np.minimum(at - np.maximum.accumulate(np.where(np.isnan(z), at, -1)) - 1, highest)
    windows = sliding_window_view(np.r_[np.zeros(highest), np.nan_to_num(z)], highest + 1)[:, ::-1]
    gram, fits = np.zeros((highest + 2, highest + 2)), {}
    for order in range(highest, lowest - 1, -1):
        rows, size = np.flatnonzero(known_lags == order), CELLS_PER_BLOCK // (highest + 1)
        for start in range(0, len(rows), size):
            block = windows[rows[start : start + size]]
            block = np.column_stack([block[:, 0], np.ones(len(block)), block[:, 1:]])
            gram += block.T @ block
        if gram[1, 1] > order + 1:
            terms = slice(1, order + 2)
            solution = np.linalg.lstsq(gram[terms, terms], gram[terms, 0], rcond=PERFECT)[0]
            fits[order] = solution, (gram[0, 0] - solution @ gram[terms, 0]) / gram[1, 1]
    return fits


class AR(LinearForecaster):
    """An autoregression around the mean, with its order given or chosen by AIC.

    The estimates are those of R's ``ar``. Gaps are left out of the sums. Regressors are removed
    first, by least squares.

    Parameters
    ----------
    order : int or "auto", default="auto"
    method : {"yule-walker", "burg", "ols"}, default="yule-walker"
        The first two always give a stationary model. Burg's is the more accurate for a short series
        or a sharp cycle. Least squares can also follow a trend.
    max_order : int or "auto", default="auto"
        The limit for choosing the order. "auto" is 10 log10(n), or less for a very short series.

    Attributes
    ----------
    order_ : int
    coef_ : dict
        By name: ``ar1``, ..., ``intercept`` and the regressors'. The intercept is the mean, or for
        a least-squares fit that is not stationary, the constant term of the equation.
    sigma2_ : float
        The method's estimate of the innovations' variance, not corrected for degrees of freedom.
    log_likelihood_, aic_, aicc_, bic_ : float
        From the exact likelihood at these coefficients, so that they compare with `ARIMA`'s.
    order_scores_ : dict
        For each order tried, how far the method's own AIC lies above the lowest.
    fitted_values_, residuals_, n_observations_
        As for `ARIMA`.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.signal import lfilter
    >>> from untaught import AR
    >>> y = lfilter([1], [1, -0.5, 0.3], np.random.default_rng(1).standard_normal(2000))
    >>> model = AR().fit(y)
    >>> model.order_, round(model.coef_["ar1"], 1), round(model.coef_["ar2"], 1)
    (2, 0.5, -0.3)
    """

    def __init__(
        self,
        order: int | Literal["auto"] = "auto",
        *,
        method: Literal["yule-walker", "burg", "ols"] = "yule-walker",
        max_order: int | Literal["auto"] = "auto",
    ) -> None:
        self.order = order
        self.method = method
        self.max_order = max_order

    def _orders(self, method: str, n: int) -> tuple[int, int]:
        """The lowest and highest order to try on n observations."""
        order, limit = (
            None if value in ("auto", None) else check_integer(name, value, 0, MOST_LAGS)
            for name, value in [("order", self.order), ("max_order", self.max_order)]
        )
        if order is None:
            limit = int(10 * math.log10(n)) if limit is None else limit
            return 0, min(limit, n - 2 if method == "yule-walker" else (n - 1) // 3)
        if n < order + 2:
            raise ValueError(f"y is too short for order={order}: it has {n} observations.")
        return order, order

    def _fit(self, values: np.ndarray, X: np.ndarray | None) -> None:
        method = self._method_ = check_choice("method", self.method, METHODS)
        plain = estimate(Plan((0, 0, 0, 0, 0, 0, 1, True)), values, X, Progress(False, ""))
        (mean, *betas), spread, n = plain.betas, plain.deviation, plain.n_counted
        lowest, highest = self._orders(method, n)
        self._note_regression(values, X, betas, plain.dropped)
        if spread == 0:
            self.order_scores_ = {lowest: 0.0}
            coefs, intercept, variance = np.zeros(lowest), 0.0, 0.0
        else:
            z = (self._errors_ - mean) / spread
            coefs, intercept, variance = self._estimate(z, n, lowest, highest)

        p = self.order_ = len(coefs)
        deviation = spread * math.sqrt(max(variance, 0))
        widening = math.sqrt(n / (n - p - 1)) if method == "yule-walker" else 1
        process = Process((p, 0, 0, 0, 0, 0, 1, True), coefs, mean, deviation * widening)
        pull = 1 - coefs.sum()  # towards the mean
        process.mean = mean + (spread * intercept / pull if pull > 1e-6 else 0)
        log_likelihood, n_counted = process.log_likelihood(self._errors_)
        if math.isnan(log_likelihood) or pull <= 1e-6:
            process.conditional, process.mean = True, pull * mean + spread * intercept
            log_likelihood, n_counted = process.log_likelihood(self._errors_)
        self._process_ = process
        self._note_likelihood(log_likelihood, deviation, n_counted)

    def _estimate(
        self, z: np.ndarray, n: int, lowest: int, highest: int
    ) -> tuple[np.ndarray, float, float]:
        """The coefficients, intercept and variance of the best order, for a standardised series."""
        if self._method_ == "ols":
            if not (fits := _least_squares(z, lowest, highest)):
                raise ValueError(f"y is too short, between its gaps, for order={lowest} by ols.")
            solution, variance = fits[self._choose({k: fits[k][1] for k in sorted(fits)}, n)]
            return solution[1:], solution[0], variance
        if self._method_ == "burg":
            partials = _burg_partials(z, highest)
        else:
            partials = partial_autocorrelations(autocorrelations(z, highest))
        variances = [1.0, *np.cumprod(1 - partials**2).tolist()]
        order = self._choose({k: variances[k] for k in range(lowest, highest + 1)}, n)
        return np.array(arima.coefs_of(partials[:order])), 0.0, variances[order]

    def _choose(self, variances: dict[int, float], n: int) -> int:
        scores = {k: n * math.log(max(share, PERFECT)) + 2 * k for k, share in variances.items()}
        best = min(scores, key=scores.__getitem__)
        self.order_scores_ = {order: score - scores[best] for order, score in scores.items()}
        return best

    def _deserves_threads(self, length: int) -> bool:
        return length > THREADED_LENGTH

    def _title(self) -> str:
        return f"AR({self.order_}) by {METHODS[self._method_]}"
