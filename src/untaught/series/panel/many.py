"""One forecaster over many series."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone

from untaught._base.progress import Progress, Verbose
from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught._tables.arrays import is_from
from untaught.series.batch import Collection, forecast_collection
from untaught.series.forecast import Forecast, check_probability
from untaught.series.forecaster import Forecaster, check_forecaster, check_steps
from untaught.series.panel._panel import Panel, WidePanel, read_panel, read_panel_regressors
from untaught.series.reading import Observations, read_labelled, read_series
from untaught.series.regressors import as_regressors, read_throughout

FAILURES_SHOWN = 10
TASKS_PER_THREAD = 4  # evens out series that differ in cost


def _read_one(item: Any, labelled: bool, period: Any) -> Observations | Exception:
    try:
        return read_labelled(*item) if labelled else read_series(item, period=period)
    except (TypeError, ValueError) as error:
        return error


def _regressors_by_series(X: Any, names: list[Any], panel: Panel | None) -> list[Any]:
    """From a dict, a list or a 3-D array, each series' own; or else one table for them all."""
    if isinstance(X, Mapping):
        return [X.get(name) for name in names]
    if not isinstance(X, list | tuple) and np.ndim(X) < 3:
        return read_panel_regressors(X, panel) if panel else [as_regressors(X)] * len(names)
    if len(X) != len(names):
        raise ValueError(
            f"As a list, X must hold regressors for each of the {len(names)} series, not {len(X)}. "
            "Pass an array or a DataFrame to give them all the same ones."
        )
    return list(X)


def _add_regressors(history: Observations, X: Any, steps: int, own_holidays: bool) -> None:
    """Give a series regressors that run on to the end of its forecast."""
    if X is None:
        raise ValueError("X has no regressors for it.")
    regressors = as_regressors(X)
    if own_holidays and history.timeline.grid:
        history.timeline = history.timeline.open_on(regressors.labels.settled(), steps)
    history.X = read_throughout(regressors, history.values, history.timeline, steps)
    history.columns = regressors.columns


def _common_span(histories: list[Observations], steps: int) -> int:
    """The points that forecasts must cover, holidays included. Regressors are padded to it."""
    span = max((one.timeline.reach(steps)[0] for one in histories), default=steps)
    for one in histories:
        if one.X is not None and (spare := len(one.values) + span - len(one.X)):
            one.X = np.pad(one.X, [(0, spare), (0, 0)])
    return span


def _report(failures: dict[int, Exception], names: list[Any]) -> None:
    shown = sorted(failures)[:FAILURES_SHOWN]
    lines = [f"Could not forecast {len(failures)} of {len(names)} series."]
    lines += [f"Series {names[i]!r}: {failures[i]}" for i in shown]
    if rest := sorted(failures)[FAILURES_SHOWN:]:
        lines.append(f"The others: {[names[i] for i in rest]!r:.1000}")
    warn("\n".join(lines))


def _forecast_each(
    model: Forecaster, histories: list[Observations], steps: int, level: float, progress: Progress
) -> list[Any]:
    """For each series, rows of mean, std, lower and upper, or an error."""
    groups: dict[object, list[int]] = {}
    for i, one in enumerate(histories):
        regressors = one.columns
        groups.setdefault(regressors, []).append(i)
    results: list[Any] = [None] * len(histories)
    for regressors, rows in groups.items():
        group, future = [histories[i] for i in rows], None
        if regressors:
            future = np.stack([one.X[-steps:] for one in group])
            group = [replace(one, X=one.X[:-steps]) for one in group]
        outcome = forecast_collection(model, Collection.of(group), steps, progress, future)
        for j, table in enumerate(outcome.table(level).swapaxes(0, 1)):
            results[rows[j]] = outcome.failures.get(j, (table, outcome, j))
    return results


def _on_cluster(
    client: Any,
    model: Forecaster,
    histories: list[Observations],
    steps: int,
    level: float,
    progress: Progress,
) -> list[Any]:
    """`_forecast_each`, with a batch of series in each task."""
    if not is_from(client, "distributed", "Client"):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r:.60}.")
    from untaught._runtime.tasks import Task

    unfitted, outcomes = clone(model), []
    task = Task(lambda batch: _forecast_each(unfitted, batch(), steps, level, Progress(False, "")))
    size = len(histories) // (TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1)) + 1
    # Dask would search a bare list, cell by cell, for its own objects.
    batches = [Task(partial(list, histories[i : i + size])) for i in range(0, len(histories), size)]
    for future in client.map(task, batches, pure=False):
        outcomes += (done := future.result())
        progress.advance(len(done))
    return outcomes


