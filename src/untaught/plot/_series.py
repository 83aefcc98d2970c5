"""Pictures of time series: forecasts, correlograms and residuals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec

from untaught._tables.arrays import column_names
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import BLUE, GREY, ORANGE
from untaught.plot._thinning import outline
from untaught.plot._time import TimeAxis
from untaught.series import diagnostics
from untaught.series.forecast import Forecast
from untaught.series.forecaster import Forecaster, half_width
from untaught.series.gaps import interpolate, spread
from untaught.series.reading import read_to_inspect
from untaught.series.time.labels import split_labels
from untaught.series.time.timeline import Timeline

WIDE = (8, 4)  # inches
DOTTED_LAGS = 60
MOST_BINS = 60
LEAST_HISTORY, HISTORY_PER_STEP = 500, 20  # points: beside more, a forecast would be a speck


def forecast(
    result: Forecast, history: Any = None, actual: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a forecast with its interval, after the series that it continues.

    Parameters
    ----------
    result : what a model's `forecast` returned
    history : array-like, optional
        The series, or its latest part. Without an index of times it ends where the forecast
        starts, unless it is longer than what the model has seen: then it starts where that does.
        Its last 500 points are drawn, or 20 for each step of the forecast if that is more.
    actual : array-like, optional
        What really happened. Without an index of times it starts where the forecast does.
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import AutoARIMA, plot
    >>> y = np.random.default_rng(0).normal(size=120).cumsum()
    >>> ax = plot.forecast(AutoARIMA().fit(y[:100]).forecast(20), y[:100], y[100:])
    """
    if not isinstance(result, Forecast):
        raise TypeError(f"This picture needs a Forecast, model.forecast(12), not {result!r:.60}.")
    timeline, (mean, _, lower, upper) = result.timeline, result.values
    given = {"history": history, "actual": actual}
    observed = {name: read_to_inspect(y) for name, y in given.items() if y is not None}
    ax = canvas.axes(ax, WIDE)
    axis, entries = TimeAxis(ax, timeline), []
    styles: dict[str, Any] = {
        "history": {"color": canvas.ink(ax), "linewidth": 0.8},
        "actual": {"color": ORANGE, "linestyle": "--", "zorder": 3},  # a forecast cannot hide it
    }
    origin = axis.places(timeline, np.array([timeline.length]))
    longest = max(LEAST_HISTORY, HISTORY_PER_STEP * len(mean))
    for name, series in observed.items():
        values, line, start = series.values, timeline, timeline.length
        if _has_own_times(series.timeline, timeline):
            line, start = series.timeline, 0
        elif name == "history":
            start = max(start - len(values), 0)
        n_earlier = np.count_nonzero(axis.places(line, start + np.arange(len(values))) < origin)
        n_cut = max(int(n_earlier) - longest, 0)
        drawn = axis.draw(values[n_cut:], line, start + n_cut, **styles[name])
        entries.append((drawn, f"{name} (last {longest:,})" if n_cut else name))

    mean, lower, upper = interpolate(spread(np.c_[mean, lower, upper], timeline.ahead(len(mean)))).T
    entries.append((axis.draw(mean, timeline, timeline.length, color=BLUE), "forecast"))
    kept = np.union1d(outline(lower), outline(upper))
    times = axis.places(timeline, timeline.length + kept)
    width = 6 if len(kept) == 1 else 0  # a single interval has no area, and shows by its edge
    band: Any = ax.fill_between(times, lower[kept], upper[kept], color=BLUE, alpha=0.2, lw=width)
    band.set_joinstyle("bevel")
    canvas.legend(ax, [*entries, (band, f"{100 * result.level:g}% interval")])
    ax.set_ylabel(canvas.shown(_name(history) or _name(actual) or "value"), **canvas.LITERAL)
    return ax


def _has_own_times(own: Timeline, timeline: Timeline) -> bool:
    """Whether a series is labelled in the same way as the timeline."""
    if own.grid is None:
        return False
    kinds = {own.kind, timeline.kind if timeline.grid else "count" * (timeline.library == "pandas")}
    return len(kinds) == 1 or kinds.isdisjoint({"", "count", "timedelta"})


def _name(y: Any) -> str:
    values = split_labels(y)[0]
    name = (column_names(values) or [getattr(values, "name", None)])[0]
    return name if isinstance(name, str) else ""


