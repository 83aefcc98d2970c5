"""The base of every forecaster: all that concerns the caller's data rather than the model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import lru_cache
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from untaught._base.estimator import Estimator, continued_fit, fresh_fit
from untaught._base.progress import Progress
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_integer, check_real
from untaught._runtime.threads import available_threads
from untaught.series._gaps import check_no_codes, has_codes
from untaught.series._reading import Observations, read_series
from untaught.series._regressors import read_future
from untaught.series.forecast import Forecast
from untaught.series.time._timeline import Timeline

ALMOST_SURE = 0.9999  # the interval that new observations are expected in

Outcome = np.ndarray | Exception  # rows of mean, std, lower and upper, or why there are none


@lru_cache
def half_width(level: float) -> float:
    """The standard deviations on each side of a normal interval that covers `level`."""
    return -NormalDist().inv_cdf((1 - level) / 2)


def check_horizon(steps: Any, level: Any) -> tuple[int, float]:
    steps = check_integer("steps", steps)
    check_memory(128 * steps, "A forecast of that many steps")
    return steps, check_real("level", level, above=0, below=1)


class Forecaster(Estimator):
    """A model of one series. A subclass writes `_fit`, `_predict` and `_update`.

    They get `values` as an evenly spaced float64 array of their own, with NaN at gaps, and `X` as
    None or a finite float64 array with a row for each point, which they must not modify or keep.
    `_timeline_` has the length so far and the calendar's period.
    """

    _timeline_: Timeline
    _dtype_: str
    n_features_in_: int  # regressors
    feature_names_in_: np.ndarray

    def _fit(self, values: np.ndarray, X: np.ndarray | None) -> None:
        raise NotImplementedError

    def _predict(self, steps: int, X: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard error of the next points."""
        raise NotImplementedError

    def _update(self, values: np.ndarray, X: np.ndarray | None) -> None:
        """Take in the next points, which may all be gaps. Rebind arrays; do not modify them."""
        raise NotImplementedError

    def _predict_interval(self, steps: int, X: np.ndarray | None, level: float) -> np.ndarray:
        """Rows of mean, std, lower and upper. Override this where errors are not normal."""
        mean, std = self._predict(steps, X)
        margin = half_width(level) * std
        return np.array([mean, std, mean - margin, mean + margin])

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
        series = read_series(y, X, period=getattr(self, "period", 1))
        self._note_series(series)
        self._fit(series.values.copy(), series.X)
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
        values = self._predict_interval(span, future, level)[:, points]
        return Forecast(values.astype(self._dtype_, copy=False), level, timeline)

    @continued_fit
    def update(self, y: Any, X: Any = None) -> Self:
        """Take in the next observations, and their regressors, without refitting the model.

        Dated or numbered ones must come after the last one seen; any points between are gaps.
        """
        self._check_fitted()
        series = read_series(y, X, after=self._timeline_)
        regressors = self._match_regressors(series.X, series.columns)
        if has_codes(series.values):
            expected = self._predict_interval(len(series.values), regressors, ALMOST_SURE)
            check_no_codes(series.values, "y", usual=expected[[0, 2, 3]].ravel())
        self._timeline_ = series.timeline
        self._update(series.values.copy(), regressors)
        return self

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
        model, n = self._unfitted_copy(), len(history.values)
        model._note_series(history)
        model._fit(history.values.copy(), None if history.X is None else history.X[:n])
        return model

    def _forecast_one(self, history: Observations, steps: int, level: float) -> Outcome:
        """Fit a copy and forecast. Any regressors run on for `steps` rows past the values."""
        future = None if history.X is None else history.X[-steps:]
        try:
            return self._fitted_copy(history)._predict_interval(steps, future, level)
        except ValueError as error:
            if str(error).partition(" must ")[0] in vars(self):
                raise  # a parameter is at fault, not this series
            return error

    def _deserves_threads(self, length: int) -> bool:
        """Whether a fit spends most of its time in kernels, rather than holding the interpreter."""
        return True

    def _forecast_each(
        self, histories: Sequence[Observations], steps: int, level: float, progress: Progress
    ) -> list[Outcome]:
        """`_forecast_one` for each series, on all cores."""
        length = sum(len(history.values) for history in histories) // max(len(histories), 1)
        pool = ThreadPoolExecutor(available_threads())
        apply: Any = pool.map if available_threads() > 1 and self._deserves_threads(length) else map
        outcomes = []
        try:
            for outcome in apply(lambda one: self._forecast_one(one, steps, level), histories):
                outcomes.append(outcome)
                progress.advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return outcomes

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
