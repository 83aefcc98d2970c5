"""One forecaster over many series."""

import warnings
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from untaught._core.progress import Progress, Verbose
from untaught.backend._arrays import is_from
from untaught.backend._checks import check_memory
from untaught.series.forecast import Forecast
from untaught.series.forecaster import Forecaster, check_forecaster, check_horizon
from untaught.series.panel import read_panel
from untaught.series.reading import Observations, read_labelled, split_labels

FAILURES_SHOWN = 10


def _read_one(item: Any, labelled: bool) -> Observations | Exception:
    try:
        return read_labelled(*(item if labelled else split_labels(item)))
    except (TypeError, ValueError) as error:
        return error


def _report(failures: dict[int, Exception], names: list[Any]) -> None:
    shown = sorted(failures)[:FAILURES_SHOWN]
    lines = [f"Could not forecast {len(failures)} of {len(names)} series."]
    lines += [f"Series {names[i]!r}: {failures[i]}" for i in shown]
    if rest := sorted(failures)[FAILURES_SHOWN:]:
        lines.append(f"The others: {[names[i] for i in rest]!r:.1000}")
    warnings.warn("\n".join(lines), stacklevel=3)


def forecast_many(
    model: Forecaster,
    series: Any,
    steps: int,
    *,
    level: float = 0.95,
    id_column: Any = None,
    time_column: Any = None,
    value_column: Any = None,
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
    level : float, default=0.95
        The coverage of the prediction intervals.
    id_column, time_column, value_column : optional
        The columns of a long table, where their types do not tell them apart.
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
    steps, level = check_horizon(steps, level)
    panel = None
    if (
        is_from(series, "pandas", "DataFrame")
        or is_from(series, "polars", "DataFrame")
        or (is_from(series, "pandas", "Series") and series.index.nlevels == 2)
    ):
        panel = read_panel(series, id_column, time_column, value_column)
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

    read = [_read_one(item, panel is not None) for item in items]
    failures = {i: one for i, one in enumerate(read) if isinstance(one, Exception)}
    histories = {i: one for i, one in enumerate(read) if isinstance(one, Observations)}
    with Progress(verbose, "forecast_many", len(histories), "series") as progress:
        outcomes = model._forecast_each(list(histories.values()), steps, level, progress)
    forecasts: list[Forecast | None] = [None] * len(items)
    for (i, history), outcome in zip(histories.items(), outcomes, strict=True):
        if isinstance(outcome, Exception):
            failures[i] = outcome
        else:
            values = outcome.astype(history.dtype, copy=False)
            forecasts[i] = Forecast(values, level, history.timeline)
    if failures:
        _report(failures, names)

    if panel is not None:
        return panel.answer(forecasts)
    return dict(zip(names, forecasts, strict=True)) if isinstance(series, Mapping) else forecasts
