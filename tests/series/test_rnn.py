import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tests.probes import in_a_fork, peak_bytes
from tests.series.contract import ForecasterContract, dated, wave
from untaught import AutoARIMA, RNNForecaster, backtest
from untaught.series.rnn.model import MOST_POINTS

pytestmark = pytest.mark.filterwarnings("ignore:.*outlier")


def quick(**parameters):
    return RNNForecaster(**{"max_epochs": 5, "random_state": 0} | parameters)


def mackey_glass(n, substeps):
    """Delay 17, by Euler's method, at every 6th unit of time once the start is forgotten."""
    delay, x = 17 * substeps, [1.2] * (17 * substeps + 1)
    for _ in range((6 * n + 300) * substeps):
        past = x[-1 - delay]
        x.append(x[-1] + (0.2 * past / (1 + past**10) - 0.1 * x[-1]) / substeps)
    return np.array(x[:: 6 * substeps][-n:])


def one_step_rmse(model, y):
    """Over the last fifth, which the fit never sees."""
    cut, errors = int(0.8 * len(y)), []
    model.fit(y[:cut])
    for value in y[cut:]:
        errors.append(model.forecast(1).mean[0] - value)
        model.update(value)
    return np.sqrt(np.mean(np.square(errors)))


def autoregression_rmse(y, order):
    windows, cut = sliding_window_view(y, order + 1), int(0.8 * len(y)) - order
    design = np.column_stack([windows[:, :-1], np.ones(len(windows))])
    coefficients = np.linalg.lstsq(design[:cut], windows[:cut, -1])[0]
    return np.sqrt(np.mean((design[cut:] @ coefficients - windows[cut:, -1]) ** 2))


