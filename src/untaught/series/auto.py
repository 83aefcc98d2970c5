"""The default forecaster."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from untaught._base.progress import Progress, Verbose
from untaught._base.report import Report, table
from untaught.series.arima._estimation import too_short
from untaught.series.arima.order import LONGEST_SEASON
from untaught.series.arima.process import alone
from untaught.series.blend import SEARCH, Blends
from untaught.series.coefficients import coefficient_table, warn_of_dropped
from untaught.series.diagnostics import describe_residuals
from untaught.series.distribution import Distribution
from untaught.series.forecaster import Forecaster
from untaught.series.prepared import Batch, Prepared
from untaught.series.saved import SERIES
from untaught.storage.fields import require
from untaught.storage.schema import Schema, State


class Member(NamedTuple):
    """One model of a blend, with its weight in the forecast of the next point."""

    name: str
    model: str
    weight: float


def _rebuild(model: "AutoForecaster", state: State) -> None:
    series, blend = model.series_, model._blend_
    require(
        series and blend.smoothers.betas.shape == (1, len(series.names)), "it lacks its series."
    )
    require(blend.processes.states[0], "it lacks the state of its filter.")


class AutoForecaster(Forecaster):
    """The forecaster to start with: a blend of `AutoARIMA` and two kinds of exponential smoothing.

    One smoother has a steady drift, and the other a damped trend. Both adjust for the season. A
    long series that keeps returning to its mean also gets an autoregression. At each step a member
    counts in inverse proportion to its variance. The intervals allow for the members' errors, their
    disagreement, the length of the series and the size of the latest errors. A series that was
    never negative gets no negative forecast or bound.

    Parameters
    ----------
    period : float, tuple of float or "auto", default="auto"
        The points in each season, or 1 for none. "auto" finds them in the calendar and the values.
    outliers : {"auto", "keep"}, default="auto"
        "auto" treats an isolated value that would dominate the fit as a gap, with a warning.
    holidays : dates, or a mapping from dates to names, optional
        Days on which the series differs, in the past and the future.
    verbose : bool, optional
        Whether to show progress. By default only long work in a terminal or notebook does.

    Attributes
    ----------
    members_ : list of named tuples
        The models, with their `name`, a description of the fitted `model`, and their `weight`
        in the forecast of the next point. ``pandas.DataFrame`` makes a table of them.
    coef_ : dict
        The effect of each regressor and holiday, by name.
    periods_ : tuple
        The seasons in use.
    outliers_ : ndarray
        The positions of the values that were set aside.
    fitted_values_, residuals_ : ndarray or pandas.Series
        One-step forecasts with the weights in `members_`, and their errors. Both are NaN at gaps.

    Examples
    --------
    >>> from untaught import AutoForecaster
    >>> sales = [10, 20, 40, 15, 12, 23, 45, 17, 13, 27, 51, 20, 15, 29, 57, 21]
    >>> AutoForecaster(period=4).fit(sales).forecast(4).mean.round()
    array([16., 32., 62., 24.])
    """

    _blend_: Blends
    _fits_type = Blends
    _saved = Schema({**SERIES, "_blend_": Blends.saved}, rebuild=_rebuild)
    longest_period = LONGEST_SEASON

    def __init__(
        self,
        *,
        period: float | Sequence[float] | Literal["auto"] = "auto",
        outliers: Literal["auto", "keep"] = "auto",
        holidays: Iterable[object] | None = None,
        verbose: Verbose = None,
    ) -> None:
        self.period = period
        self.outliers = outliers
        self.holidays = holidays
        self.verbose = verbose

    def fit_batch(self, batch: Batch, progress: Progress) -> Blends:
        return Blends.fit(batch, progress)

    def fit_series(self, series: Prepared) -> None:
        with Progress(self.verbose, "AutoForecaster", unit="model") as progress:
            self._blend_ = self.fit_batch(Batch.of(series), progress)
        if self._blend_.failed[0]:
            raise too_short(SEARCH, series.values, len(series.names))
        if series.names:
            warn_of_dropped(np.flatnonzero(self._blend_.dropped[0]), series.names)

    def predict_series(self, steps: int, X: np.ndarray | None) -> Distribution:
        return self._blend_.predict(steps, None if X is None else X[None]).row(0)

    def update_series(self, values: np.ndarray, X: np.ndarray | None, start: int) -> None:
        if start < self._blend_.smoothers.n_points[0]:
            self._blend_ = self._blend_.replay(Batch.of(self._series()))
        else:
            self._blend_ = self._blend_.update(alone(values, X))
        if not self._blend_.processes.states[0]:
            self.fit_series(self._series())  # the fit had found no noise, and now there is some

    def simulate_series(
        self, steps: int, X: np.ndarray | None, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        return self._blend_.simulate(steps, None if X is None else X[None], n_paths, rng)

    def _weights(self) -> np.ndarray:
        """For the next point, if the regressors stay as they are."""
        X = self._series().X
        return self._blend_.outlooks(1, None if X is None else X[None, -1:]).weights()[:, 0]

    def one_step_errors(self) -> tuple[np.ndarray, np.ndarray]:
        errors = self._blend_.one_step_errors(Batch.of(self._series()))
        weights = np.where(np.isnan(errors), 0, self._weights() + 1e-300)
        total = np.where(weights.any(axis=1), weights.sum(axis=1), np.nan)
        blended = (weights / total[:, None] * np.nan_to_num(errors)).sum(axis=1)
        return blended, blended

    @property
    def members_(self) -> list[Member]:
        weights, blend = self._weights().tolist(), self._blend_
        order, (drift, damped) = blend.processes.order(), blend.smoothers.parameters()
        models = {
            "arima": f"{order}{f' with {order.constant_name}' * order.constant}"
            + " on square roots" * bool(blend.roots[0]),
            "drift": f"alpha {drift[0]:.2f}",
            "damped trend": "alpha {:.2f}, beta {:.2f}, phi {:.2f}".format(*damped)
            + " on logarithms" * bool(blend.smoothers.positive[0]),
            "mean reversion": f"AR({blend.reverting.order().p})",
        }
        return list(map(Member, models, models.values(), weights))

    @property
    def coef_(self) -> dict[str, float]:
        effects = zip(self._series().names, self._blend_.smoothers.betas[0].tolist(), strict=True)
        return {name: effect for name, effect in effects if effect}

    def summary(self, level: float = 0.95) -> Report:
        """Return a short report: the seasons, the members, the regressors and the residuals.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the regressors' confidence intervals.
        """
        series = self._series()
        processes, smoothers = self._blend_.processes, self._blend_.smoothers
        sizes = np.hypot.reduce(processes.beta_errors[0, 1:], 1)
        errors = dict(zip(series.names, sizes, strict=True))
        indices, season = smoothers.indices[0], ""
        if indices.any():
            form = "+.1%" if smoothers.positive[0] else "+.4g"
            season = (
                f"Over its season of {series.period} points, the series moves from "
                f"{indices.min():{form}} to {indices.max():{form}} about its trend."
            )
        return Report.of(
            f"AutoForecaster, on {np.isfinite(series.values).sum():,} observations",
            self.describe_preparation(),
            season,
            table(["member", "model", "weight"], self.members_),
            coefficient_table(self.coef_, errors, level),
            describe_residuals(self.one_step_errors()[1], series.period, processes.order().n_coefs),
        )
