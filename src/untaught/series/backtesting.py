"""Rolling-origin evaluation of a forecaster."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from untaught._base.progress import Progress, Verbose
from untaught._base.report import Report, table
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_flag, check_integer, is_auto
from untaught.series.arima.order import Order
from untaught.series.arima.process import Processes, alone
from untaught.series.batch import Collection, forecast_collection
from untaught.series.forecast import COLUMNS
from untaught.series.forecaster import Forecaster, check_forecaster, check_horizon, half_width
from untaught.series.reading import Observations, read_series
from untaught.series.time.timeline import Timeline

USUAL_ORIGINS = 10


@dataclass(frozen=True, eq=False)
class Scores:
    """Forecasts against what happened. Arrays are origins × steps; gaps are left out of scores."""

    actual: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    _scales: np.ndarray  # for each origin, the seasonal naive error before it

    @property
    def errors(self) -> np.ndarray:
        return self.actual - self.mean

    def _average(self, values: np.ndarray) -> float:
        return float(values[~np.isnan(self.actual)].mean())

    def _average_share(self, wholes: np.ndarray) -> float:
        sizes = np.abs(self.errors)
        with np.errstate(divide="ignore"):
            return self._average(sizes / np.where(sizes == 0, 1, wholes))

    @property
    def mae(self) -> float:
        return self._average(np.abs(self.errors))

    @property
    def rmse(self) -> float:
        return self._average(self.errors**2) ** 0.5

    @property
    def mase(self) -> float:
        return self._average_share(self._scales[:, None])

    @property
    def smape(self) -> float:
        return 200 * self._average_share(np.abs(self.actual) + np.abs(self.mean))

    @property
    def coverage(self) -> float:
        return self._average((self.lower <= self.actual) & (self.actual <= self.upper))


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Scores):
    """The model's `Scores`, with those of the naive forecasts beside them."""

    naive: Scores
    seasonal_naive: Scores | None
    origins: np.ndarray
    level: float
    timeline: Timeline

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each origin and step."""
        import pandas as pd

        steps = np.arange(self.actual.shape[1])
        labels = self.timeline.labels(0, self.timeline.length)
        columns = {
            "origin": np.asarray(labels)[self.origins - 1].repeat(len(steps)),
            "time": np.asarray(labels)[(self.origins[:, None] + steps).ravel()],
            "step": np.tile(steps + 1, len(self.origins)),
        }
        columns |= {name: getattr(self, name).ravel() for name in ("actual", *COLUMNS)}
        return pd.DataFrame(columns | {"naive": self.naive.mean.ravel()})

    def summary(self) -> Report:
        """Return the scores as a table."""
        rivals = {"model": self, "naive": self.naive, "seasonal naive": self.seasonal_naive}
        header = ["", "MAE", "RMSE", "MASE", "sMAPE", f"{100 * self.level:g}% coverage"]
        rows = [
            (name, s.mae, s.rmse, s.mase, s.smape, s.coverage) for name, s in rivals.items() if s
        ]
        n_origins, steps = self.actual.shape
        return Report.of(
            f"Up to {steps} steps ahead, from {n_origins} origins", table(header, rows)
        )

    def __repr__(self) -> str:
        return self.summary()


def _choose_origins(length: int, steps: int, n_origins: Any, stride: Any) -> np.ndarray:
    """The numbers of points seen. By default the first half of the series is never forecast."""
    last, room = length - steps, length - steps - (length + 1) // 2
    count = USUAL_ORIGINS if n_origins is None else check_integer("n_origins", n_origins)
    if stride is None:
        stride = max(min(steps, room // max(count - 1, 1)), 1)
    stride = check_integer("stride", stride)
    if n_origins is None:
        count = max(min(count, room // stride + 1), 1)
    if last - (count - 1) * stride < 2:
        raise ValueError(
            f"y is too short: {length} points do not hold {count} origins (n_origins), {stride} "
            f"apart (stride), with {steps} steps after the last."
        )
    check_memory(200 * count * steps, "The backtest")
    return last - stride * np.arange(count)[::-1]


def _part(series: Observations, start: int, stop: int) -> Observations:
    X = None if series.X is None else series.X[start:stop]
    timeline = series.timeline.extended(stop - series.timeline.length)
    return replace(series, values=series.values[start:stop], X=X, timeline=timeline)


def _refitted(
    model: Forecaster, series: Observations, points: np.ndarray, level: float, progress: Progress
) -> np.ndarray:
    """Mean, std, lower and upper at the `points`, which are origins × steps."""
    histories = Collection.of([_part(series, 0, origin) for origin in points[:, 0].tolist()])
    future = None if series.X is None else series.X[points]
    outcome = forecast_collection(model, histories, points.shape[1], progress, future)
    for i, error in outcome.failures.items():
        raise ValueError(f"On the first {points[i, 0]} points: {error}") from error
    return outcome.table(level)


def _updated(
    model: Forecaster, series: Observations, points: np.ndarray, level: float, progress: Progress
) -> np.ndarray:
    model, tables = model._fitted_copy(_part(series, 0, int(points[0, 0]))), []
    for row in points:
        if tables:
            model._update_observed(_part(series, model._timeline_.length, int(row[0])))
        future = None if series.X is None else series.X[row]
        tables.append(model._prediction(len(row), future).table(level))
        progress.advance()
    return np.stack(tables, axis=1)


def _changes(past: np.ndarray, lag: int) -> np.ndarray:
    """Between observations `lag` apart, or if there are none, between neighbouring ones."""
    changes = past[lag:] - past[:-lag]
    changes = changes[~np.isnan(changes)]
    return changes if len(changes) else np.diff(past[~np.isnan(past)])


def _naive(past: np.ndarray, lag: int, steps: int, level: float) -> np.ndarray:
    """A random walk from the last value, or from the last season."""
    changes = _changes(past, lag)
    deviation = float(np.hypot.reduce(changes, initial=0)) / max(len(changes), 1) ** 0.5
    walk = Processes.of(Order(D=1, period=lag), [], [0.0], deviation).replay(alone(past))
    (mean,), (std,), _ = walk.moments(steps, None)
    return np.array([mean, std, mean - half_width(level) * std, mean + half_width(level) * std])


def backtest(
    model: Forecaster,
    y: Any,
    steps: int = 1,
    X: Any = None,
    *,
    n_origins: int | None = None,
    stride: int | None = None,
    refit: bool = True,
    level: float = 0.95,
    verbose: Verbose = None,
) -> Backtest:
    """Forecast a series from several points in its past, and score the forecasts.

    At each origin a copy of the model sees only the values before it.

    Parameters
    ----------
    model : forecaster
        It is not changed.
    y : array-like of shape (n_samples,)
    steps : int, default=1
        The points forecast from each origin. The last origin's reach the end of the series.
    X : array-like of shape (n_samples, n_features), optional
        Regressors, which are taken to be known in advance.
    n_origins : int, optional
        By default 10, or as many as the second half of the series holds.
    stride : int, optional
        The points between origins: by default `steps`, or fewer to stay in the second half.
    refit : bool, default=True
        False fits once, at the first origin, and then only calls `update`.
    level : float, default=0.95
    verbose : bool, optional
        Whether to show progress. By default only long work in a terminal or notebook does.

    Returns
    -------
    Backtest
        It prints as a table, and has the scores `mae`, `rmse`, `mase`, `smape` and `coverage`; the
        arrays `actual`, `mean`, `std`, `lower`, `upper` and `errors`, shaped (origins, steps); the
        same under `naive` and, if there is a period, `seasonal_naive`; `origins`, the numbers of
        points seen; and `to_frame()`.

    Examples
    --------
    >>> from untaught import AutoARIMA, backtest
    >>> result = backtest(AutoARIMA(), range(40), steps=3)
    >>> round(result.mae, 6), result.naive.mae
    (0.0, 2.0)
    """
    model = check_forecaster(model)
    steps, level = check_horizon(steps, level)
    run = _refitted if check_flag("refit", refit) else _updated
    given = getattr(model, "period", "auto")
    series = read_series(y, X, period=given)
    origins = _choose_origins(len(series.values), steps, n_origins, stride)
    actual = series.values[origins[:, None] + np.arange(steps)]
    n_first = int(np.isfinite(series.values[: origins[0]]).sum())
    if n_first < 2 or np.isnan(actual).all():
        raise ValueError("y has too few observations before the first origin, or none after it.")

    histories = [_part(series, 0, int(origin)) for origin in origins]
    with Progress(verbose, "backtest", len(origins), "origin") as progress:
        forecasts = run(model, series, origins[:, None] + np.arange(steps), level, progress)

    period = series.timeline.period if is_auto(given) else int(given)
    period = period if n_first > period else 1
    scales = np.array([np.abs(_changes(one.values, period)).mean() for one in histories])

    def naive(lag: int) -> Scores:
        rows = np.stack([_naive(one.values, lag, steps, level) for one in histories], axis=1)
        return Scores(actual, rows[0], rows[1], rows[2], rows[3], scales)

    mean, std, lower, upper = forecasts
    rivals = naive(1), naive(period) if period > 1 else None
    return Backtest(
        actual, mean, std, lower, upper, scales, *rivals, origins, level, series.timeline
    )
