"""Rolling-origin evaluation of forecasters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from untaught._base.progress import Progress, Verbose
from untaught._checks.errors import ParameterError, warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_flag, check_integer
from untaught._runtime import tuning
from untaught._tables.frames import Table
from untaught.series import outliers
from untaught.series.distribution import Distribution, Prediction
from untaught.series.forecast import check_probability
from untaught.series.forecaster import Forecaster, check_forecaster, check_steps
from untaught.series.gaps import interpolate
from untaught.series.holidays import holiday_columns
from untaught.series.panel.fitting import PanelFit
from untaught.series.panel.model import PanelForecaster
from untaught.series.panel.panel import Panel
from untaught.series.reading import Observations, read_series
from untaught.series.scores import Backtest, Comparison, Scores
from untaught.series.seasons import periods_of

USUAL_ORIGINS = 10

Model = Forecaster | PanelForecaster


def backtest(
    model: Model | Sequence[Model] | Mapping[str, Model],
    y: Table,
    steps: int = 1,
    X: Table = None,
    *,
    n_origins: int | None = None,
    stride: int | None = None,
    refit: bool = True,
    level: float = 0.95,
    verbose: Verbose = None,
) -> Backtest | Comparison:
    """Forecast a series from several points in its past, and score the forecasts.

    At each origin a copy of the model sees only the values before it. Outliers are not scored,
    unless a model keeps them.

    Parameters
    ----------
    model : forecaster, or a list or dict of them
        It is not changed. Several are compared on the same origins.
    y : array-like of shape (n_samples,), or a panel
        A table or dict of many series is read as by `PanelForecaster`, which may be the model. All
        of its series are then cut at each origin, and all of their values are scored.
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
        The coverage that the intervals aim for.
    verbose : bool, optional
        Whether to show progress. By default only long work in a terminal or notebook does.

    Returns
    -------
    Backtest
        It prints as a table, and has the scores `mae`, `rmse`, `mase`, `smape`, `coverage` and
        `interval_score`; the arrays `actual`, `mean`, `std`, `lower`, `upper` and `errors`, shaped
        (origins, steps); the same under `naive` and `seasonal_naive`, which repeats the season that
        does best, and is None without one; `origins`, the numbers of points seen; and `to_frame()`.
        For several models, a mapping from their names to such results, with `best` and one table.
        For a panel, arrays are (series, origins, steps), and `by_series()` has each one's scores.

    Examples
    --------
    >>> from untaught import AR, AutoARIMA, backtest
    >>> result = backtest(AutoARIMA(), range(40), steps=3)
    >>> round(result.mae, 6), result.naive.mae
    (0.0, 2.0)
    >>> backtest([AR(), AutoARIMA()], range(40), steps=3).best
    'AutoARIMA()'
    """
    from untaught.series.panel import backtesting as panels  # which builds on this module

    models = _named(model)
    steps, level = check_steps(steps), check_probability("level", level)
    run = _refitted if check_flag("refit", refit) else _updated
    if panels.is_panel(y) or not all(isinstance(one, Forecaster) for one in models.values()):
        found = panels.backtest_panel(models, y, steps, X, n_origins, stride, refit, level, verbose)
        return Comparison(found) if isinstance(model, Mapping | list | tuple) else found["model"]
    series = read_series(y, X, next(iter(models.values())).period)
    timeline = series.timeline
    origins = choose_origins(len(series.values), steps, n_origins, stride)
    points = origins[:, None] + np.arange(steps)
    given = tuple(p for one in models.values() for p in one._given_periods(timeline) or ())
    values, wild = series.values.copy(), outliers.NONE
    if all(one._sets_aside() for one in models.values()):
        wild = _outliers(series, next(iter(models.values())), given, origins[-1])
    values[wild] = np.nan
    n_first = int(np.isfinite(values[: origins[0]]).sum())
    if n_first < 2 or np.isnan(values[points]).all():
        raise ValueError("y has too few observations before the first origin, or none after it.")

    seasons = given + periods_of(values, timeline) + timeline.cycles
    lags = [lag for lag in dict.fromkeys(map(round, seasons)) if lag < n_first]
    usual = round(given[0]) if given else timeline.period
    scales = _changes(values, usual if usual < n_first else 1, origins, 1)

    def scored(name: str, table: np.ndarray, period: int = 1) -> Scores:
        return Scores(name, values[points], *table, level, period, scales)  # type: ignore[call-arg]

    naive = scored("naive", _naive(values, 1, points, level))
    seasonal = [scored(f"seasonal naive ({m})", _naive(values, m, points, level), m) for m in lags]
    rivals = naive, min(seasonal, key=lambda scores: scores.mae, default=None)
    results = {}
    with Progress(verbose, "backtest", len(origins) * len(models), "origin") as progress:
        for name, one in models.items():
            scores = vars(scored(name, run(one, series, points, level, progress))).values()
            results[name] = Backtest(*scores, *rivals, origins, wild, values, timeline)  # type: ignore[call-arg]
    return results["model"] if isinstance(model, Forecaster) else Comparison(results)


def _named(model: object) -> dict[str, Any]:
    if isinstance(model, Mapping):
        models = {str(name): one for name, one in model.items()}
    elif isinstance(model, list | tuple):
        names = [" ".join(repr(one).split()) for one in model]
        names = [f"{name} [{i}]" if names.count(name) > 1 else name for i, name in enumerate(names)]
        models = dict(zip(names, model, strict=True))
    else:
        models = {"model": model}
    if not models:
        raise ParameterError("model must be a forecaster, or a list or dict of at least one.")
    return {
        name: one if isinstance(one, PanelForecaster) else check_forecaster(one)
        for name, one in models.items()
    }


def _outliers(
    series: Observations, model: Forecaster, periods: tuple[float, ...], last_origin: int
) -> np.ndarray:
    timeline, X = series.timeline, series.X
    if model.holidays is not None:
        counts = holiday_columns(model.holidays, timeline, np.arange(timeline.length))
        X = np.column_stack([np.zeros(timeline.length) if X is None else X, *counts.values()])
    wild = outliers.find_outliers(series.values, X, timeline.cycles + periods)
    if len(wild) and wild[0] < last_origin:
        labels = timeline.labels_at(wild[: outliers.SHOWN])
        warn(
            f"Treated {outliers.describe_outliers(series.values[wild], labels)}. A model with "
            'outliers="keep" uses and scores every value.'
        )
    return wild


def choose_origins(
    length: int, steps: int, n_origins: int | None, stride: int | None
) -> np.ndarray:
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


def _refitted(
    model: Forecaster, series: Observations, points: np.ndarray, level: float, progress: Progress
) -> np.ndarray:
    """Mean, std, lower and upper at the `points`, which are origins × steps."""
    tables, size = [], tuning.BACKTEST_POINTS // len(series.values) + 1
    X = None if series.X is None else interpolate(series.X)
    for rows in np.split(points, range(size, len(points), size)):
        histories = Panel.of([series.part(0, origin) for origin in rows[:, 0]])
        fit = PanelFit(model).after(histories, {}, progress)
        for text, kind in {str(w): type(w) for held in fit.warnings.values() for w in held}.items():
            warn(text, kind)
        outcome = fit.predict(rows.shape[1], None if X is None else X[rows], {})
        for i, cause in outcome.failures.items():
            raise ValueError(f"On the first {rows[i, 0]} points: {cause}")
        tables.append(outcome.table(level))
    return np.concatenate(tables, axis=1)


def _updated(
    model: Forecaster, series: Observations, points: np.ndarray, level: float, progress: Progress
) -> np.ndarray:
    model = model._fitted_copy(series.part(0, points[0, 0]))
    tables: list[np.ndarray] = []
    X = None if series.X is None else interpolate(series.X)
    for row in points:
        if tables:
            model._update_observed(series.part(model._timeline_.length, row[0]))
        tables.append(model._prediction(len(row), None if X is None else X[row]).table(level))
        progress.advance()
    return np.stack(tables, axis=1)


def _changes(values: np.ndarray, lag: int, origins: np.ndarray, power: int) -> np.ndarray:
    """Before each origin, the mean size of the changes over `lag`, or else between neighbours."""
    unit, known = np.nanmax(np.abs(values)) or 1.0, np.flatnonzero(values == values)
    later = known[np.isin(known - lag, known)]
    means = np.full(len(origins), np.nan)
    for ends, starts in (later, later - lag), (known[1:], known[:-1]):
        sums = np.r_[0, np.cumsum(np.abs((values[ends] - values[starts]) / unit) ** power)]
        counts = ends.searchsorted(origins)
        means = np.where(
            np.isnan(means) & (counts > 0), sums[counts] / np.maximum(counts, 1), means
        )
    return unit * means ** (1 / power)


def _naive(values: np.ndarray, lag: int, points: np.ndarray, level: float) -> np.ndarray:
    """A random walk from the last value at the same phase, or else from the last of all."""
    origins, seen = points[:, :1], np.where(values == values, np.arange(len(values)), -1)
    by_phase = np.pad(seen, (0, -len(seen) % lag)).reshape(-1, lag)
    latest = np.maximum.accumulate(by_phase).ravel()[origins - lag + (points - origins) % lag]
    latest = np.where(latest < 0, np.maximum.accumulate(seen)[origins - 1], latest)
    std = _changes(values, lag, points[:, 0], 2)[:, None] * np.sqrt(-((latest - points) // lag))
    return Prediction(Distribution(values[latest], std)).table(level)
