"""The base of every forecaster: all that concerns the caller's data rather than the model."""

from copy import deepcopy
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils.metaestimators import available_if

from untaught._base.estimator import Estimator, continued_fit, fresh_fit
from untaught._base.progress import Progress
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.errors import ParameterError
from untaught._checks.memory import check_memory
from untaught._checks.parameters import auto_or, check_integer, check_real
from untaught.series.distribution import Distribution, Prediction
from untaught.series.forecast import Forecast
from untaught.series.gaps import check_no_codes, has_codes
from untaught.series.prepared import Batch, Fits, Prepared, appended
from untaught.series.reading import Observations, read_series
from untaught.series.regressors import read_future
from untaught.series.time.timeline import Timeline
from untaught.series.transform import Transform, choose_box_cox

Outcome = np.ndarray | Exception


def half_width(level: float) -> float:
    """The standard deviations on each side of a normal interval that covers `level`."""
    return float(ndtri((1 + level) / 2))


def check_horizon(steps: int, level: float) -> tuple[int, float]:
    steps = check_integer("steps", steps)
    check_memory(128 * steps, "A forecast of that many steps")
    if isinstance(level, float | Real) and 1 < level < 100:
        raise ParameterError(f"level is a probability: write {level / 100:g}, not {level}.")
    return steps, check_real("level", level, above=0, below=1)


class _FromIntervals(Distribution):
    def quantile(self, q: float) -> np.ndarray:
        return self.df(abs(2 * q - 1))[2 if q < 0.5 else 3][self.skew]

    std = property(lambda self: self.scale)

    def __getitem__(self, index: Any) -> Any:
        return _FromIntervals(self.mean[index], self.scale[index], self.df, index)