class TestForecaster(ForecasterContract):
    model = quick()

    def long_fit(self):
        return quick(max_epochs=10**6, early_stopping=False), self.data(self.n_large)

    @pytest.mark.memory
    def test_memory_stays_in_proportion(self):
        """On an eighth of the most points that a fit learns from, in an eighth of the promise."""
        model, data = clone(self.model).set_params(max_epochs=1), self.data(MOST_POINTS // 8)
        assert in_a_fork(lambda: peak_bytes(lambda: model.fit(*data))) < 512e6 / 8


class TestForecasterThatKeepsItsNetwork(TestForecaster):
    model = quick(early_stopping=False, max_epochs=2, cell="lstm")


@pytest.mark.parametrize("substeps", [1, 10])
def test_defaults_learn_mackey_glass(substeps):
    assert one_step_rmse(RNNForecaster(random_state=0), mackey_glass(1000, substeps)) < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_defaults_do_not_lose_to_the_best_autoregression_on_sunspots(seed):
    reference = json.loads((Path(__file__).parents[1] / "reference/series_r.json").read_text())
    y = np.array(reference["series"]["sunspot.year"]["values"])
    best = min(autoregression_rmse(y, order) for order in range(1, 30))
    assert one_step_rmse(RNNForecaster(random_state=seed), y) < 1.05 * best


def test_a_line_is_continued():
    assert_allclose(RNNForecaster().fit(range(100, 220, 2)).forecast(3).mean, [220, 222, 224])


@pytest.mark.parametrize("period", [12, 52])
def test_a_season_on_a_trend_is_followed_beyond_the_training_range(rng, period):
    t = np.arange(10 * period)
    signal = 0.2 * t + np.tile(3 * rng.standard_normal(period), 10)
    model = quick().fit((signal + 0.1 * rng.standard_normal(len(t)))[:-period])
    assert model.window_ > period
    assert_allclose(model.forecast(period).mean, signal[-period:], atol=1)


def test_a_calendar_gives_the_season_of_a_short_series():
    assert quick().fit(dated(wave(36))).window_ > 12


def test_regressors_act_beyond_their_range_and_in_curves(rng):
    X = rng.uniform(-1, 1, (500, 2))
    y = 3 * X[:, 0] + 2 * X[:, 1] ** 2 + 0.05 * rng.standard_normal(500)
    future = np.array([[0, 0], [0, 0.9], [0.5, -0.9], [10, 0]])
    mean = quick(max_epochs=60, window=4).fit(y, X).forecast(4, future).mean
    assert_allclose(mean, 3 * future[:, 0] + 2 * future[:, 1] ** 2, atol=0.15, rtol=0.05)


def test_constant_and_repeated_regressors_do_no_harm(rng):
    x = rng.standard_normal(205)
    X = np.column_stack([x, x, np.ones(205)])
    model = quick().fit(2 * x[:200] + 0.01 * rng.standard_normal(200), X[:200])
    assert_allclose(model.forecast(5, X[200:]).mean, 2 * x[200:], atol=0.05)


@pytest.mark.parametrize("gaps", [np.s_[150], np.s_[::10], np.s_[-3:], np.s_[-9:-2:2], np.s_[:99]])
def test_gaps_are_skipped(gaps):
    y = np.sin(np.arange(306) / 3)
    seen = y[:300].copy()
    seen[gaps] = np.nan
    assert_allclose(quick().fit(seen).forecast(6).mean, y[300:], atol=1e-3)


def test_gaps_at_the_end_are_steps_already_forecast(rng):
    model = quick().fit(rng.standard_normal(300).cumsum())
    expected = model.forecast(8)
    later = model.update([np.nan] * 3).forecast(5)
    assert_allclose([later.mean, later.std], [expected.mean[3:], expected.std[3:]])


def test_a_backtest_does_not_see_the_future():
    y = wave(150)
    other = np.concatenate([y[:-2], 1000 * y[-2:]])
    ours, theirs = (backtest(quick(early_stopping=False), v, n_origins=4) for v in (y, other))
    assert_array_equal(ours.mean[:3], theirs.mean[:3])
    assert ours.mean[3] != theirs.mean[3]


@pytest.mark.parametrize("memory", [0.6, 1])
def test_intervals_cover_about_their_level(memory):
    hits = []
    for seed in range(40):
        y = np.random.default_rng(seed).standard_normal(330)
        for t in range(1, len(y)):
            y[t] += memory * y[t - 1]
        forecast = quick(max_epochs=1).fit(y[:300]).forecast(30, level=0.8)
        hits.append((forecast.lower < y[300:]) & (y[300:] < forecast.upper))
    assert 0.7 < np.mean(hits) < 0.9


def test_without_a_network_forecasts_and_intervals_are_arimas(rng):
    y = rng.standard_normal(340).cumsum()
    y[320:] += 5 * rng.standard_normal(20)
    ours, theirs = (m.fit(y[:300]).update(y[300:]).forecast(9) for m in (quick(), AutoARIMA()))
    assert_allclose(ours.to_frame(), theirs.to_frame(), rtol=0.01)
    assert ours.std[0] > 3


def test_fitted_values_are_the_one_step_forecasts():
    y = mackey_glass(300, 1)
    model, forecasts = quick(early_stopping=False).fit(y[:250]), []
    for value in y[250:]:
        forecasts.append(model.forecast(1).mean[0])
        model.update(value)
    assert_allclose(model.fitted_values_[250:], forecasts, atol=1e-6)


def test_the_network_carries_a_chaotic_series_several_steps_with_honest_intervals():
    y = mackey_glass(1000, 1)
    model, errors, hits = RNNForecaster(random_state=0).fit(y[:800]), [], []
    for t in range(800, 990, 5):
        forecast, truth = model.forecast(10), y[t : t + 10]
        errors.append(forecast.mean - truth)
        hits.append((forecast.lower < truth) & (truth < forecast.upper))
        model.update(truth[:5])
    assert np.sqrt(np.mean(np.square(errors))) < 0.1 * y.std()
    assert np.mean(hits) > 0.88
    assert forecast.std[-1] < 0.2 * y.std()


def test_a_late_step_is_not_taken_for_growth():
    for seed in range(50, 70):
        y = np.repeat([10, 30], [32, 4]) + np.random.default_rng(seed).standard_normal(36)
        assert 20 < quick().fit(y).forecast(6).mean[-1] < 40, seed


def test_peaks_at_the_ends_of_quarters_are_kept(rng):
    days = pd.date_range("2020-01-01", periods=800)
    y = pd.Series(50 + rng.standard_normal(800) + 200 * days.is_quarter_end, days)
    assert not quick().fit(y).outliers_.size


def test_many_runs_too_short_to_train_on_leave_the_intervals_finite(rng):
    y = np.sin(np.arange(1200) / 2) + np.sin(np.arange(1200)) + 0.1 * rng.standard_normal(1200)
    y[6:-10:10] = np.nan  # runs of nine, and a last one of 13
    assert (quick(window=8).fit(y).forecast(3).std < 1).all()


def test_the_errors_of_a_chaotic_series_grow_to_its_spread():
    y = [0.3]
    for _ in range(300):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    forecast = quick(window=2, max_epochs=200).fit(y).forecast(500)
    assert forecast.std[0] < 0.1 * np.std(y)
    assert 0.8 < forecast.std[-1] / np.std(y) < 1.7
    assert np.abs(forecast.mean - 0.5).max() < 0.6


def test_explosive_growth_gives_finite_forecasts():
    forecast = quick().fit(1.1 ** np.arange(60)).forecast(20_000)
    assert np.isfinite([forecast.lower, forecast.upper]).all()


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (-1e-9, 0), (1, 1000), (1, -40)])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_growth_by_a_steady_percentage_is_continued(rng, factor, offset, noise):
    trend = factor * 1.05 ** np.arange(112)
    model = quick().fit(
        offset + trend[:100] * (1 + noise * rng.standard_normal(100) / (1 + offset))
    )
    forecast = model.forecast(12)
    assert model.logarithmic_
    assert_allclose(forecast.mean - offset, trend[100:], rtol=0.02)
    assert (forecast.lower <= forecast.upper).all()
    assert np.isfinite(model.update([0, -5 * factor, 1e200]).forecast(3).to_frame()).all(axis=None)


def test_counts_that_start_late_are_seen_to_grow():
    model = quick().fit(np.r_[np.zeros(20), np.round(1.3 ** np.arange(30))])
    assert model.logarithmic_
    assert_allclose(model.forecast(1).mean, 1.3**30, rtol=0.05)


