"""Pictures of forecasts, of backtests and of the parts of a series."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from untaught._tables.frames import Table
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import BLUE, GREY, ORANGE
from untaught.plot._thinning import outline
from untaught.plot._time import WIDE, TimeAxis, name_of, split_place
from untaught.series.components import Decomposition
from untaught.series.forecast import Forecast, Level, check_levels
from untaught.series.forecaster import Forecaster
from untaught.series.gaps import interpolate, spread
from untaught.series.reading import read_to_inspect
from untaught.series.scores import Backtest, Comparison
from untaught.series.time.timeline import Timeline

LEAST_HISTORY, HISTORY_PER_STEP = 500, 20  # points: beside more, a forecast would be a speck
SHADE = 0.2  # the opacity of an interval
MOST_CYCLES = 40  # of a season: more would draw a solid band, so the latest few are shown
LATEST_CYCLES = 4


def forecast(
    result: Forecast,
    history: Table = None,
    actual: Table = None,
    *,
    level: Level | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a forecast with its intervals, after the series that it continues.

    Parameters
    ----------
    result : what a model's `forecast` returned
    history : array-like, optional
        The series, or its latest part. Without an index of times it ends where the forecast
        starts, unless it is longer than what the model has seen: then it starts where that does.
        Its last 500 points are drawn, or 20 for each step of the forecast if that is more.
    actual : array-like, optional
        What really happened. Without an index of times it starts where the forecast does.
    level : float or list of float, optional
        The intervals to draw: by default, the forecast's own.
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import AutoARIMA, plot
    >>> y = np.random.default_rng(0).normal(size=120).cumsum()
    >>> result = AutoARIMA().fit(y[:100]).forecast(20, level=[0.5, 0.95])
    >>> ax = plot.forecast(result, y[:100], y[100:])
    """
    if not isinstance(result, Forecast):
        raise TypeError(f"This picture needs a Forecast, model.forecast(12), not {result!r:.60}.")
    timeline, levels = result.timeline, result.levels if level is None else check_levels(level)
    given = {"history": history, "actual": actual}
    observed = {name: read_to_inspect(y) for name, y in given.items() if y is not None}
    ax = canvas.axes(ax, WIDE)
    axis, entries = TimeAxis(ax, timeline), []
    styles: dict[str, Any] = {
        "history": {"color": canvas.ink(ax), "linewidth": 0.8},
        "actual": {"color": ORANGE, "linestyle": "--", "zorder": 3},  # a forecast cannot hide it
    }
    origin = axis.places(timeline, np.array([timeline.length]))
    longest = max(LEAST_HISTORY, HISTORY_PER_STEP * len(result))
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

    ahead = timeline.ahead(len(result))
    mean = interpolate(spread(result.values[0], ahead))
    entries.append((axis.draw(mean, timeline, timeline.length, color=BLUE), "forecast"))
    for j, one in enumerate(levels):
        lower, upper = interpolate(spread(np.column_stack(result.interval(one)), ahead)).T
        band = _shade(axis, timeline, timeline.length, lower, upper, BLUE)
        band.set_alpha(SHADE * (1 + (len(levels) - 1 - j) / len(levels)))
        entries.append((band, f"{100 * one:g}% interval"))
    canvas.legend(ax, entries)
    ax.set_ylabel(canvas.shown(name_of(history) or name_of(actual) or "value"), **canvas.LITERAL)
    return ax


def _has_own_times(own: Timeline, timeline: Timeline) -> bool:
    """Whether a series is labelled in the same way as the timeline."""
    if own.grid is None:
        return False
    kinds = {own.kind, timeline.kind if timeline.grid else "count" * (timeline.library == "pandas")}
    return len(kinds) == 1 or kinds.isdisjoint({"", "count", "timedelta"})


def _shade(
    axis: TimeAxis, timeline: Timeline, start: int, lower: np.ndarray, upper: np.ndarray, color: Any
) -> Any:
    kept = np.union1d(outline(lower), outline(upper))
    width = 6 if len(kept) == 1 else 0  # a single interval has no area, and shows by its edge
    times = axis.places(timeline, start + kept)
    band = axis.ax.fill_between(times, lower[kept], upper[kept], color=color, alpha=SHADE, lw=width)
    band.set_joinstyle("bevel")
    return band


