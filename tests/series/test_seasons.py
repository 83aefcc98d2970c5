import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from bench.baseline import preparation as twin
from tests.contract import threads
from tests.series.contract import as_array, dated
from tests.storage.files import loaded, saved
from untaught import AR, ARIMA, AutoARIMA, AutoForecaster, backtest, forecast_many
from untaught.series.reading import read_series
from untaught.series.seasons import Seasons, periods_of


def periods(y):
    series = read_series(y)
    return periods_of(series.values.copy(), series.timeline)


def sine(n, period):
    return np.sin(2 * np.pi * np.arange(n) / period)


def office(n):
    """Hours from a Monday's start, with a daily peak that weekends lack."""
    t = np.arange(n)
    return 20 + 10 * np.exp(-(((t % 24 - 13) / 3) ** 2)) * (t % 168 < 120)


@pytest.mark.parametrize(
    "lengths", [(m,) for m in range(2, 20)] + [(7.3,), (52.18,), (24, 168), (5, 30, 100.5)], ids=str
)
@pytest.mark.parametrize("n_cycles", [1.6, 3.4])
def test_the_estimates_are_the_twins(lengths, n_cycles, rng, isa):
    n = int(n_cycles * lengths[-1]) + 5
    y = sum(3 * sine(n, m) for m in lengths) + rng.standard_normal(n).cumsum() / 3
    found = Seasons.of(y, lengths, out := np.zeros((1, n)))
    total, profiles = twin.seasons(y, lengths, Seasons.edges(lengths))
    assert_allclose(out[0], total, atol=1e-9)
    assert_allclose(found.profiles[0], profiles, atol=1e-9)


@pytest.mark.parametrize(("freq", "period"), [("QS", 4), ("MS", 12), ("W", 365.25 / 7)])
def test_the_test_is_the_twins(freq, period, rng, isa):
    verdicts = []
    for n in rng.integers(2 * period + 1, 6 * period, 40):
        y = rng.random() * 3 * sine(n, period) + rng.standard_normal(n)
        verdicts.append(twin.follows(y, period))
        assert periods(dated(y, freq)) == (period,) * int(verdicts[-1])
    assert 0 < np.mean(verdicts) < 1


@pytest.mark.parametrize("n", [20, 100, 1000])
def test_random_walks_and_noise_have_no_season(n, rng):
    noise = rng.standard_normal((100, n))
    assert sum(map(bool, map(periods, [*noise, *noise.cumsum(axis=1)]))) <= 4
    assert periods(np.arange(n) ** 2) == periods(dated(np.arange(n), "W")) == ()


@pytest.mark.parametrize("period", [2, 7, 12, 29, 96, 288])
def test_a_season_is_found_in_bare_values(period, rng):
    for shape in sine(period, period + 0.1), rng.standard_normal(period):
        y = 5 * np.resize(shape / shape.std(), 9 * period + 30)
        y += rng.standard_normal(len(y)) + np.arange(len(y)) / period
        y[rng.random(len(y)) < 0.03] = np.nan
        assert periods(y) == periods(1e12 + 1e3 * y) == (period,)


@pytest.mark.parametrize("kind", [AutoForecaster, AutoARIMA])
@pytest.mark.parametrize(("freq", "period", "n"), [("MS", 12, 19), ("h", 24, 40), ("D", 365, 600)])
def test_a_season_is_used_from_one_and_a_half_cycles(kind, freq, period, n, rng):
    y = dated(50 + 20 * sine(n + period, period) + rng.standard_normal(n + period), freq)
    assert np.abs(kind().fit(y[:n]).forecast(period).mean - y[n:]).mean() < 3
    pasts = [y[:length] for length in (int(1.5 * period), n, 2 * period - 1, 2 * period)]
    for past, forecast in zip(pasts, forecast_many(kind(), pasts, 3), strict=True):
        assert_allclose(forecast.mean, kind().fit(past).forecast(3).mean)