def acf(y: Any, n_lags: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw autocorrelations from lag 1, over the band that holds 95% of those of white noise.

    Parameters
    ----------
    y, n_lags
        As for `untaught.acf`. By default, two seasons of a dated series are covered.
    ax : Axes, optional

    Examples
    --------
    >>> from untaught import plot
    >>> plot.acf(range(50)).get_ylabel()
    'autocorrelation'
    """
    return _correlogram(diagnostics.acf, y, n_lags, "autocorrelation", ax)


def pacf(y: Any, n_lags: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw partial autocorrelations, as `acf` draws autocorrelations.

    Examples
    --------
    >>> from untaught import plot
    >>> plot.pacf(range(50), 5).get_ylabel()
    'partial autocorrelation'
    """
    return _correlogram(diagnostics.pacf, y, n_lags, "partial autocorrelation", ax)


def _correlogram(
    measure: Any, y: Any, n_lags: int | None, label: str, ax: Axes | None, period: int = 1
) -> Axes:
    series = read_to_inspect(y)
    values = measure(series.values, n_lags)
    seasons = min(2 * max(period, series.timeline.period), len(series.values) // 2)
    if n_lags is None and len(values) <= seasons:
        values = measure(series.values, seasons)
    lags = 1 + outline(values[1:])
    bound = half_width(0.95) / np.sqrt(np.count_nonzero(~np.isnan(series.values)))

    ax = canvas.axes(ax, WIDE)
    ax.axhspan(-bound, bound, color=GREY, alpha=0.25, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.vlines(lags, 0, values[lags], color=BLUE)
    if len(lags) <= DOTTED_LAGS:
        ax.plot(lags, values[lags], "o", color=BLUE, markersize=4)
    ax.set_xlim(0, len(values))
    canvas.count_along(ax.xaxis)
    name = _name(y)
    canvas.label_axes(ax, "lag", label)
    if name:
        ax.set_title(canvas.shown(name), size="medium", **canvas.LITERAL)
    return ax


def residuals(model: Any, n_lags: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a model's residuals, and below them their autocorrelations and their distribution.

    A good model leaves no pattern in the first, few lags outside the band in the second, and for
    its intervals to hold, a histogram close to the normal curve.

    Parameters
    ----------
    model : fitted AR, ARIMA or AutoARIMA; or array-like of any model's errors
    n_lags : int, optional
    ax : Axes, optional
        It keeps the upper half of its place, and two new axes share the lower half.

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import ARIMA, plot
    >>> ax = plot.residuals(ARIMA().fit(np.random.default_rng(0).normal(size=100)))
    >>> len(ax.figure.axes)
    3
    """
    if hasattr(model, "fit"):
        canvas.check_model(model, Forecaster, "a forecaster, or a series of errors")
        values, timeline = np.asarray(model.residuals_, float), model.timeline
        period = round(min(model.periods_, default=timeline.period))
        title = "".join(line for line in _summary(model).splitlines() if "Ljung-Box" in line)
    else:
        series = read_to_inspect(model)
        values, timeline, title, period = series.values, series.timeline, "", series.timeline.period
    if np.nanmin(values) == np.nanmax(values):
        raise ValueError("The residuals are all equal, so there is nothing to diagnose.")
    diagnostics.acf(values, n_lags)  # for its errors, before a figure is made

    ax = canvas.axes(ax, (8, 6))
    left, right = _split(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    TimeAxis(ax, timeline).draw(values, timeline, 0, color=BLUE, linewidth=1)
    ax.set_ylabel("residual")
    ax.set_title(title.replace(": ", ":\n"), size="medium")
    _correlogram(diagnostics.acf, values, n_lags, "autocorrelation", left, period)
    _draw_distribution(right, values[~np.isnan(values)])
    return ax


def _summary(model: Forecaster) -> str:
    return model.summary() if hasattr(model, "summary") else ""


def _split(ax: Axes) -> list[Axes]:
    """Move the axes to the upper half of their place, and return two new ones below."""
    if (place := ax.get_subplotspec()) is None:
        left, bottom, right, top = ax.get_position().extents
        place = GridSpec(1, 1, ax.get_figure(), left, bottom, right, top)[0]  # type: ignore[arg-type]
    grid = place.subgridspec(
        2, 2, **({} if canvas.makes_room(ax) else {"hspace": 0.4, "wspace": 0.35})
    )
    ax.set_subplotspec(grid[0, :])
    return [ax.figure.add_subplot(grid[1, column]) for column in range(2)]


def _draw_distribution(ax: Axes, values: np.ndarray) -> None:
    unit = np.abs(values).max()  # so that squares neither overflow nor vanish
    counts, edges = np.histogram(values / unit, min(int(np.sqrt(len(values))) + 3, MOST_BINS))
    mean, deviation = np.mean(values / unit), np.std(values / unit)
    z = np.linspace(-3.5, 3.5, 141)
    height = len(values) * (edges[1] - edges[0]) / (deviation * np.sqrt(2 * np.pi))
    ax.stairs(counts, edges * unit, fill=True, color=BLUE, alpha=0.6)
    (curve,) = ax.plot((mean + z * deviation) * unit, height * np.exp(-z * z / 2), color=ORANGE)
    canvas.count_along(ax.yaxis)
    canvas.label_axes(ax, "residual", "count")
    canvas.legend(ax, [(curve, "normal")])
