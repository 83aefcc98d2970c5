"""Seasonal ARIMA with regressors, by exact maximum likelihood."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from untaught._base.progress import Progress, Verbose
from untaught._checks.errors import ParameterError
from untaught._checks.parameters import auto_or, check_flag, check_integer, check_real, is_auto
from untaught.series.arima import _saved
from untaught.series.arima._estimation import Estimate, Plan, estimate, estimate_each
from untaught.series.arima._linear import LinearForecaster
from untaught.series.arima.order import LONGEST_SEASON, MOST_DIFFERENCES, Order
from untaught.series.arima.process import Processes
from untaught.series.prepared import Batch, Prepared
from untaught.series.time.timeline import usual_period

MOST_TERMS = 100  # in one factor: a fit takes time in proportion to the cube

Triple = tuple[int, int, int]


def _check_triple(name: str, triple: Any) -> Triple:
    try:
        ar, differences, ma = triple
    except (TypeError, ValueError):
        raise ParameterError(
            f"{name} must be three integers (AR terms, differences, MA terms), not {triple!r}. "
            "The length of a season is given as `period`."
        ) from None
    return (
        check_integer(name, ar, 0, MOST_TERMS),
        check_integer(name, differences, 0, MOST_DIFFERENCES),
        check_integer(name, ma, 0, MOST_TERMS),
    )


class ARIMA(LinearForecaster):
    """Regression with seasonal ARIMA errors, fitted by exact maximum likelihood.

    The series may have gaps anywhere. Signs and names follow R's ``arima``.

    Parameters
    ----------
    order : (p, d, q), default=(1, 0, 0)
        The numbers of AR terms, differences and MA terms.
    seasonal_order : (P, D, Q), default=(0, 0, 0)
        The same, at multiples of the period.
    period : float, tuple of float or "auto", default="auto"
        The points in a season. "auto" reads a time index, and is otherwise 1. Several seasons, a
        fractional one, or without a `seasonal_order` one of over 52 points, are estimated and taken
        out before the fit.
    constant : bool or "auto", default="auto"
        True is a mean, or after one difference a drift. "auto" is the mean alone.
    box_cox : float or "auto", optional
        Model ``(y**box_cox - 1) / box_cox``, or ``log(y)`` for 0. "auto" chooses between 0 and 1.
        Forecasts and fitted values are transformed back, which makes them medians; all else
        describes the transformed series.
    outliers, holidays
        As for `AutoForecaster`.
    max_iter : int, default=500
        The most iterations of the final optimisation.
    tol : float, default=1e-7
        It stops once no more than this is left to gain in log-likelihood.
    verbose : bool, optional
        Whether to show progress. By default only long work in a terminal or notebook does.

    Attributes
    ----------
    coef_, std_errors_ : dict
        By name: ``ar1``, ``ma1``, ``sar1``, ``sma1``, ``intercept`` (the mean) or ``drift`` (per
        point), and the regressors'. A coefficient that the data do not determine has an infinite
        standard error.
    order_, seasonal_order_, period_, constant_, box_cox_
        The model that was fitted.
    sigma2_ : float
        The maximum-likelihood variance of the innovations.
    log_likelihood_, aic_, aicc_, bic_ : float
    n_observations_ : int
        Those that the likelihood counts: neither gaps nor the ones that differencing uses up.
    fitted_values_, residuals_ : ndarray or pandas.Series
        One-step forecasts, and their errors scaled to the variance `sigma2_`. Both are NaN at the
        points that the likelihood does not count.
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import ARIMA
    >>> noise = np.random.default_rng(0).standard_normal(501)
    >>> y = np.cumsum(noise[1:] + 0.6 * noise[:-1])
    >>> model = ARIMA((0, 1, 1)).fit(y)
    >>> round(model.coef_["ma1"], 1)
    0.6
    >>> model.forecast(3).std.round(1)
    array([1. , 1.9, 2.5])
    """

    _estimate_: Estimate
    _saved = _saved.ARIMA
    exact = True

    def __init__(
        self,
        order: Triple = (1, 0, 0),
        seasonal_order: Triple = (0, 0, 0),
        *,
        period: float | Sequence[float] | Literal["auto"] = "auto",
        constant: bool | Literal["auto"] = "auto",
        box_cox: float | Literal["auto"] | None = None,
        outliers: Literal["auto", "keep"] = "auto",
        holidays: Iterable[object] | None = None,
        max_iter: int = 500,
        tol: float = 1e-7,
        verbose: Verbose = None,
    ) -> None:
        self.order = order
        self.seasonal_order = seasonal_order
        self.period = period
        self.constant = constant
        self.box_cox = box_cox
        self.outliers = outliers
        self.holidays = holidays
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose

    @property
    def longest_period(self) -> int:  # type: ignore[override]
        if any(_check_triple("seasonal_order", self.seasonal_order)):
            return 2**31
        return 1 if is_auto(self.period) else LONGEST_SEASON

    def _effort(self) -> tuple[int, float]:
        return check_integer("max_iter", self.max_iter), check_real("tol", self.tol, at_least=0)

    def _plan(self, period: int) -> Plan:
        order = _check_triple("order", self.order)
        seasonal = _check_triple("seasonal_order", self.seasonal_order)
        constant = auto_or(check_flag, "constant", self.constant)
        differences = order[1] + seasonal[1]
        if constant and differences > 1:
            raise ParameterError(
                f"constant must not be True with {differences} differences, which remove both a "
                "mean and a drift."
            )
        if period == 1 and any(seasonal):
            raise ValueError(
                f"seasonal_order={seasonal} needs a period above 1. Give one, such as period=12, "
                "or a series whose time index has one."
            )
        constant = differences == 0 if constant is None else constant
        return Plan(Order(*order, *seasonal, period, constant), *self._effort())

    def _absorbs_shift(self, period: int) -> bool:
        return self.constant is not False or self._plan(period).order.n_differenced > 0

    def fit_series(self, series: Prepared) -> None:
        plan = self._plan(series.period)
        with Progress(self.verbose, type(self).__name__, unit="model") as progress:
            self._estimate_ = estimate(plan, series.values, series.X, progress)
        self._note_dropped(self._estimate_.dropped, series.names)
        process = self._estimate_.process()
        process.calibrated = plan.search
        self._start(process)
        shortest = usual_period(min(series.periods, default=1), LONGEST_SEASON)
        self.period_ = series.period if series.period > 1 else shortest

    def fit_batch(self, batch: Batch, progress: Progress) -> Processes:
        plan = self._plan(int(batch.periods.max(initial=1)))
        return estimate_each(plan, batch, progress).replay(batch)

    def _fitted(self) -> Estimate:
        self._check_fitted()
        return self._estimate_

    order_ = property(lambda self: self._fitted().order[:3])
    seasonal_order_ = property(lambda self: self._fitted().order[3:6])
    constant_ = property(lambda self: self._fitted().order.constant)
    n_iter_ = property(lambda self: self._fitted().n_iter)
    sigma2_ = property(lambda self: self._fitted().deviation * self._fitted().deviation)
    box_cox_ = property(lambda self: self._fitted() and self.transform_ and self.transform_.power)

    def _standard_errors(self) -> np.ndarray:
        return self._estimate_.standard_errors()

    def _likelihood(self) -> tuple[float, int]:
        return self._estimate_.log_likelihood, self._estimate_.n_counted

    def _title(self) -> str:
        order = self._estimate_.order
        title = f"Regression with {order} errors" if self.n_features_in_ else str(order)
        if order.constant:
            title += f" {'and' if self.n_features_in_ else 'with'} {order.constant_name}"
        return title if self.box_cox_ is None else f"{title}, Box-Cox power {self.box_cox_:g}"
