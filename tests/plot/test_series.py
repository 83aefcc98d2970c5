import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import untaught as u
from tests.plot.reading import legend_texts, line, tick_texts
from untaught import plot

Y = np.random.default_rng(0).normal(size=60).cumsum()
INDEXES = {
    "years": pd.RangeIndex(1950, 2010),
    "months": pd.date_range("2020", periods=60, freq="ME"),
    "quarters": pd.period_range("2020", periods=60, freq="Q"),
    "working days": pd.bdate_range("2020", periods=60),
    "half months": pd.date_range("2020", periods=60, freq="SMS"),
    "zoned hours": pd.date_range("2020-03-28", periods=60, freq="h", tz="Europe/Paris"),
    "fixed offset": pd.date_range("2020-01-01T00:00+05:30", periods=60, freq="h"),
    "durations": pd.timedelta_range(0, periods=60, freq="min"),
    "fractions of years": pd.Index(2020 + np.arange(60) / 4),
    "pairs": pd.MultiIndex.from_product([range(2020, 2025), range(1, 13)]),
}
SERIES = {name: pd.Series(Y, index) for name, index in INDEXES.items()} | {
    "array": Y,
    "polars": pl.DataFrame({"when": INDEXES["months"].to_numpy(), "y": Y}),
}


@pytest.mark.parametrize("y", SERIES.values(), ids=SERIES)
def test_history_forecast_and_outcome_line_up(y):
    rows = getattr(y, "iloc", y)
    result = u.AR(1).fit(rows[:50]).forecast(10, level=0.8)
    ax = plot.forecast(result, rows[20:50], rows[50:])
    ax.figure.draw_without_rendering()
    past, actual, mean = (line(ax, name).get_xydata() for name in legend_texts(ax)[:3])
    assert legend_texts(ax) == ["history", "actual", "forecast", "80% interval"]
    assert_array_equal(mean[:, 1], result.mean)
    assert_array_equal(mean[:, 0], actual[:, 0])
    whole = line(plot.forecast(result, y), "history").get_xydata()
    assert_array_equal(np.vstack([past, actual]), whole[20:])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {*result.lower, *result.upper}


@pytest.mark.parametrize("name", ["zoned hours", "fixed offset"])
def test_ticks_show_local_time(name):
    y = SERIES[name][:6]
    ax = plot.forecast(u.AR(1).fit(y).forecast(1), y)
    ax.set_xticks(line(ax, "history").get_xydata()[1:4, 0])
    ax.figure.draw_without_rendering()
    assert tick_texts(ax.xaxis) == ["01:00", "02:00", "03:00"]


def test_a_code_for_a_missing_value_can_be_looked_at(rng):
    y = rng.standard_normal(50)
    forecast = u.ARIMA().fit(y).forecast(3)
    y[7] = -999
    assert plot.forecast(forecast, y).dataLim.y0 == -999


def test_a_million_points_keep_their_spikes_and_gaps(rng):
    y = rng.normal(size=1_000_001)
    y[[1234, 765_432]], y[500_000:510_000] = [50, -60], np.nan
    drawn = plot.residuals(y).lines[-1].get_xydata()
    assert len(drawn) < 5000 and np.isnan(drawn).any()
    assert {(1234, 50), (765_432, -60), (1_000_000, y[-1])} <= set(map(tuple, drawn))


@pytest.mark.parametrize(("steps", "n_shown"), [(3, 500), (100, 2000)])
@pytest.mark.parametrize("index", [None, pd.date_range("2020", periods=9000, freq="h")])
def test_a_long_history_leaves_the_forecast_in_sight(rng, index, steps, n_shown):
    y = pd.Series(rng.normal(size=9000), index)
    ax = plot.forecast(u.AR(1).fit(y[:8000]).forecast(steps), y)
    assert_array_equal(line(ax, f"history (last {n_shown:,})").get_ydata(), y[8000 - n_shown :])


@pytest.mark.parametrize("name", ["acf", "pacf"])
def test_correlograms(name):
    ax = getattr(plot, name)(SERIES["months"])
    assert_array_equal(ax.lines[-1].get_ydata(), getattr(u, name)(Y, 24)[1:])
    band = ax.patches[0].get_window_extent().transformed(ax.transData.inverted())
    assert_allclose(band.intervaly, np.array([-1.96, 1.96]) / np.sqrt(60), rtol=1e-3)


@pytest.mark.parametrize("unit", [1, 1e-100])
def test_residual_diagnostics_stay_within_their_place(unit):
    model = u.ARIMA((0, 1, 1)).fit(Y * unit)
    ax = plot.residuals(model, 7, ax=Figure().add_axes((0.5, 0.1, 0.4, 0.8)))
    series, correlations, histogram = ax.figure.axes
    assert_array_equal(series.lines[-1].get_ydata(), model.residuals_)
    assert_allclose(correlations.lines[-1].get_ydata(), u.acf(model.residuals_, 7)[1:])
    assert histogram.patches[0].get_data().values.sum() == 59
    assert "Ljung-Box" in ax.get_title()
    assert all(0.49 < x < 0.91 for one in ax.figure.axes for x in one.get_position().intervalx)


def test_residuals_may_be_any_errors_but_not_constant():
    assert_array_equal(plot.residuals(Y).lines[-1].get_ydata(), Y)
    with pytest.raises(ValueError, match="all equal"):
        plot.residuals(u.AutoARIMA().fit([4.0] * 20))


def test_each_level_has_its_band():
    result = u.AR(1).fit(Y).forecast(5, level=[0.95, 0.5])
    ax = plot.forecast(result)
    assert legend_texts(ax) == ["forecast", "50% interval", "95% interval"]
    for band, level in zip(ax.collections, result.levels, strict=True):
        assert set(band.get_paths()[0].vertices[:, 1]) == set(np.ravel(result.interval(level)))


def test_a_backtest_shows_each_model_and_the_errors_by_step():
    result = u.backtest({"one": u.AR(1), "two": u.AR(2)}, SERIES["months"], 4, n_origins=3)
    above, below = plot.backtest(result).figure.axes
    assert_array_equal(line(above, "two").get_ydata(), result["two"].mean.ravel())
    assert legend_texts(above)[-2:] == ["naive", "seasonal naive (12)"]
    assert_allclose(below.lines[0].get_ydata(), np.abs(result["one"].errors).mean(axis=0))


def test_a_decomposition_has_a_row_for_each_part():
    model = u.AutoARIMA(period=12).fit(SERIES["months"])
    top, season, remainder = plot.decomposition(model).figure.axes
    drawn = [line(top, "trend"), season.lines[0], remainder.lines[0]]
    assert_allclose(sum(one.get_ydata() for one in drawn), Y)