def backtest(result: Backtest | Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw a backtest's forecasts over the series, and below them its errors by the step.

    Each forecast is drawn up to the next origin. Of several models, the best has its intervals.

    Parameters
    ----------
    result : what `untaught.backtest` returned
    ax : Axes, optional
        It keeps the upper part of its place, and new axes take the lower.

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import AR, AutoARIMA, backtest, plot
    >>> y = np.random.default_rng(0).normal(size=120).cumsum()
    >>> ax = plot.backtest(backtest([AR(), AutoARIMA()], y, steps=6))
    """
    if not isinstance(result, Backtest | Comparison):
        raise TypeError(f"This picture needs the result of backtest, not {result!r:.60}.")
    models = list(result.values()) if isinstance(result, Comparison) else [result]
    best = min(models, key=lambda one: one.mae)
    timeline, origins, steps = best.timeline, best.origins, best.actual.shape[1]
    ax = canvas.axes(ax, (8, 6))
    (below,) = split_place(ax, [2, 1], 1)
    axis, first = TimeAxis(ax, timeline), int(origins[0])
    start = max(first - max((timeline.length - first) // 3, 20), 0)
    entries = [
        (axis.draw(best.values[start:], timeline, start, color=canvas.ink(ax), lw=0.8), "actual")
    ]
    points = (origins[:, None] - first + np.arange(steps)).ravel()
    latest = len(points) - 1 - np.unique(points[::-1], return_index=True)[1]

    def joined(values: np.ndarray) -> np.ndarray:
        return spread(values.ravel()[latest], points[latest])

    for j, one in enumerate(models):
        entries.append((axis.draw(joined(one.mean), timeline, first, color=f"C{j}"), one.name))
    band = _shade(
        axis, timeline, first, joined(best.lower), joined(best.upper), f"C{models.index(best)}"
    )
    entries.append((band, f"{100 * best.level:g}% interval"))
    styles = [(f"C{j}", "-") for j in range(len(models))] + [(GREY, ":"), (GREY, "--")]
    for each, (color, dashes) in zip(
        [*models, best.naive, best.seasonal_naive], styles, strict=True
    ):
        if each:
            errors = np.ma.masked_invalid(np.abs(each.errors)).mean(axis=0).filled(np.nan)
            (line,) = below.plot(1 + np.arange(steps), errors, dashes, color=color)
            line.set_marker("o" if steps == 1 else "")
            entries += [(line, each.name)] * (each not in models)
    canvas.count_along(below.xaxis)
    canvas.label_axes(below, "steps ahead", "mean absolute error")
    below.set_ylim(bottom=0)
    ax.set_ylabel("value")
    canvas.legend(ax, entries)
    return ax


def decomposition(model: Forecaster | Decomposition, *, ax: Axes | None = None) -> Axes:
    """Draw a series with its trend, and below it each season and the remainder.

    Of a season with over 40 cycles, the last four are drawn.

    Parameters
    ----------
    model : fitted forecaster, or what its `decompose` returned
    ax : Axes, optional
        It keeps the upper part of its place, and new axes share the rest.

    Examples
    --------
    >>> from untaught import AutoARIMA, plot
    >>> ax = plot.decomposition(AutoARIMA(period=3).fit([4, 5, 9] * 6))
    >>> [one.get_ylabel() for one in ax.figure.axes]
    ['observed', 'season 3', 'remainder']
    """
    if not isinstance(model, Decomposition):
        canvas.check_model(model, Forecaster, "a forecaster")
        model = model.decompose()
    timeline, (_, _, *names) = model.timeline, model.parts
    ax = canvas.axes(ax, (8, 3 + 1.5 * len(names)))
    others = split_place(ax, [2] + [1] * len(names), 1)
    axis = TimeAxis(ax, timeline)
    observed = axis.draw(model.parts["observed"], timeline, 0, color=canvas.ink(ax), lw=0.8)
    trend = axis.draw(model.parts["trend"], timeline, 0, color=ORANGE)
    canvas.legend(ax, [(observed, "observed"), (trend, "trend")])
    ax.set_ylabel("observed")
    for one, name in zip(others, names, strict=True):
        period, start = float(name.partition("_")[2] or timeline.length), 0
        if timeline.length > MOST_CYCLES * period:
            start = timeline.length - int(LATEST_CYCLES * period)
        else:
            one.sharex(ax)
        TimeAxis(one, timeline).draw(model.parts[name][start:], timeline, start, color=BLUE, lw=1)
        one.set_ylabel(name.replace("_", " "))
    for one in others[:-1]:
        one.set_xlabel("")
    return ax
