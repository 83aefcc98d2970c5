"""What AR and ARIMA models share once they are fitted."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from untaught._base.report import Report
from untaught.series.arima.process import Processes, alone
from untaught.series.coefficients import coefficient_table, warn_of_dropped
from untaught.series.diagnostics import describe_residuals
from untaught.series.distribution import Distribution
from untaught.series.forecaster import Forecaster
from untaught.series.prepared import Batch, appended


class Criteria(NamedTuple):
    n: int
    log_likelihood: float
    aic: float
    aicc: float
    bic: float


class LinearForecaster(Forecaster):
    """A regression whose errors follow an ARIMA process."""

    _fits_type = Processes

    _process_: Processes  # of the one series
    _n_seen_: int  # points, by its filter
    _dropped_: list[int]  # regressors
    # Version 1 files hold the series as its regression and the rest, without the regressors.
    _errors_: np.ndarray | None
    _explained_: np.ndarray | None

    @property
    def sigma2_(self) -> float:
        raise NotImplementedError

    def _title(self) -> str:
        raise NotImplementedError

    def _likelihood(self) -> tuple[float, int]:
        """The log-likelihood of the series that was fitted, and its number of terms."""
        raise NotImplementedError

    def _standard_errors(self) -> np.ndarray:
        """Of the AR and MA terms, the constant if there is one, and the regressors in use."""
        raise NotImplementedError

    def _note_dropped(self, dropped: list[int], names: list[str]) -> None:
        self._dropped_, self._errors_, self._explained_ = dropped, None, None
        warn_of_dropped(dropped, names)

    def _history(self) -> Batch:
        if self._errors_ is not None:
            return alone(self._errors_)
        assert self.series_ is not None
        return alone(self.series_.values, self.series_.X)

    def prepared_values(self) -> np.ndarray:
        values = self._history().values
        return values if self._explained_ is None else values + self._explained_

    def predict_series(self, steps: int, X: np.ndarray | None) -> Distribution:
        predicted = self._process_.predict(steps, None if X is None else X[None]).row(0)
        if not math.isfinite(predicted.mean[-1] + predicted.scale[-1]):
            step = np.isfinite(predicted.mean + predicted.scale).argmin() + 1
            raise ValueError(
                f"The forecast grows without bound, and overflows at step {step:,}. Forecast fewer "
                "steps, or difference the series or take its logarithm."
            )
        return predicted

    def update_series(self, values: np.ndarray, X: np.ndarray | None, start: int) -> None:
        if self._errors_ is not None:
            explained = np.zeros(len(values)) if X is None else X @ self._process_.betas[0, 1:]
            self._errors_ = appended(self._errors_, start, values - explained)
            if self._explained_ is not None:
                self._explained_ = appended(self._explained_, start, explained)
        if start < self._n_seen_:
            self._start(self._process_)
        else:
            self._process_ = self._process_.update(alone(values, X))
            self._n_seen_ = start + len(values)
        if not self._process_.states[0] and self.series_:
            self.fit_series(self.series_)  # the fit had found no noise, and now there is some

    def _start(self, process: Processes) -> None:
        """Take this model, and filter the whole series with it."""
        history = self._history()
        self._process_, self._n_seen_ = process.replay(history), len(history.values)

    def simulate_series(
        self, steps: int, X: np.ndarray | None, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        predicted = self.predict_series(steps, X)
        process, X = self._process_, None if X is None else X[None]
        errors = process.draw_errors(steps, X, n_paths, rng)
        if process.calibrated:
            return process.outlooks(steps, X).paths([errors], rng)
        return predicted.mean + predicted.scale * errors

    def one_step_errors(self) -> tuple[np.ndarray, np.ndarray]:
        errors, variances = self._process_.innovations(self._history())
        return errors, errors / np.sqrt(variances)

    def _criteria(self) -> Criteria:
        self._check_fitted()
        log_likelihood, n = self._likelihood()
        k = len(self._names()) + 1  # the variance counts too
        aic = 2 * k - 2 * log_likelihood
        aicc = aic + 2 * k * (k + 1) / (n - k - 1) if n > k + 1 else math.inf
        return Criteria(n, log_likelihood, aic, aicc, k * math.log(n) - 2 * log_likelihood)

    n_observations_ = property(lambda self: self._criteria().n)
    log_likelihood_ = property(lambda self: self._criteria().log_likelihood)
    aic_ = property(lambda self: self._criteria().aic)
    aicc_ = property(lambda self: self._criteria().aicc)
    bic_ = property(lambda self: self._criteria().bic)

    def _names(self) -> list[str]:
        """Of the AR and MA terms, the constant if there is one, and the regressors in use."""
        order = self._process_.order()
        counts = {"ar": order.p, "ma": order.q, "sar": order.P, "sma": order.Q}
        names = [f"{kind}{j + 1}" for kind, count in counts.items() for j in range(count)]
        names += [order.constant_name] * order.constant
        for j, name in enumerate(self.series_.names if self.series_ else self._regressor_names()):
            while name in names:
                name += "_"
            names += [name] * (j not in self._dropped_)
        return names

    def _by_name(self, numbers: Iterable[float]) -> dict[str, float]:
        """Label the estimates, or their errors, and make a drift one per point."""
        named = dict(zip(self._names(), map(float, numbers), strict=True))
        order = self._process_.order()
        if order.constant:
            named[order.constant_name] /= order.period**order.D
        return named

    @property
    def coef_(self) -> dict[str, float]:
        self._check_fitted()
        order, (mean, *betas) = self._process_.order(), self._process_.betas[0]
        if self.transform_ and order.constant_name == "intercept":
            mean += self.transform_.offset
        coefs = self._process_.coefs[0, : order.n_coefs]
        return self._by_name([*coefs, *[mean] * order.constant, *np.delete(betas, self._dropped_)])

    @property
    def std_errors_(self) -> dict[str, float]:
        self._check_fitted()
        return self._by_name(self._standard_errors())

    def summary(self, level: float = 0.95) -> Report:
        """Return a short report: the coefficients, the criteria and a check of the residuals.

        Its ``to_frame()`` has each coefficient's estimate, standard error, z, p-value and interval.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the coefficients' confidence intervals.
        """
        n, log_likelihood, aic, aicc, bic = self._criteria()
        order, residuals = self._process_.order(), self.one_step_errors()[1]
        period = self.series_.period if self.series_ else order.period
        return Report.of(
            f"{self._title()}, on {n:,} observations",
            self.describe_preparation(),
            coefficient_table(self.coef_, self.std_errors_, level),
            f"sigma2 {self.sigma2_:.5g}   log-likelihood {log_likelihood:.2f}\n"
            f"AIC {aic:.2f}   AICc {aicc:.2f}   BIC {bic:.2f}",
            describe_residuals(residuals, period, order.n_coefs) if self.sigma2_ else "",
        )
