"""Autoregression by Yule-Walker, Burg or least squares."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import lstsq

from untaught._base.progress import Progress
from untaught._checks.parameters import check_choice, check_integer
from untaught._kernels.series import arima
from untaught.backend._arma import Process, allow_interrupt
from untaught.series._correlation import autocorrelations, centre, partial_autocorrelations
from untaught.series.arima import _saved
from untaught.series.arima._estimation import Plan, estimate
from untaught.series.arima._linear import LinearForecaster

METHODS = {"yule-walker": "Yule-Walker", "burg": "Burg's method", "ols": "least squares"}
MOST_LAGS = 2_000
PERFECT = 1e-13  # a smaller share of the variance is rounding, which no further lag can explain
ROUNDING = 2e-15  # a series that varies by less than this share of its size is constant
CELLS_PER_BLOCK = 2**20
THREADED_LENGTH = 5_000  # a shorter series is fitted in the time that it takes to hand over the GIL

Solution = tuple[np.ndarray, float, float]  # coefficients, intercept, share of the variance left


def _burg_partials(z: np.ndarray, order: int) -> np.ndarray:
    """z is overwritten."""
    partials = np.zeros(order)
    arima.burg_partials(z, z.copy(), partials, allow_interrupt)
    return partials


def _grams(z: np.ndarray, lowest: int, highest: int) -> Iterator[tuple[int, np.ndarray]]:
    """From the highest order down, the Gram matrix of 1, z and its lags, over that order's rows."""
    gram, gaps = np.zeros((highest + 2, highest + 2)), np.isnan(z)
    if not gaps.any():
        arima.lagged_gram(z, np.ones((1, len(z) - highest)), gram)
        z, gaps = z[:highest], gaps[:highest]  # the rows that only lower orders have
        if lowest == highest:
            yield highest, gram
            return
    at = np.arange(len(z))
    known_lags = np.minimum(at - np.maximum.accumulate(np.where(gaps, at, -1)) - 1, highest)
    windows = sliding_window_view(np.r_[np.zeros(highest), np.nan_to_num(z)], highest + 1)[:, ::-1]
    for order in range(highest, lowest - 1, -1):
        rows, size = np.flatnonzero(known_lags == order), CELLS_PER_BLOCK // (highest + 1)
        for start in range(0, len(rows), size):
            block = windows[rows[start : start + size]]
            block = np.column_stack([np.ones(len(block)), block])
            gram += block.T @ block
        yield order, gram


def _least_squares(z: np.ndarray, lowest: int, highest: int) -> dict[int, tuple[np.ndarray, float]]:
    """For each order, the intercept and coefficients, and the variance, from all its full rows."""
    fits = {}
    for order, gram in _grams(z, lowest, highest):
        if gram[0, 0] > order + 1:
            terms = [0, *range(2, order + 2)]
            square, cross = gram.take(terms, 0).take(terms, 1), gram[1, terms]
            solution = lstsq(square, cross, PERFECT, lapack_driver="gelsy", check_finite=False)[0]
            fits[order] = solution, (gram[1, 1] - solution @ cross) / gram[0, 0]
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

    _saved = _saved.AR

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
        if n < (order or 0) + 2:
            raise ValueError(f"y is too short for order={self.order}: it has {n} observations.")
        if order is None:
            limit = int(10 * math.log10(n)) if limit is None else limit
            return 0, min(limit, n - 2 if method == "yule-walker" else (n - 1) // 3)
        return order, order

    def _fit(self, values: np.ndarray, X: np.ndarray | None) -> None:
        method = self._method_ = check_choice("method", self.method, METHODS)
        betas, dropped, exact = [], [], False
        if X is not None:
            plain = estimate(Plan((0, 0, 0, 0, 0, 0, 1, True)), values, X, Progress(False, ""))
            betas, dropped, exact = plain.betas[1:], plain.dropped, plain.deviation == 0
        self._note_regression(values, X, betas, dropped)
        series = centre(self._errors_)
        mean, n, variance = series.mean, series.count, series.squares / series.count
        spread = series.unit * math.sqrt(variance)
        lowest, highest = self._orders(method, n)
        if exact or math.sqrt(variance) <= ROUNDING:
            self.order_scores_ = {lowest: 0.0}
            coefs, intercept, share = np.zeros(lowest), 0.0, 0.0
        elif method == "ols":
            coefs, intercept, share = self._regress(
                series.z / math.sqrt(variance), n, lowest, highest
            )
        else:
            coefs, intercept, share = self._recurse(series.z, n, lowest, highest)

        p = self.order_ = len(coefs)
        deviation = spread * math.sqrt(max(share, 0))
        widening = math.sqrt(n / (n - p - 1)) if method == "yule-walker" else 1
        process = Process((p, 0, 0, 0, 0, 0, 1, True), coefs, mean, deviation * widening)
        pull = 1 - sum(coefs.tolist())  # towards the mean
        # Only least squares, or a series that its past all but determines, can be on the edge.
        doubtful = method == "ols" or share < 1e-9
        if pull <= 1e-6 or (doubtful and math.isnan(process.log_likelihood(np.ones(p + 2))[0])):
            process.conditional, process.mean = True, pull * mean + spread * intercept
        else:
            process.mean += spread * intercept / pull
        self._process_, self.sigma2_, self._n_fitted_ = process, deviation * deviation, len(values)

    def _likelihood(self) -> tuple[float, int]:
        """On demand, since it takes longer than the fit."""
        return self._process_.log_likelihood(self._errors_[: self._n_fitted_])

    def _regress(self, z: np.ndarray, n: int, lowest: int, highest: int) -> Solution:
        if not (fits := _least_squares(z, lowest, highest)):
            raise ValueError(f"y is too short, between its gaps, for order={lowest} by ols.")
        solution, variance = fits[self._choose({k: fits[k][1] for k in sorted(fits)}, n)]
        return solution[1:], solution[0], variance

    def _recurse(self, z: np.ndarray, n: int, lowest: int, highest: int) -> Solution:
        if self._method_ == "burg":
            partials = _burg_partials(z, highest)
        else:
            partials = partial_autocorrelations(autocorrelations(z, highest))
        variances = [*accumulate(partials.tolist(), lambda v, k: v * (1 - k * k), initial=1.0)]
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