YEAR = 365.25
LONG = {
    "quarter hours": ("15min", 50 + 20 * sine(15 * 96, 96) ** 3, 96, (96,)),
    "quiet weekends": ("h", office(7 * 168), 168, (24, 168)),
    "temperatures": ("D", 10 + 9 * sine(9 * 365, YEAR), 365, (YEAR,)),
    "shopping": ("D", 50 + 9 * sine(1400, YEAR) + 5 * sine(1400, 7), 200, (7, YEAR)),
    "weeks": ("W", 50 + 9 * sine(400, YEAR / 7), 52, (YEAR / 7,)),
    "two years": ("MS", 50 + 9 * sine(36, 12), 12, (12,)),
}


@pytest.mark.parametrize("kind", [AutoARIMA, AutoForecaster])
@pytest.mark.parametrize(("freq", "truth", "steps", "expected"), LONG.values(), ids=LONG)
def test_the_default_follows_every_season(kind, freq, truth, steps, expected, rng):
    y = dated(truth + rng.standard_normal(len(truth)), freq)
    model = kind().fit(y[:-steps])
    forecast = model.forecast(steps)
    assert model.periods_ == pytest.approx(expected)
    assert np.abs(forecast.mean - truth[-steps:]).mean() < (1.3 if len(y) < 50 else 0.6)
    assert np.mean((forecast.lower < y[-steps:]) & (y[-steps:] < forecast.upper)) > 0.88


@pytest.mark.parametrize("period", [7.3, (24, 168), 400])
def test_given_periods_may_be_fractional_long_or_several(period):
    truth = 9 + sum(sine(1500, m) for m in np.atleast_1d(period))
    for model in AR(period=period), ARIMA((0, 1, 0), period=period), AutoARIMA(period=period):
        model.fit(truth[:1400]).update(truth[1400:1450])
        assert_allclose(model.forecast(50).mean, truth[1450:], atol=0.15)
        assert_allclose(model.fitted_values_[-300:], truth[1150:1450], atol=0.15)


def test_a_period_that_is_too_long_or_no_period_is_named(rng):
    y = rng.standard_normal(500)
    with pytest.warns(UserWarning, match="period=8760 is left out"):
        assert AutoARIMA(period=(24, 8760)).fit(y).periods_ == (24,)
    for period in (0, 1.5, "daily", (7, None), True):
        with pytest.raises(ValueError, match="period"):
            AutoARIMA(period=period).fit(y)


def test_a_given_order_gains_no_season_unasked():
    y = dated(office(700), "h")
    assert AR(2).fit(y).periods_ == ()
    assert ARIMA((1, 0, 0)).fit(y).coef_ == ARIMA((1, 0, 0), period=1).fit(y).coef_
    assert AR(2).fit(y).coef_ == AR(2, period=1).fit(y.to_numpy()).coef_


@pytest.mark.parametrize("start", ["2024-03-05", "2024-03-20", "2024-10-01", "2024-10-15"])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_peak_keeps_to_the_local_clock(start, library, rng):
    index = pd.date_range(start, periods=28 * 24, freq="h", tz="Europe/Berlin", name="at")
    y = pd.Series(
        10 + 20 * (index.hour == 9) + rng.standard_normal(len(index)) / 4, index, name="y"
    )
    table = y if library == "pandas" else pl.from_pandas(y.reset_index())
    model = AutoForecaster().fit(table[:500])
    for seen in (500, 640):
        forecast = model.update(table[490:seen]).forecast(len(y) - seen)
        assert [at.isoformat() for at in forecast.index] == [at.isoformat() for at in index[seen:]]
        assert_allclose(forecast.mean, y[seen:], atol=1.5)
        assert_allclose(model.simulate(len(y) - seen, n_paths=99).mean(axis=0), y[seen:], atol=1.5)
    assert_allclose(model.fitted_values_[100:], y[100:640], atol=1.5)
    (many,) = forecast_many(AutoForecaster(), [table[:500]], 150)
    assert_array_equal(as_array(many), as_array(AutoForecaster().fit(table[:500]).forecast(150)))


