"""One forecaster over many series, in one call."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

from untaught._base.progress import Verbose
from untaught._tables.frames import Table
from untaught.series.forecast import Level, check_levels
from untaught.series.forecaster import Forecaster, check_forecaster, check_steps
from untaught.series.panel.forecasts import Forecasts
from untaught.series.panel.model import PanelForecaster
from untaught.series.panel.reports import describe_notes, warn_once


def forecast_many(
    model: Forecaster,
    series: Table,
    steps: int,
    X: Table = None,
    *,
    level: Level = 0.95,
    id_column: Hashable | Sequence[Hashable] = None,
    time_column: Hashable = None,
    value_column: Hashable = None,
    absent: Literal[0, "gap"] | None = None,
    client: Any = None,
    verbose: Verbose = None,
) -> Any:
    """Fit a copy of a model to each of many series, on all cores, and forecast them.

    This is ``PanelForecaster(model, shared=False).fit(series).forecast(steps)``, so each result
    equals that of the series' own fit. A series that cannot be fitted does not stop the rest.

    Parameters
    ----------
    model : forecaster
        It is not changed.
    series : DataFrame, dict or list
        As in `PanelForecaster.fit`.
    steps : int
    X : DataFrame, dict, list or array, optional
        Regressors, as in `PanelForecaster.fit`, for each series' own points and for the `steps`
        that follow.
    level : float or list of float, default=0.95
        The coverage of the prediction intervals.
    id_column, time_column, value_column, absent, verbose : optional
        As in `PanelForecaster`.
    client : dask.distributed.Client, optional
        Fit on its workers.

    Returns
    -------
    DataFrame, or list or dict of Forecast
        As from `PanelForecaster.forecast`.

    Examples
    --------
    >>> from untaught import AutoARIMA, forecast_many
    >>> forecasts = forecast_many(AutoARIMA(), {"up": range(20), "flat": [7] * 9}, steps=2)
    >>> forecasts["up"].mean, forecasts["flat"].mean
    (array([20., 21.]), array([7., 7.]))
    """
    steps, levels = check_steps(steps), check_levels(level)
    panel = PanelForecaster(
        check_forecaster(model),
        id_column=id_column,
        time_column=time_column,
        value_column=value_column,
        absent=absent,
        shared=False,
        verbose=verbose,
    )
    if isinstance(series, list | tuple | Mapping) and not series:
        return {} if isinstance(series, Mapping) else []
    panel._start(series, X, client, steps)
    forecasts = Forecasts(panel._fit_, panel._layout_, steps, X, None)
    warn_once(forecasts.report, describe_notes(panel._fit_))
    return forecasts.in_kind(levels)
