import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from bench.baseline import smoothing as twin
from tests.series.contract import ForecasterContract, dated, wave
from tests.series.reference import SERIES
from untaught import AutoARIMA, AutoForecaster, PanelForecaster, forecast_many, load, save
from untaught.series.arima.process import alone
from untaught.series.intervals import Outlooks
from untaught.series.smoothing import DAMPED, DRIFT, Smoothers

AIR = SERIES["AirPassengers"]["values"]


class TestAutoForecaster(ForecasterContract):
    model = AutoForecaster(period=12)
    n_large = 1200

    def long_fit(self):
        return AutoForecaster(period=52), self.data(400_000)

    @pytest.mark.parametrize("scale", [1e-200, 1e-8, 1e12, 1e200])
    def test_units_and_offsets_do_not_matter(self, y, scale):
        """Only units: it takes ratios and logarithms on purpose."""
        expected = self.fitted_answer((y,))
        assert_allclose(self.fitted_answer((y * scale,)) / scale, expected, rtol=1e-4)


@pytest.mark.parametrize("gaps", [[], [0, 7, 8, 9, 17, -2, -1]])
@pytest.mark.parametrize(("offset", "floor"), [(0, 0), (-10, -np.inf), (-12.5, 0)])
@pytest.mark.parametrize(("n", "period"), [(24, 12), (45, 7), (38, 1)])
def test_the_smoothers_are_the_twins(n, period, offset, floor, gaps, isa):
    y = np.maximum(wave(n) + offset + 0.1 * np.arange(n), floor)
    y[gaps] = np.nan
    smoothers = Smoothers.fit(alone(y, None, period, True), np.zeros((1, 0)))
    found = Outlooks.empty(2, np.array([n]), 14)
    smoothers.write_outlooks(None, found.rows, found.recent)
    expected = np.stack(twin.forecasts(y, period, 14, DRIFT, DAMPED), axis=1)
    assert_allclose(found.rows[:, :2, 0], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("n_members", [1, 3, 4])
def test_the_blend_is_the_twins(n_members, rng, isa):
    rows, recent = rng.gamma(2, size=(n_members, 4, 5, 7)), rng.gamma(2, size=(n_members, 5))
    counts, priors = np.array([3, 20, 49, 50, 900]), rng.random((5, n_members))
    found = Outlooks(rows, recent, counts, priors, np.zeros(5, bool)).distribution()
    for i, n in enumerate(counts):
        mean, std, df = twin.blend(*rows[:, :3, i].swapaxes(0, 1), recent[:, i], priors[i], n)
        assert_allclose([found.mean[i], found.std[i]], [mean, std])
        assert found.df[i] == df


def test_it_forecasts_a_growing_season():
    forecast, actual = AutoForecaster().fit(dated(AIR[:-12])).forecast(12), AIR[-12:]
    assert np.abs(forecast.mean - actual).mean() < np.abs(AIR[-24:-12] - actual).mean() / 2
    assert ((forecast.lower < actual) & (actual < forecast.upper)).all()


@pytest.mark.parametrize("n", [2, 3, 4, 5, 6])
def test_a_very_short_series_gets_a_forecast(n):
    forecast = AutoForecaster().fit(wave(n)).update([11.0]).forecast(3)
    assert (forecast.lower < forecast.mean).all()
    assert np.abs(forecast.mean - 11).max() < 5


def test_one_value_is_too_short():
    with pytest.raises(ValueError, match="too short"):
        AutoForecaster().fit([3.0])


def test_an_exact_line_is_continued():
    assert_allclose(
        AutoForecaster().fit(range(100, 160, 2)).forecast(3).mean, [160, 162, 164], 1e-4
    )


def test_the_drift_gives_way_where_the_trend_bends(rng):
    bending = 1000 + rng.standard_normal(80).cumsum().cumsum()
    steady = 1000 + (1 + rng.standard_normal(80)).cumsum()
    assert AutoForecaster().fit(bending).members_[1].weight < 0.01
    assert AutoForecaster().fit(steady).members_[1].weight > 0.2


def test_a_short_smooth_series_follows_arima_at_every_step():
    y = -3 * np.sin(np.arange(14) / 6) ** 2
    blend, arima = (kind().fit(y).forecast(8).mean for kind in (AutoForecaster, AutoARIMA))
    assert_allclose(blend, arima, atol=0.01)


def test_the_smoothers_give_way_to_a_cycle(rng):
    model = AutoForecaster(period=1).fit(50 + lfilter([1], [1, -1.4, 0.8], rng.normal(size=150)))
    assert model.members_[0].weight > 0.9


def test_a_long_series_that_returns_to_its_mean_is_forecast_to(rng, tmp_path):
    y = lfilter([1], [1, -0.97], rng.standard_normal(4000)) + np.linspace(50, 56, 4000)
    model = AutoForecaster(period=1).fit(y).update(y[-1] + np.arange(1, 11))
    assert model.members_[-1].name == "mean reversion"
    assert model.forecast(200).mean[-1] < y[-1] + 5
    assert np.isfinite([*model.residuals_[1:], *model.simulate(3, random_state=0)[0]]).all()
    save(model, tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").forecast(9).upper, model.forecast(9).upper)
    walk = rng.standard_normal(4000).cumsum()
    assert len(AutoForecaster(period=1).fit(walk).members_) == 3
    together = forecast_many(AutoForecaster(period=1), [y, walk], 5)
    assert_array_equal(together[1].upper, AutoForecaster(period=1).fit(walk).forecast(5).upper)


def test_on_intermittent_demand_it_matches_simple_smoothing(rng):
    rates = rng.gamma(2, 0.25, (300, 1))
    sales = rng.poisson(rates, (300, 60)) * rng.integers(1, 4, (300, 60))
    past, future = sales[:, :48], sales[:, 48:]
    means = np.array([f.mean for f in forecast_many(AutoForecaster(period=12), past, 12)])
    start = past.mean(axis=1, keepdims=True)
    simple = lfilter([0.1], [1, -0.9], past - start)[:, -1:] + start
    assert np.mean((means - future) ** 2) < np.mean((simple - future) ** 2)
    assert means.sum() == pytest.approx(future.sum(), rel=0.05)


@pytest.mark.parametrize("shape", [1, 2, 4])
def test_totals_of_skewed_sales_are_unbiased(shape, rng):
    sales = rng.gamma(shape, 10 / shape, (100, 40))
    means = [forecast.mean for forecast in forecast_many(AutoForecaster(period=1), sales, 6)]
    assert np.mean(means) == pytest.approx(10, rel=0.06)


def test_zeros_before_a_launch_are_not_intermittent_demand(rng):
    y = np.r_[np.zeros(30), 5 * np.arange(1, 37) + rng.normal(0, 1, 36)]
    assert_allclose(AutoForecaster(period=1).fit(y[:60]).forecast(6).mean, y[60:], rtol=0.1)


def test_regressors_are_estimated_and_used(rng):
    price = pd.DataFrame({"price": rng.normal(5, 1, 126)})
    y = 20 + wave(126, seed=1) - 2 * price["price"]
    model = AutoForecaster(period=12).fit(y[:120], price[:120])
    assert model.coef_ == pytest.approx({"price": -2}, abs=0.1)
    assert_allclose(model.forecast(6, price[120:]).mean, y[120:], atol=1)
    row = model.summary().to_frame(1).loc["price"]
    assert row["lower"] < -2 < row["upper"] < -1.8


@pytest.mark.parametrize("model", [AutoARIMA(period=1), AutoForecaster(period=1)], ids=repr)
@pytest.mark.filterwarnings("ignore:X has")
def test_intervals_allow_for_unusual_regressors(model, rng):
    covered = []
    for _ in range(200):
        X = rng.standard_normal((42, 2)) * np.r_[np.ones(36), np.full(6, 5)][:, None]
        y = 100 + X @ [1, -2] + rng.standard_normal(42)
        forecast = model.fit(y[:36], X[:36]).forecast(6, X[36:])
        covered.append((forecast.lower < y[36:]) & (y[36:] < forecast.upper))
    assert 0.93 < np.mean(covered) < 0.99


@pytest.mark.parametrize("model", [AutoARIMA(period=1), AutoForecaster(period=1)], ids=repr)
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_intervals_cover_long_random_walks_as_they_say(model, level, rng):
    walks = 500 + rng.standard_normal((400, 506)).cumsum(axis=1)
    forecasts = forecast_many(model, walks[:, :500], 6, level=level)
    lower, upper = np.transpose([(f.lower, f.upper) for f in forecasts], (1, 0, 2))
    assert np.mean((lower < walks[:, 500:]) & (walks[:, 500:] < upper)) == pytest.approx(
        level, abs=0.03
    )


@pytest.mark.parametrize("kind", [AutoARIMA, AutoForecaster])
def test_intervals_follow_the_latest_errors(kind, rng):
    model = kind(period=1).fit(100 + rng.standard_normal(200))
    calm = model.forecast(1).std
    assert model.update(100 + 4 * rng.standard_normal(20)).forecast(1).std > 2 * calm
    model.set_params(outliers="keep").update(100 + 10 * rng.standard_normal(400))
    assert 7 < model.forecast(1).std < 14


@pytest.mark.parametrize("kind", [AutoARIMA, AutoForecaster])
def test_a_series_without_noise_is_fitted_again_once_it_has_some(kind):
    y, model = np.r_[np.zeros(30), 7, 9, 8, 10, 9, 8], kind(period=1)
    expected = model.fit(y).forecast(2).upper
    assert_array_equal(model.fit(y[:30]).update(y[30:]).forecast(2).upper, expected)
    panel = PanelForecaster(model, shared=False).fit({"new": y[:30], "old": wave(30)})
    assert_array_equal(
        panel.update({"new": y[30:], "old": wave(6)}).forecast(2)["new"].upper, expected
    )


@pytest.mark.parametrize("kind", [AutoARIMA, AutoForecaster])
def test_paths_follow_the_forecast(kind):
    model = kind(period=12).fit(AIR)
    forecast, paths = (
        model.forecast(18, level=0.9),
        model.simulate(18, n_paths=40_000, random_state=0),
    )
    expected = [forecast.lower, forecast.mean, forecast.upper]
    assert_allclose(np.quantile(paths, [0.05, 0.5, 0.95], axis=0), expected, rtol=0.01)
    assert np.corrcoef(paths[:, -2:].T)[0, 1] > 0.5


def test_fitted_values_and_residuals_add_up_to_the_series():
    y = dated(AIR.copy())
    y.iloc[50] = np.nan
    model = AutoForecaster().fit(y[:-5]).update(y[-5:])
    assert_allclose(model.fitted_values_ + model.residuals_, y)
    assert model.residuals_.std() < y.diff(12).std()


def test_the_summary_names_the_members():
    model = AutoForecaster().fit(dated(AIR))
    members = pd.DataFrame(model.members_)
    assert members["name"].tolist() == ["arima", "drift", "damped trend"]
    assert members["weight"].sum() == pytest.approx(1)
    assert_array_equal(model.summary().to_frame()["weight"], members["weight"])
    assert "season of 12 points" in model.summary()