@pytest.mark.parametrize("kind", [AutoForecaster, AutoARIMA])
def test_a_model_that_saw_an_hour_twice_is_saved(kind, rng):
    index = pd.date_range("2021-10-25", periods=300, freq="h", tz="Europe/Berlin")
    model = kind().fit(pd.Series(office(300) + rng.random(300), index))
    assert_array_equal(loaded(saved(model)).forecast(3).values, model.forecast(3).values)


def test_times_in_text_keep_to_their_clock_too(rng):
    index = pd.date_range("2024-03-10", periods=23 * 24, freq="h", tz="Europe/Berlin")
    y = pd.Series(10 + 20 * (index.hour == 9) + rng.standard_normal(len(index)) / 4, index)
    forecast = AutoForecaster().fit(y[:-24].set_axis(index[:-24].astype(str))).forecast(24)
    assert_allclose(forecast.mean, y[-24:], atol=1.5)


def test_regressors_keep_their_effect_under_long_seasons(rng):
    heat = 5 * sine(1200, 24) + rng.standard_normal(1200)
    y = dated(office(1200) + 2 * heat + rng.standard_normal(1200) / 2, "h")
    model = AutoARIMA().fit(y[:-48], heat[:-48])
    assert model.coef_["x0"] == pytest.approx(2, abs=0.1)
    assert np.abs(model.forecast(48, heat[-48:]).mean - y[-48:]).mean() < 0.7


@pytest.mark.filterwarnings("ignore:.*(outlier|period=30.5 is left out)")
@pytest.mark.parametrize("model", [AutoForecaster(), AutoARIMA(period=(6, 30.5))], ids=repr)
def test_many_series_are_prepared_as_each_is_alone(model, rng):
    shapes = [office(800), 20 + 0 * office(40), 20 + 5 * sine(90, 6), 20 - np.arange(21.0)] * 4
    shapes[3] = 50 + 9 * sine(700, 96) + lfilter([1], [1, -1.9, 0.905], rng.random(700) - 0.5) / 9
    series = [shape + rng.random(len(shape)) for shape in shapes]
    series[2][[0, 30]], series[4][77] = np.nan, -999
    series[8:] = [dated(y, "h") for y in series[8:]]
    expected = [as_array(model.fit(y).forecast(30)) for y in series]
    for count in (1, 3):
        with threads(count):
            assert_array_equal(list(map(as_array, forecast_many(model, series, 30))), expected)


def test_a_swing_within_a_long_cycle_is_not_taken_for_a_new_level():
    rng = np.random.default_rng(2)
    swings = gaussian_filter1d(rng.standard_normal(4000), 15) * 20 + rng.standard_normal(4000) / 9
    y = 50 + 9 * sine(4000, 288) + swings
    result = backtest(AutoARIMA(period=288, d=1), y, 288, n_origins=8, stride=150)
    assert result.mae < 0.95 * result.seasonal_naive.mae


def test_the_next_points_of_a_long_cycle_stay_near_the_last_one_after_a_burst(rng):
    y = lfilter([1], [1, -0.9], rng.standard_normal(3000) * np.where(np.arange(3000) < 2980, 1, 9))
    y[-1] = y[-2] = 60
    assert AutoARIMA(period=288, outliers="keep").fit(y).forecast(1).mean[0] > 40


def test_the_baseline_of_a_backtest_repeats_the_best_season(rng):
    result = backtest(AutoForecaster(), dated(office(1000) + rng.random(1000), "h"), 24)
    assert result.seasonal_naive.period == 168
    assert "seasonal naive (168)" in result.summary()
    assert result.mae < result.seasonal_naive.mae
