"""Autoregression by Yule-Walker, Burg or least squares."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from untaught._base.progress import Progress
from untaught._checks.parameters import auto_or, check_choice, check_integer
from untaught._kernels.series import arima
from untaught.series.arima import _saved
from untaught.series.arima._estimation import Plan, estimate, estimate_each
from untaught.series.arima._linear import LinearForecaster
from untaught.series.arima.autoregressions import (
    METHODS,
    Autoregressions,
    fit_autoregressions,
    less_regression,
)
from untaught.series.arima.order import Order
from untaught.series.arima.process import Processes, alone
from untaught.series.prepared import Batch, Prepared

MOST_LAGS = 2_000
REGRESSION = Plan(Order(constant=True))


class AR(LinearForecaster):
    """An autoregression around the mean, with its order given or chosen by AIC.

    The estimates are those of R's ``ar``. Gaps are left out of the sums. Regressors are removed
    first, by least squares.

    Parameters
    ----------
    order : int or "auto", default="auto"
    method : {"yule-walker", "burg", "ols"}, default="yule-walker"
        The first two always give a stationary model. Burg's is the more accurate for a short series
        or a sharp cycle. Least squares can also follow a trend. If its model is not stationary, and
        forecasts the series itself worse than the mean does, Burg's is taken.
    max_order : int or "auto", default="auto"
        The limit for choosing the order. "auto" is 10 log10(n), or less for a very short series.
    period : float, tuple of float or "auto", default="auto"
        Seasons that are given are estimated and taken out before the fit. "auto" takes out none.
    outliers, holidays
        As for `AutoForecaster`.

    Attributes
    ----------
    order_ : int
    coef_ : dict
        By name: ``ar1``, ..., ``intercept`` and the regressors'. The intercept is the mean, or for
        a least-squares fit that is not stationary, the constant term of the equation.
    std_errors_ : dict
        Their large-sample values. They are NaN for a model that is not stationary.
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
    exact = True
    longest_period = 1

    def __init__(
        self,
        order: int | Literal["auto"] = "auto",
        *,
        method: Literal["yule-walker", "burg", "ols"] = "yule-walker",
        max_order: int | Literal["auto"] = "auto",
        period: float | Sequence[float] | Literal["auto"] = "auto",
        outliers: Literal["auto", "keep"] = "auto",
        holidays: Iterable[object] | None = None,
    ) -> None:
        self.order = order
        self.method = method
        self.max_order = max_order
        self.period = period
        self.outliers = outliers
        self.holidays = holidays

    def _solve(
        self, batch: Batch, regression: Processes | None, progress: Progress | None
    ) -> Autoregressions:
        order, limit = (
            None if value is None else auto_or(check_integer, name, value, 0, MOST_LAGS)
            for name, value in [("order", self.order), ("max_order", self.max_order)]
        )
        method = check_choice("method", self.method, METHODS)
        return fit_autoregressions(batch, regression, method, order, limit, progress)

    def fit_series(self, series: Prepared) -> None:
        batch, regression, dropped = alone(series.values, series.X), None, []
        if series.X is not None:
            plain = estimate(REGRESSION, series.values, series.X, Progress(False, ""))
            regression, dropped = plain.process(), plain.dropped
        process, deviations, scores, _ = self._solve(batch, regression, None)
        if math.isnan(deviation := float(deviations[0])):
            raise ValueError(
                f"y is too short for order={self.order}: it has "
                f"{np.isfinite(series.values).sum()} observations, and too few in a row."
            )
        self._note_dropped(dropped, series.names)
        self._start(process)
        self._method_, self._n_fitted_ = self.method, len(series.values)
        self._sigma2_ = deviation * deviation
        self.order_scores_ = {k: v for k, v in enumerate(scores[0].tolist()) if not math.isnan(v)}

    def fit_batch(self, batch: Batch, progress: Progress) -> Processes:
        regression = None if batch.X is None else estimate_each(REGRESSION, batch, None)
        return self._solve(batch, regression, progress).processes.replay(batch)

    @property
    def order_(self) -> int:
        self._check_fitted()
        return self._process_.order().p

    @property
    def sigma2_(self) -> float:
        self._check_fitted()
        return self._sigma2_

    def _likelihood(self) -> tuple[float, int]:
        """On demand, since it takes longer than the fit."""
        process = self._process_
        errors = less_regression(self._history(), process.betas)[: self._n_fitted_]
        mean, conditional = process.betas[0, 0], process.conditional[0]
        return arima.log_likelihood_of(process.order(), process.coefs[0], mean, conditional, errors)

    def _standard_errors(self) -> np.ndarray:
        """The lags' come from the inverse autocovariance matrix, by Gohberg and Semencul's formula.
        The others are least-squares estimates, which are weighted sums of the correlated errors."""
        process, history = self._process_, self._history()
        errors, p = np.full(len(self._names()), np.nan), self.order_
        if process.conditional[0]:
            return errors
        known = ~np.isnan(history.values[: self._n_fitted_])
        terms = np.r_[1, -process.coefs[0, :p]]
        errors[:p] = np.sqrt(np.abs(np.cumsum(terms**2 - terms[::-1] ** 2)[:p]) / known.sum())
        if history.X is not None or len(errors) == p + 1:  # version 1 files lack the regressors
            X = np.zeros((len(known), 0)) if history.X is None else history.X[: len(known)]
            X = np.delete(X, self._dropped_, axis=1)[known]
            means, sizes = X.mean(axis=0), X.std(axis=0)
            weights = np.zeros((len(errors) - p, 2 * len(known)))
            slopes = np.linalg.pinv((X - means) / sizes) / sizes[:, None]
            weights[:, np.flatnonzero(known[::-1])] = np.vstack(
                [1 / len(X) - means @ slopes, slopes]
            )[:, ::-1]
            responses = np.fft.irfft(np.fft.rfft(weights) / np.fft.rfft(terms, weights.shape[1]))
            errors[p:] = process.deviations[0] * np.hypot.reduce(responses, axis=1)
        return errors

    def _title(self) -> str:
        return f"AR({self.order_}) by {METHODS[self._method_]}"
