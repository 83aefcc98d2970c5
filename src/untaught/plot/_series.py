"""Pictures of time series: correlograms and residuals."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from untaught._checks.errors import holding_warnings
from untaught._tables.frames import Table
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import BLUE, GREY, ORANGE
from untaught.plot._thinning import outline
from untaught.plot._time import WIDE, TimeAxis, name_of, split_place
from untaught.series import diagnostics
from untaught.series.forecaster import Forecaster
from untaught.series.reading import read_to_inspect

DOTTED_LAGS = 60
MOST_BINS = 60
NORMAL_95 = 1.96


def acf(y: Table, n_lags: int | None = None, *, ax: Axes | None = None) -> Axes:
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


def pacf(y: Table, n_lags: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw partial autocorrelations. `y`, `n_lags` and `ax` are as for `acf`.

    Examples
    --------
    >>> from untaught import plot
    >>> plot.pacf(range(50), 5).get_ylabel()
    'partial autocorrelation'
    """
    return _correlogram(diagnostics.pacf, y, n_lags, "partial autocorrelation", ax)


def _correlogram(
    measure: Callable[..., np.ndarray],
    y: Table,
    n_lags: int | None,
    label: str,
    ax: Axes | None,
    period: int = 1,
) -> Axes:
    series = read_to_inspect(y)
    values = measure(series.values, n_lags)
    seasons = min(2 * max(period, series.timeline.period), len(series.values) // 2)
    if n_lags is None and len(values) <= seasons:
        values = measure(series.values, seasons)
    lags = 1 + outline(values[1:])
    bound = NORMAL_95 / np.sqrt(np.count_nonzero(~np.isnan(series.values)))

    ax = canvas.axes(ax, WIDE)
    ax.axhspan(-bound, bound, color=GREY, alpha=0.25, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.vlines(lags, 0, values[lags], color=BLUE)
    if len(lags) <= DOTTED_LAGS:
        ax.plot(lags, values[lags], "o", color=BLUE, markersize=4)
    ax.set_xlim(0, len(values))
    canvas.count_along(ax.xaxis)
    name = name_of(y)
    canvas.label_axes(ax, "lag", label)
    if name:
        ax.set_title(canvas.shown(name), size="medium", **canvas.LITERAL)
    return ax


def residuals(
    model: Forecaster | Table, n_lags: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a model's residuals, and below them their autocorrelations and their distribution.

    A good model leaves no pattern in the first, few lags outside the band in the second, and for
    its intervals to hold, a histogram close to the normal curve.

    Parameters
    ----------
    model : fitted forecaster, or array-like of any model's errors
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
        report = model.summary().paragraphs if hasattr(model, "summary") else ()
        title = "".join(text for text in report if text.startswith("Ljung-Box"))
    else:
        series = read_to_inspect(model)
        values, timeline, title, period = series.values, series.timeline, "", series.timeline.period
    if np.nanmin(values) == np.nanmax(values):
        raise ValueError("The residuals are all equal, so there is nothing to diagnose.")
    with holding_warnings():  # the picture shows any outlier
        diagnostics.acf(values, n_lags)  # for its errors, before a figure is made

    ax = canvas.axes(ax, (8, 6))
    left, right = split_place(ax, [1, 1], 2)
    ax.axhline(0, color=GREY, linewidth=0.8)
    TimeAxis(ax, timeline).draw(values, timeline, 0, color=BLUE, linewidth=1)
    ax.set_ylabel("residual")
    ax.set_title(title.replace(": ", ":\n"), size="medium")
    with holding_warnings():
        _correlogram(diagnostics.acf, values, n_lags, "autocorrelation", left, period)
    _draw_distribution(right, values[~np.isnan(values)])
    return ax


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