def forecast_many(
    model: Forecaster,
    series: Any,
    steps: int,
    X: Any = None,
    *,
    level: float = 0.95,
    id_column: Any = None,
    time_column: Any = None,
    value_column: Any = None,
    client: Any = None,
    verbose: Verbose = None,
) -> Any:
    """Fit a copy of a model to each of many series, on all cores, and forecast them.

    Each result equals ``model.fit(y).forecast(steps)``. A series that cannot be fitted does not
    stop the rest: it gets None, or no place in a table, and one warning gives the causes.

    Parameters
    ----------
    model : forecaster
        It is not changed.
    series : list, dict or DataFrame
        The series may differ in length. A wide table has a column for each; a long one has columns
        of names, times and values. A 2-D array has a row for each.
    steps : int
    X : list, dict, array or DataFrame, optional
        Regressors for each series' own points and for the `steps` that follow. They come as the
        series do: in a list, a dict, or a long table with the same columns of names and times. A
        single table without names serves every series. Rows are matched by time where both sides
        have times, and otherwise by position.
    level : float, default=0.95
        The coverage of the prediction intervals.
    id_column, time_column, value_column : optional
        The columns of a long table, where their types do not tell them apart.
    client : dask.distributed.Client, optional
        Spread the series over its workers.
    verbose : bool, optional
        Whether to show progress. By default only long work in a terminal or notebook does.

    Returns
    -------
    list or dict of Forecast, or DataFrame
        A long table has the names, the times, and ``mean``, ``std``, ``lower`` and ``upper``. A
        wide one has those four for each series: ``result["mean"]`` in pandas, and
        ``result["sales_mean"]`` in polars.

    Examples
    --------
    >>> from untaught import AutoARIMA, forecast_many
    >>> forecasts = forecast_many(AutoARIMA(), {"up": range(20), "flat": [7] * 9}, steps=2)
    >>> forecasts["up"].mean, forecasts["flat"].mean
    (array([20., 21.]), array([7., 7.]))
    """
    model = check_forecaster(model)
    steps, level = check_steps(steps), check_probability("level", level)
    panel = None
    if (
        is_from(series, "pandas", "DataFrame")
        or is_from(series, "polars", "DataFrame")
        or (is_from(series, "pandas", "Series") and series.index.nlevels == 2)
    ):
        panel = read_panel(series, id_column, time_column, value_column, X)
        names, items = panel.names, panel.parts
    elif isinstance(series, Mapping):
        names, items = list(series), list(series.values())
    elif isinstance(series, Iterable) and not isinstance(series, str | bytes):
        items = list(series)
        names = list(range(len(items)))
        if items and all(isinstance(item, Real) for item in items):
            raise TypeError("series holds numbers, not series. For one, use model.fit(y).forecast.")
    else:
        raise TypeError(f"series must be a list, a dict or a DataFrame, not {series!r:.60}.")
    check_memory(96 * steps * len(items), "The forecasts")

    read = [_read_one(item, panel is not None, getattr(model, "period", 1)) for item in items]
    failures = {i: one for i, one in enumerate(read) if isinstance(one, Exception)}
    histories = {i: one for i, one in enumerate(read) if isinstance(one, Observations)}
    if X is not None:
        each_X = _regressors_by_series(X, names, panel)
        # The series of a wide table share the dates of their forecasts.
        own_holidays = not isinstance(panel, WidePanel) or all(x is each_X[0] for x in each_X)
        for i in list(histories):
            try:
                _add_regressors(histories[i], each_X[i], steps, own_holidays)
            except (TypeError, ValueError) as error:
                failures[i] = error
                del histories[i]
    span = _common_span(list(histories.values()), steps)
    with Progress(verbose, "forecast_many", len(histories), "series") as progress:
        each = _forecast_each if client is None else partial(_on_cluster, client)
        outcomes = each(model, list(histories.values()), span, level, progress)
    forecasts: list[Forecast | None] = [None] * len(items)
    for (i, history), outcome in zip(histories.items(), outcomes, strict=True):
        if isinstance(outcome, Exception):
            failures[i] = outcome
        else:
            table, predictions, row = outcome
            shown = table if span == steps else table[:, history.timeline.reach(steps)[1]]
            values = shown.astype(history.dtype, copy=False)
            forecasts[i] = Forecast(values, (level,), history.timeline, predictions, row)
    if failures:
        _report(failures, names)

    if panel is not None:
        return panel.answer(forecasts)
    return dict(zip(names, forecasts, strict=True)) if isinstance(series, Mapping) else forecasts