@pytest.mark.parametrize("power", [1, 2])
def test_lines_and_parabolas_are_not_taken_for_such_growth(rng, power):
    y = np.arange(1, 101) ** power * (1 + 0.05 * rng.standard_normal(100))
    assert not quick().fit(y).logarithmic_


@pytest.mark.parametrize("slope", [0, 0.2])
@pytest.mark.parametrize("wild", [{0: 1e9}, {150: -990}, {298: 1e4}, {70: 1e8, 200: 99, 201: 99}])
def test_wild_values_are_passed_over(slope, wild):
    y = wave(300) + slope * np.arange(300)
    expected = quick().fit(y).forecast(12)
    y[list(wild)] = list(wild.values())
    model = quick().fit(y)
    assert model.outliers_.tolist() == list(wild)
    assert_allclose(model.forecast(12).mean, expected.mean, atol=0.3)
    assert_allclose(model.forecast(12).std, expected.std, rtol=0.3)


@pytest.mark.parametrize("cuts", [[280], [280, 291], [280, 290, 291, 292], [291]])
def test_a_wild_value_is_passed_over_once_the_next_has_come(cuts):
    y = wave(295) + 0.2 * np.arange(295)
    expected = quick().fit(y[: cuts[0]]).update(y[cuts[0] :]).forecast(12)
    y[290] = -990
    first, *parts = np.split(y, cuts)
    model = quick().fit(first)
    for part in parts:
        model.update(part)
    assert_allclose(model.forecast(12).mean, expected.mean, atol=0.3)
    assert_allclose(model.forecast(12).std, expected.std, rtol=0.3)


@pytest.mark.parametrize("seed", range(6))
def test_updates_agree_however_wild_values_and_gaps_are_divided(seed):
    rng = np.random.default_rng(seed)
    y = wave(130) + 0.2 * np.arange(130) * (seed % 2)
    y[rng.integers(100, 130, 4)] += rng.choice([-500, 80, 3000], 4)
    y[rng.integers(100, 130, 3)] = np.nan
    at_once, one_by_one = quick().fit(y[:100]).update(y[100:]), quick().fit(y[:100])
    for value in y[100:]:
        one_by_one.update(value)
    assert_allclose(at_once.forecast(5).to_frame(), one_by_one.forecast(5).to_frame(), rtol=1e-5)


def test_a_peak_that_two_years_show_is_not_wild(rng):
    peaks = 100.0 * (np.arange(42) % 12 == 11)
    model = quick().fit(dated(peaks[:30] + rng.standard_normal(30)))
    assert not model.outliers_.size
    assert_allclose(model.forecast(12).mean, peaks[30:], atol=10)


@pytest.mark.parametrize("at", [3, 4, 5])
def test_an_early_spike_does_not_pass_for_a_series_without_noise(at):
    forecast = quick().fit(9.0 * (np.arange(36) == at)).forecast(3)
    assert np.abs(forecast.mean).max() < 1 < forecast.upper.min()


def test_rare_sales_are_not_wild():
    y = np.zeros(60)
    y[[9, 41]] = 2, 7
    assert not quick().fit(y[:9]).update(y[9:]).outliers_.size
    assert not (model := quick().fit(y)).outliers_.size
    assert model.forecast(1).std > 0.1
    y[20] = 1e6
    assert quick().fit(y).outliers_.tolist() == [20]


def test_spikes_of_a_season_or_a_regressor_are_not_wild(rng):
    spikes, noise = 50.0 * (np.arange(700) % 100 == 40), rng.standard_normal(600)
    assert_allclose(quick().fit(spikes[:600] + noise).forecast(100).mean, spikes[600:], atol=4)
    sale = 1.0 * (np.arange(600) == 300)
    assert_allclose(quick().fit(50 * sale + noise, sale).forecast(1, [1]).mean, 50, atol=4)


def test_a_jump_to_a_new_level_is_not_wild(rng):
    y = rng.standard_normal(200).cumsum() + 500 * (np.arange(200) > 150)
    model = quick().fit(y).update([2000, 2001])
    assert len(model.outliers_) == 0
    assert_allclose(model.forecast(1).mean, 2001, rtol=0.05)


def test_intervals_cover_short_random_walks():
    hits = []
    for y in np.random.default_rng(0).standard_normal((150, 26)).cumsum(axis=1):
        forecast = quick(max_epochs=1).fit(y[:20]).forecast(6)
        hits.append((forecast.lower < y[20:]) & (y[20:] < forecast.upper))
    assert 0.92 < np.mean(hits) < 0.99


def test_the_shortest_series_is_six_points():
    model = quick()
    assert_allclose(clone(model).fit([1, 2, 3, 4, 5, 6]).forecast(1).mean, 7)
    assert clone(model).set_params(period=4).fit(wave(10)).window_ == 5
    for y in ([1], [1, 2, 3, 4, 5], [1, np.nan] * 50):
        with pytest.raises(ValueError, match="too short, or has too many gaps"):
            model.fit(y)
    with pytest.raises(ValueError, match="window of 50"):
        quick(window=50).fit(wave(40))