class Forecaster(Estimator):
    """The base of every forecaster. A subclass writes `fit_series` and `predict_series`.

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

    period: Any = "auto"
    outliers: Any = "auto"
    holidays: Any = None
    box_cox: Any = None
    longest_period: int | None = None
    exact: bool = False

    series_: Prepared | None
    transform_: Transform | None
    _timeline_: Timeline
    _dtype_: str
    n_features_in_: int  # regressors
    feature_names_in_: np.ndarray

    def fit_series(self, series: Prepared) -> None:
        """Learn from a prepared series. Keep the results in attributes that end in "_"."""
        self._fit(series.values.copy(), series.X)

    def predict_series(self, steps: int, X: np.ndarray | None) -> Distribution:
        """Forecast the next points, on the prepared scale. X has a row for each, or is None."""
        mean, std = self._predict_interval(steps, X, 0.5)[:2]
        return _FromIntervals(
            mean, std, lambda level: self._predict_interval(steps, X, level), slice(None)
        )

    def _predict_interval(self, steps: int, X: np.ndarray | None, level: float) -> np.ndarray:
        mean, std = self._predict(steps, X)
        margin = half_width(level) * std
        return np.array([mean, std, mean - margin, mean + margin])

    def update_series(self, values: np.ndarray, X: np.ndarray | None, start: int) -> None:
        """Take in the points from `start` on. By default the model is fitted again.

        If it has seen more than `start` points, the later ones were revised. `series_` already has
        them all. Rebind the model's arrays, and do not modify them.
        """
        if hasattr(self, "_update"):
            return self._update(values.copy(), X)
        assert self.series_ is not None
        self.fit_series(self.series_)

    def simulate_series(
        self, steps: int, X: np.ndarray | None, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw futures on the prepared scale, as paths × steps. Only `simulate` needs this."""
        raise NotImplementedError

    def one_step_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each prepared point less its forecast, and those errors scaled to one variance.

        Both are NaN where there is no forecast. Fitted values and residuals need this.
        """
        raise AttributeError(f"{type(self).__name__} has no one_step_errors.")

    def choose_transform(self, values: np.ndarray, period: int) -> Transform | None:
        """Return the transform to apply before the fit: by default, that of `box_cox`."""
        return choose_box_cox(self.box_cox, values, period, True)

    def fit_batch(self, batch: Batch, progress: Progress) -> Fits | None:
        """Fit many series at once, as each would be alone. None has them fitted one by one."""
        return None

    @fresh_fit
    def fit(self, y: Any, X: Any = None) -> Self:
        """Fit the model to a series.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            Evenly spaced values, oldest first, with NaN at gaps. Times come from a pandas index,
            or from a table of two columns, one of them dates.
        X : array-like of shape (n_samples, n_features), optional
            Regressors.
        """
        self._fit_observed(read_series(y, X, period=self.period))
        return self

    def forecast(self, steps: int, X: Any = None, level: float = 0.95) -> Forecast:
        """Forecast the points that follow the last one seen.

        Parameters
        ----------
        steps : int
        X : array-like of shape (steps, n_features), optional
            The future values of the regressors, if the model was fitted with any.
        level : float, default=0.95
            The coverage of the prediction intervals.
        """
        self._check_fitted()
        steps, level = check_horizon(steps, level)
        future, timeline = self._read_future(steps, X)
        span, points = timeline.reach(steps)
        values = self._prediction(span, future).table(level)[:, points]
        return Forecast(values.astype(self._dtype_, copy=False), level, timeline)

    @continued_fit
    def update(self, y: Any, X: Any = None) -> Self:
        """Take in the next observations, and their regressors, without refitting the model.

        Dated or numbered ones must come after the last one seen; any points between are gaps.
        """
        self._check_fitted()
        series = read_series(y, X, after=self._timeline_)
        series.X = self._match_regressors(series.X, series.columns)
        if has_codes(series.values):
            expected = self._prediction(len(series.values), series.X).table(0.9999)
            check_no_codes(series.values, "y", usual=expected[[0, 2, 3]].ravel())
        self._update_observed(series)
        return self

    @available_if(lambda self: type(self).simulate_series is not Forecaster.simulate_series)
    def simulate(
        self, steps: int, X: Any = None, *, n_paths: int = 1, random_state: RandomState = None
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
        steps, n_paths = check_integer("steps", steps), check_integer("n_paths", n_paths)
        future, timeline = self._read_future(steps, X)
        span, points = timeline.reach(steps)
        paths = self.simulate_series(span, future, n_paths, as_generator(random_state))
        paths = self.transform_.invert(paths) if self.transform_ else paths
        return np.ascontiguousarray(paths[:, points], self._dtype_)

    @property
    def residuals_(self) -> Any:
        self._check_fitted()
        return self._along_series(self.one_step_errors()[1], "residual")

    @property
    def fitted_values_(self) -> Any:
        self._check_fitted()
        fitted = self.prepared_values() - self.one_step_errors()[0]
        fitted = self.transform_.invert(fitted) if self.transform_ else fitted
        return self._along_series(fitted, "fitted")

    @property
    def timeline(self) -> Timeline:
        """When the fitted series was observed."""
        self._check_fitted()
        return self._timeline_

    def prepared_values(self) -> np.ndarray:
        """`series_.values`. A model overrides this if its older files hold them in another form."""
        if self.series_ is None:
            raise AttributeError("This model's file did not keep its series. Fit it again.")
        return self.series_.values

    def describe_preparation(self) -> str:
        """A paragraph for a summary."""
        return ""

    def _along_series(self, values: np.ndarray, name: str) -> Any:
        return self._timeline_.label(values.astype(self._dtype_, copy=False), name)

    def _period(self, timeline: Timeline) -> int:
        return auto_or(check_integer, "period", self.period) or timeline.period

    def _fit_observed(self, series: Observations) -> None:
        self._note_series(series)
        period, values = Forecaster._period(self, series.timeline), series.values.copy()
        self.periods_, self.outliers_ = (period,) * (period > 1), np.arange(0)
        self.transform_ = self.choose_transform(values, period)
        nonnegative = not self.transform_ and not (values < 0).any()
        values = self.transform_.apply(values) if self.transform_ else values
        X = None if series.X is None else series.X.copy()
        names = self._regressor_names()
        self.series_ = Prepared(values, X, names, period, self.periods_, nonnegative)
        self.fit_series(self.series_)

    def _update_observed(self, series: Observations) -> None:
        start, self._timeline_, X = self._timeline_.length, series.timeline, series.X
        values = self.transform_.apply(series.values) if self.transform_ else series.values
        if old := self.series_:
            self.series_ = Prepared(
                appended(old.values, start, values),
                None if old.X is None or X is None else appended(old.X, start, X),
                old.names,
                old.period,
                old.periods,
                old.nonnegative,
            )
        self.update_series(values, X, start)

    def _prediction(self, steps: int, X: np.ndarray | None) -> Prediction:
        return Prediction(self.predict_series(steps, X), self.transform_)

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

    def _note_series(self, series: Observations) -> None:
        self._timeline_, self._dtype_ = series.timeline, series.dtype
        self.n_features_in_ = 0 if series.X is None else series.X.shape[1]
        if series.columns:
            self.feature_names_in_ = np.array(series.columns, dtype=object)

    def _regressor_names(self) -> list[str]:
        """The regressors' own names, or x0, x1, ..."""
        if hasattr(self, "feature_names_in_"):
            return self.feature_names_in_.tolist()
        return [f"x{j}" for j in range(self.n_features_in_)]

    def _read_future(self, steps: int, X: Any) -> tuple[np.ndarray | None, Timeline]:
        if X is None:
            return self._match_regressors(None, None), self._timeline_
        named, timeline = read_future(X, steps, self._timeline_)
        return self._match_regressors(*named), timeline

    def _match_regressors(self, X: np.ndarray | None, names: list[str] | None) -> np.ndarray | None:
        """Return the columns in the order of the fit, once they are known to be the same ones."""
        if X is None:
            if self.n_features_in_:
                raise ValueError(
                    f"The model was fitted with the regressors {self._regressor_names()}, so X "
                    "must give their values at the new points."
                )
            return None
        fitted = self._regressor_names()
        if names and names != fitted and hasattr(self, "feature_names_in_"):
            if sorted(names) != sorted(set(fitted)):
                raise ValueError(f"X has the columns {names}, but the regressors are {fitted}.")
            return X.take([names.index(name) for name in fitted], axis=1)
        if X.shape[1] != len(fitted):
            raise ValueError(
                f"X has {X.shape[1]} columns, but the model was fitted with {len(fitted)} "
                "regressors."
            )
        return X


def check_forecaster(model: Any) -> Forecaster:
    if not isinstance(model, Forecaster):
        raise TypeError(f"model must be a forecaster, such as AutoARIMA(), not {model!r:.60}.")
    return model
