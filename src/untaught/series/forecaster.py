"""The base of every forecaster: all that concerns the caller's data rather than the model."""

from copy import deepcopy
from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from untaught._base.estimator import continued_fit, fresh_fit
from untaught._base.progress import Progress
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_integer
from untaught._tables.frames import Table
from untaught.series import outliers
from untaught.series.components import Decomposition, estimate_gaps, take_apart
from untaught.series.distribution import Distribution, Prediction
from untaught.series.forecast import Forecast, Level, check_levels
from untaught.series.preparation import RECENT, Preparer
from untaught.series.prepared import Adjust, Batch, Fits, Prepared
from untaught.series.reading import Observations, read_next, read_series
from untaught.series.regressors import read_future
from untaught.series.seasons import FEWEST_CYCLES, check_periods
from untaught.series.time.timeline import Timeline


def check_steps(steps: int) -> int:
    steps = check_integer("steps", steps)
    check_memory(128 * steps, "A forecast of that many steps")
    return steps


class Forecaster(Preparer):
    """The base of every forecaster. A subclass writes `fit_series` and `predict_series`.

    The base reads times and regressors, sets outliers aside, finds seasons and labels the answers.
    A subclass then works in `backtest` and `forecast_many`. It offers any of the parameters below
    by setting them in its ``__init__``, and may set two attributes of the class:

    - ``longest_period``: the longest whole season that it models itself. Longer and fractional
      ones, and several at once, are then taken out before the fit and added to its forecasts.
    - ``exact``: if true, no season is searched for, and forecasts may fall below zero.

    Parameters
    ----------
    period : "auto", float or tuple of float, default="auto"
        The points in each season, or 1 for none. "auto" tests for a day, a week and a year; without
        dates it searches the values.
    outliers : {"auto", "keep"}, default="auto"
        "auto" treats isolated values that would dominate the fit as gaps, with a warning.
    holidays : dates or mapping, optional
        Dates that share one effect; or a mapping from dates to names, or from names to dates, with
        an effect for each name. They should cover the forecasts too.

    Attributes
    ----------
    periods_ : tuple
        The seasons, shortest first. Closed hours, days and months are not counted.
    outliers_ : ndarray of int
        The positions of the points that were set aside, with gaps counted.
    fitted_values_, residuals_ : ndarray or pandas.Series
        One-step forecasts, and their errors on the model's scale, if it has `one_step_errors`.

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import Distribution, Forecaster
    >>> class Average(Forecaster):
    ...     def fit_series(self, series):
    ...         self.mean_, self.std_ = np.nanmean(series.values), np.nanstd(series.values)
    ...
    ...     def predict_series(self, steps, X):
    ...         return Distribution(np.full(steps, self.mean_), np.full(steps, self.std_))
    >>> Average().fit([1, 2, 6]).forecast(2).mean
    array([3., 3.])
    """

    _dtype_: str
    n_features_in_: int  # regressors, as they were given
    feature_names_in_: np.ndarray

    def fit_series(self, series: Prepared) -> None:
        """Learn from a prepared series. Keep the results in attributes that end in "_"."""
        raise NotImplementedError(f"{type(self).__name__} must define fit_series.")

    def predict_series(self, steps: int, X: np.ndarray | None) -> Distribution:
        """Forecast `steps` points, on the prepared scale. `X` has a row for each, or is None."""
        raise NotImplementedError(f"{type(self).__name__} must define predict_series.")

    def update_series(self, values: np.ndarray, X: np.ndarray | None, start: int) -> None:
        """Take in the prepared `values` and `X` from point `start` on; by default, by a new fit.

        If the model has seen more than `start` points, the later ones were revised. `series_`
        already has them all. Rebind the model's arrays, and do not modify them.
        """
        self.fit_series(self._series())

    def simulate_series(
        self, steps: int, X: np.ndarray | None, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw prepared futures from `rng`, as `n_paths` × `steps`, given the regressors `X`."""
        raise NotImplementedError

    def one_step_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each prepared point less its forecast, and those errors scaled to one variance.

        Both are NaN where there is no forecast. Fitted values and residuals need this.
        """
        raise AttributeError(f"{type(self).__name__} has no one_step_errors.")

    def prepared_values(self) -> np.ndarray:
        """`series_.values`. A model overrides this if its older files hold them in another form."""
        return self._series().values

    def fit_batch(self, batch: Batch, progress: Progress) -> Fits | None:
        """Fit all the series of a `batch`, as each would be alone, and advance `progress` for each.

        Returning None has them fitted one by one.
        """
        return None

    @fresh_fit
    def fit(self, y: Table, X: Table = None) -> Self:
        """Fit the model to a series.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            Values with NaN at gaps. Times come from an index, or from a table of two columns.
            Without times, the values are evenly spaced and the oldest is first.
        X : array-like of shape (n_samples, n_features), optional
            Regressors: numbers, or categories. If both X and y have times, rows are matched by
            them. A row with a missing regressor is a gap.
        """
        self._fit_observed(read_series(y, X, self.period))
        if len(self.outliers_):
            self._warn_of(self.outliers_)
        if unused := (check_periods(self.period) or ())[len(self.periods_) :]:
            warn(
                f"period={unused[0]:g} is left out: a season needs over {FEWEST_CYCLES} cycles, "
                f"and y has {self._timeline_.length:,} points."
            )
        return self

    def forecast(self, steps: int, X: Table = None, level: Level = 0.95) -> Forecast:
        """Forecast the points that follow the last one seen.

        Parameters
        ----------
        steps : int
        X : array-like of shape (steps, n_features), optional
            The future values of the regressors, if the model was fitted with any. With times, it
            may have other rows too.
        level : float or list of float, default=0.95
            The coverage of the prediction intervals.
        """
        self._check_fitted()
        steps, levels = check_steps(steps), check_levels(level)
        future, timeline = self._read_future(steps, X)
        span, points = timeline.reach(steps)
        prediction = self._prediction(span, future)
        values = prediction.table(levels[-1])[:, points].astype(self._dtype_, copy=False)
        return Forecast(values, levels, timeline, [prediction])

    @continued_fit
    def update(self, y: Table, X: Table = None) -> Self:
        """Take in later observations, without changing the coefficients.

        Parameters
        ----------
        y : array-like or float
            Without times, the values that come next. With times, rows that the model has seen are
            skipped, or replaced if they differ, and points that are left out are gaps.
        X : array-like, optional
            Their regressors, if the model was fitted with any.
        """
        self._check_fitted()
        self._check_given(X)
        before = self.outliers_
        seen = self._history_.values if self._history_ else None
        self._update_observed(read_next(y, X, self._timeline_, self._columns_, seen))
        if self.outliers_ is not before and len(new := np.setdiff1d(self.outliers_, before)):
            self._warn_of(new)
        return self

    @available_if(lambda self: type(self).simulate_series is not Forecaster.simulate_series)
    def simulate(
        self, steps: int, X: Table = None, *, n_paths: int = 1, random_state: RandomState = None
    ) -> np.ndarray:
        """Draw possible futures of the series, from the distribution that `forecast` describes.

        Parameters
        ----------
        steps : int
        X : array-like of shape (steps, n_features), optional
            The future values of the regressors, if the model was fitted with any.
        n_paths : int, default=1
        random_state : int or Generator, optional

        Returns
        -------
        ndarray of shape (n_paths, steps)
        """
        self._check_fitted()
        steps, n_paths = check_steps(steps), check_integer("n_paths", n_paths)
        future, timeline = self._read_future(steps, X)
        span, points = timeline.reach(steps)
        ahead = self._ahead(span, future)
        paths = self.simulate_series(ahead.steps, ahead.X, n_paths, as_generator(random_state))
        shift = self._shift(ahead, lambda: self.predict_series(ahead.steps, ahead.X))
        paths = self._restored(paths, shift)
        paths = paths if ahead.shown is None else paths[:, ahead.shown]
        return np.ascontiguousarray(paths[:, points], self._dtype_)

    def impute(self) -> Table:
        """Return the fitted series with estimates at its gaps and outliers.

        An estimate follows the trend, the seasons, the regressors and the values on both sides.

        Returns
        -------
        ndarray or pandas.Series
            A value for every point, also for those that had no row.
        """
        values, history = self._with_seasons(), self._history_
        assert history is not None
        observed = history.values.copy()
        observed[history.outliers] = np.nan
        if np.isnan(observed).any():
            estimates = self._restored(estimate_gaps(self._series(), values), None)
            observed = np.where(np.isnan(observed), estimates, observed)
        return self._along_series(observed, "imputed")

    def decompose(self) -> Decomposition:
        """Return the fitted series as a trend, seasons and a remainder, after any transform."""
        parts = take_apart(self._series(), self._with_seasons())
        parts = {name: self._on_timeline(x).astype(self._dtype_) for name, x in parts.items()}
        return Decomposition(parts, self._timeline_)

    @property
    def residuals_(self) -> Table:
        self._check_fitted()
        return self._along_series(self.one_step_errors()[1], "residual")

    @property
    def fitted_values_(self) -> Table:
        self._check_fitted()
        fitted = self.prepared_values() - self.one_step_errors()[0]
        seasonal = self._history_.seasonal if self._history_ else None
        return self._along_series(self._restored(fitted, seasonal), "fitted")

    @property
    def timeline(self) -> Timeline:
        """When the fitted series was observed."""
        self._check_fitted()
        return self._timeline_

    def describe_preparation(self) -> str:
        """A paragraph for a summary, on the seasons, outliers and holidays. It may be empty."""
        history, lines = self._history_, []
        if history and self.periods_ and (history.seasons or not self.exact):
            periods = " and ".join(f"{period:.5g}" for period in self.periods_)
            lines.append(
                f"Seasons of {periods} points{', taken out first' * bool(history.seasons)}"
            )
        if history and len(self.outliers_):
            lines.append(f"Treated {self._describe_outliers(self.outliers_)}")
        if history and history.X is not None:
            n_lost = (np.isnan(history.X).any(axis=1) & ~np.isnan(history.values)).sum()
            lines += [f"Rows left out for a missing regressor: {n_lost}"] * bool(n_lost)
        return "\n".join(lines)

    def _series(self) -> Prepared:
        self._check_fitted()
        if self.series_ is None:
            raise AttributeError("This model's file did not keep its series. Fit it again.")
        return self.series_

    def _with_seasons(self) -> np.ndarray:
        values, seasonal = self._series().values, self._history_ and self._history_.seasonal
        return values if seasonal is None else values + seasonal

    def _along_series(self, values: np.ndarray, name: str) -> Table:
        return self._timeline_.label(self._on_timeline(values).astype(self._dtype_), name)

    def _describe_outliers(self, positions: np.ndarray) -> str:
        assert self._history_ is not None
        values = self._on_timeline(self._history_.values)[positions]
        labels = self._timeline_.labels_at(positions[: outliers.SHOWN])
        return outliers.describe_outliers(values, labels)

    def _warn_of(self, positions: np.ndarray) -> None:
        where = "y or X" if self.n_features_in_ else "y"
        warn(
            f"Treated {self._describe_outliers(positions)}. There {where} is so far out that it "
            'would dominate the fit. See outliers_; outliers="keep" uses every value.'
        )

    def _check_given(self, X: Table) -> None:
        if X is None and self._columns_:
            raise ValueError(
                f"The model was fitted with the regressors {self._columns_.labels}, so X must give "
                "their values at the new points."
            )
        if X is not None and not self._columns_:
            raise ValueError("X was given, but the model was fitted without regressors.")

    def _read_future(self, steps: int, X: Table) -> tuple[np.ndarray | None, Timeline]:
        self._check_given(X)
        if X is None:
            return None, self._timeline_
        rows, timeline = read_future(X, steps, self._timeline_, self._columns_)
        if self.series_ and self.series_.X is not None and self.outliers != "keep":
            past = self.series_.X[-RECENT:, : rows.shape[1]]
            outliers.warn_of_future(past, rows, self.series_.names)
        return rows, timeline

    def _fit_observed(self, series: Observations) -> None:
        self._dtype_, self.n_features_in_ = series.dtype, 0
        if series.columns:
            self.n_features_in_ = len(series.columns.levels)
            if series.columns.names:
                self.feature_names_in_ = np.array(series.columns.names, dtype=object)
        self.fit_series(self._prepare(series))

    def _update_observed(self, series: Observations) -> None:
        values, X, start = self._prepare_next(series)
        if len(values):
            self.update_series(values, X, start)

    def _prediction(
        self, steps: int, X: np.ndarray | None, adjust: Adjust | None = None
    ) -> Prediction:
        """For the timeline's next points, holidays included."""
        ahead = self._ahead(steps, X)
        found = self.predict_series(ahead.steps, ahead.X)
        if adjust:
            future = None if ahead.X is None else ahead.X[None]
            found = adjust(Batch.of(self._series()), found[None], future)[0]
        if ahead.seasonal is not None:
            found = replace(found, mean=found.mean + self._shift(ahead, lambda: found))
        floor = 0.0 if self._history_ and self._history_.floored else None
        found = found if ahead.shown is None else found[ahead.shown]
        return Prediction(found, self.transform_, floor)

    def _unfitted_copy(self) -> Self:
        """A quick, silent clone. Each copy of a random generator starts from the same state."""
        parameters = {name: value for name, value in vars(self).items() if name[-1] != "_"}
        if "verbose" in parameters:
            parameters["verbose"] = False
        if "random_state" in parameters:
            parameters["random_state"] = deepcopy(parameters["random_state"])
        copy = object.__new__(type(self))
        copy.__dict__ = parameters
        return copy

    def _fitted_copy(self, history: Observations) -> Self:
        model = self._unfitted_copy()
        model._fit_observed(history)
        return model

    def _regressor_names(self) -> list[str]:
        return self._columns_.labels if self._columns_ else []


def check_forecaster(model: object) -> Forecaster:
    if not isinstance(model, Forecaster):
        raise TypeError(f"model must be a forecaster, such as AutoARIMA(), not {model!r:.60}.")
    return model
