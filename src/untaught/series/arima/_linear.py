"""What AR and ARIMA models share once they are fitted."""

import math
from typing import Any, NamedTuple

import numpy as np

from untaught._base.report import Report, table
from untaught._checks.errors import warn
from untaught.backend._arma import Process
from untaught.series.diagnostics import ljung_box
from untaught.series.distribution import Distribution
from untaught.series.forecaster import Forecaster


class Scores(NamedTuple):
    n: int
    log_likelihood: float
    aic: float
    aicc: float
    bic: float


class LinearForecaster(Forecaster):
    """A regression whose errors follow an ARIMA process. It keeps the series and little else."""

    _process_: Process
    _errors_: np.ndarray  # the series, transformed, less the regression
    _explained_: np.ndarray | None  # the regression, if there are regressors
    _betas_: np.ndarray
    _dropped_: list[int]
    sigma2_: float

    def _title(self) -> str:
        raise NotImplementedError

    def _likelihood(self) -> tuple[float, int]:
        """The log-likelihood of the series that was fitted, and its number of terms."""
        raise NotImplementedError

    def _note_regression(
        self, values: np.ndarray, X: np.ndarray | None, betas: list[float], dropped: list[int]
    ) -> None:
        self._betas_, self._dropped_ = np.array(betas), dropped
        self._explained_ = None if X is None else X @ self._betas_
        self._errors_ = values if X is None else values - self._explained_
        if dropped:
            names = self._regressor_names()
            warn(
                f"Dropped the regressors {[names[j] for j in dropped]}: each is constant, or "
                "repeats a combination of the others, once the series is differenced."
            )

    def _scores(self) -> Scores:
        self._check_fitted()
        log_likelihood, n = self._likelihood()
        k = len(self._process_.coefs) + self._process_.order[7] + 1  # the variance counts too
        k += len(self._betas_) - len(self._dropped_)
        aic = 2 * k - 2 * log_likelihood
        aicc = aic + 2 * k * (k + 1) / (n - k - 1) if n > k + 1 else math.inf
        return Scores(n, log_likelihood, aic, aicc, k * math.log(n) - 2 * log_likelihood)

    n_observations_ = property(lambda self: self._scores().n)
    log_likelihood_ = property(lambda self: self._scores().log_likelihood)
    aic_ = property(lambda self: self._scores().aic)
    aicc_ = property(lambda self: self._scores().aicc)
    bic_ = property(lambda self: self._scores().bic)

    def predict_series(self, steps: int, X: np.ndarray | None) -> Distribution:
        mean, std = self._process_.predict(self._errors_, steps)
        return Distribution(mean if X is None else mean + X @ self._betas_, std)

    def _update(self, values: np.ndarray, X: np.ndarray | None) -> None:
        if X is not None and self._explained_ is not None:
            explained = X @ self._betas_
            self._explained_ = np.concatenate([self._explained_, explained])
            values = values - explained
        self._errors_ = np.concatenate([self._errors_, values])

    def _constant(self) -> tuple[str, float, float]:
        """The constant's name, and the scale and offset that turn the process's mean into it."""
        _, d, _, _, D, _, period, _ = self._process_.order
        if d + D:
            return "drift", 1 / period**D, 0.0
        return "intercept", 1.0, self.transform_.offset if self.transform_ else 0.0

    def _by_name(self, numbers: Any) -> dict[str, float]:
        """Label the AR and MA terms, the constant if there is one, and the regressors in use."""
        p, _, q, P, _, Q, _, constant = self._process_.order
        counts = {"ar": p, "ma": q, "sar": P, "sma": Q}
        names = [f"{kind}{j + 1}" for kind, count in counts.items() for j in range(count)]
        names += [self._constant()[0]] * constant
        for j, name in enumerate(self._regressor_names()):
            while name in names:
                name += "_"
            names += [name] * (j not in self._dropped_)
        return dict(zip(names, map(float, numbers), strict=True))

    @property
    def coef_(self) -> dict[str, float]:
        self._check_fitted()
        _, scale, offset = self._constant()
        constant = [self._process_.mean * scale + offset] * self._process_.order[7]
        betas = np.delete(self._betas_, self._dropped_)
        return self._by_name([*self._process_.coefs, *constant, *betas])

    def _residuals(self) -> np.ndarray:
        return self.one_step_errors()[1]

    def one_step_errors(self) -> tuple[np.ndarray, np.ndarray]:
        errors, variances = self._process_.innovations(self._errors_)
        return errors, errors / np.sqrt(variances)

    def prepared_values(self) -> np.ndarray:
        return self._errors_ if self._explained_ is None else self._errors_ + self._explained_

    def simulate_series(
        self, steps: int, X: np.ndarray | None, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        paths = self._process_.simulate(self._errors_, steps, n_paths, rng)
        return paths if X is None else paths + X @ self._betas_

    def _coefficient_table(self) -> str:
        return table(["", "estimate"], self.coef_.items())

    def _residual_check(self) -> str:
        residuals, n_coefs = self._residuals(), len(self._process_.coefs)
        period = max(self._process_.order[6], self._timeline_.period)
        n = int(np.isfinite(residuals).sum())
        lags = max(min(max(2 * period, 10), n // 5), n_coefs + 3)
        if lags >= n or self.sigma2_ == 0 or np.nanmin(residuals) == np.nanmax(residuals):
            return ""
        test = ljung_box(residuals, lags, n_coefs=n_coefs)
        verdict = "autocorrelation is left" if test.p_value < 0.05 else "consistent with noise"
        return (
            f"Ljung-Box test of the residuals to lag {lags}: statistic {test.statistic:.4g}, "
            f"p-value {test.p_value:.2g} ({verdict})"
        )

    def summary(self) -> Report:
        """Return a short report: the coefficients, the criteria and a check of the residuals."""
        n, log_likelihood, aic, aicc, bic = self._scores()
        return Report.of(
            f"{self._title()}, on {n:,} observations",
            self._coefficient_table() if self.coef_ else "",
            f"sigma² {self.sigma2_:.5g}   log-likelihood {log_likelihood:.2f}\n"
            f"AIC {aic:.2f}   AICc {aicc:.2f}   BIC {bic:.2f}",
            self._residual_check(),
        )
