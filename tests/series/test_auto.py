import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from bench.baseline import arma as twin
from tests.series.contract import ForecasterContract, dated, wave
from tests.series.reference import SERIES
from untaught import ARIMA, AutoARIMA
from untaught._kernels.series import statistics

AIR = np.log(SERIES["AirPassengers"]["values"])


class TestAutoARIMA(ForecasterContract):
    model = AutoARIMA(period=12)
    n_large = 1200

    def long_fit(self):
        return AutoARIMA(period=24, stepwise=False, max_order=14), self.data(100_000)


def test_seasonal_strength_is_rs(classic, isa):
    if classic["nsdiffs"] and np.isfinite(classic["values"]).all():
        strength = statistics.seasonal_strength(classic["values"], classic["period"])
        assert strength == pytest.approx(classic["nsdiffs"]["seasonal_strength"], abs=1e-9)


@pytest.mark.parametrize(("n", "period"), [(9, 4), (25, 12), (61, 2), (100, 7), (333, 24)])
def test_seasonal_strength_is_the_twins(n, period, rng, isa):
    y = rng.standard_normal(n).cumsum() + np.arange(n) % period
    assert statistics.seasonal_strength(y, period) == pytest.approx(
        twin.seasonal_strength(y, period)
    )


def test_the_choice_is_about_as_good_as_rs(classic):
    model = AutoARIMA(period=classic["period"]).fit(classic["values"], classic["xreg"])
    rs = classic["auto"]
    assert (model.order_[1], model.seasonal_order_[1]) == (rs["order"][1], rs["seasonal"][1])
    assert model.aicc_ < rs["aicc"] + 2


def test_it_finds_the_airline_model_and_rs_intervals(isa):
    model, rs = AutoARIMA().fit(dated(AIR)), SERIES["logAirPassengers"]["auto"]
    assert isinstance(model, ARIMA)
    assert (model.order_, model.seasonal_order_, model.period_) == ((0, 1, 1), (0, 1, 1), 12)
    assert_allclose(model.forecast(12).mean, rs["forecast"], atol=1e-4)
    before_calibration = model._process_.outlooks(12, None).rows[0, 1, 0]
    assert_allclose(before_calibration, rs["forecast_se"], rtol=0.002)


def test_the_table_of_candidates_starts_with_the_choice():
    model = AutoARIMA(period=12).fit(AIR)
    table = pd.DataFrame(model.candidates_)
    assert table["order"][0] == model.order_
    assert table["score"][0] == pytest.approx(model.aicc_, abs=0.05)
    assert not table.duplicated(["order", "seasonal_order", "constant"]).any()


def test_the_exhaustive_search_tries_all_within_the_limits():
    model = AutoARIMA(period=1, d=1, max_p=2, max_order=3, stepwise=False, criterion="bic").fit(AIR)
    expected = {((p, 1, q), c) for p in range(3) for q in range(4 - p) for c in (False, True)}
    assert {(row.order, row.constant) for row in model.candidates_} == expected
    assert model.candidates_[0].score == pytest.approx(model.bic_, abs=0.05)


@pytest.mark.parametrize("scale", [1e-8, 1e12])
def test_units_do_not_change_the_choice(classic, scale):
    plain, scaled = (
        AutoARIMA(period=classic["period"]).fit(classic["values"] * factor) for factor in (1, scale)
    )
    assert (scaled.order_, scaled.seasonal_order_) == (plain.order_, plain.seasonal_order_)
    assert_allclose(scaled.forecast(6).mean / scale, plain.forecast(6).mean, rtol=1e-4)


def test_a_few_gaps_do_not_spoil_the_level(rng):
    y = 10 + rng.standard_normal(60) / 4
    y[[5, 30, 58]] = np.nan
    assert_allclose(AutoARIMA().fit(y).forecast(5).mean, 10, atol=0.3)


@pytest.mark.parametrize("box_cox", [None, "auto"])
@pytest.mark.parametrize("end", [[np.nan, 6], [np.nan, np.nan, 6], [np.nan, 1, np.nan, 6, np.nan]])
def test_a_jump_across_a_gap_is_not_amplified(end, box_cox, rng):
    for noise in (0, 1e-3):
        y = np.r_[1 + noise * rng.standard_normal(60), end]
        assert np.abs(AutoARIMA(box_cox=box_cox).fit(y).forecast(5).mean).max() < 20


@pytest.mark.parametrize("n", [2, 3, 5, 14, 23])
def test_a_short_series_gets_a_model_without_seasons(n):
    model = AutoARIMA(period=12).fit(wave(n))
    assert model.seasonal_order_ == (0, 0, 0)
    assert np.isfinite(model.forecast(3).to_frame()).all(axis=None)


def test_two_cycles_of_a_strong_season_are_enough():
    assert AutoARIMA(period=12).fit(wave(24)).seasonal_order_[1] == 1


@pytest.mark.parametrize("gaps", [[], [9, 30]])
@pytest.mark.parametrize(
    "rule", [lambda t: 100 + 0.1 * t, lambda t: t % 4 * 1.5, lambda t: t % 4 + t / 3]
)
def test_an_exact_pattern_is_continued(rule, gaps):
    y = rule(np.arange(48.0))
    y[gaps] = np.nan
    assert_allclose(AutoARIMA(period=4).fit(y[:40]).forecast(8).mean, y[40:], atol=1e-6)


def test_a_fixed_pattern_in_noise_is_averaged_over_all_years():
    y = wave(252)
    model = AutoARIMA(period=12, criterion="bic").fit(y)
    assert model.candidates_[0].penalty == 0
    assert_allclose(model.forecast(12).mean, y.reshape(-1, 12).mean(axis=0), atol=0.05)


def test_a_root_near_one_is_allowed_where_the_series_is_long_enough_to_show_it(rng):
    y = lfilter([1, -0.995], [1, -1], rng.standard_normal(20_000))
    model = AutoARIMA(d=1).fit(y)
    assert model.candidates_[0].penalty == 0
    assert model.sigma2_ == pytest.approx(1, abs=0.03)


def test_intervals_allow_for_the_error_in_a_drift(rng):
    y = np.cumsum(2 + rng.standard_normal(21))
    model, h = AutoARIMA(d=1, max_p=0, max_q=0).fit(y), np.arange(1, 11)
    expected = np.diff(y).std(ddof=1) * np.sqrt(h * (1 + h / 20))
    assert_allclose(model._process_.outlooks(10, None).rows[0, 1, 0], expected)
    assert_allclose(model._process_.draw_errors(10, None, 20_000, rng).std(0), 1, rtol=0.02)


def test_a_trend_among_the_regressors_takes_the_place_of_the_drift(rng):
    y = np.cumsum(2 + rng.standard_normal(80))
    assert list(AutoARIMA(d=1, max_p=0, max_q=0).fit(y, np.arange(80)).coef_) == ["x0"]


def test_a_file_with_question_marks_needs_na_values():
    text = "\n".join(["Time;Power", *(f"{t};{'?' if t == 41 else t % 7}" for t in range(60))])
    with pytest.raises(ValueError, match=r"'\?' at row 41"):
        AutoARIMA().fit(pd.read_csv(io.StringIO(text), sep=";")["Power"])
    y = pd.read_csv(io.StringIO(text), sep=";", na_values="?")["Power"]
    assert_allclose(AutoARIMA(period=7).fit(y).forecast(3).mean, [4, 5, 6], atol=1e-6)


@pytest.mark.parametrize("n_regressors", [0, 1])
def test_a_search_on_filled_gaps_ends_at_the_exact_optimum(n_regressors, rng):
    X = rng.standard_normal((240, 1)) if n_regressors else None
    y = wave(240, seed=1) + lfilter([0.3], [1, -0.7], rng.standard_normal(240))
    y += 5 * X[:, 0] if n_regressors else 0
    y[rng.random(240) < 0.05] = np.nan
    found = AutoARIMA(period=12).fit(y, X)
    exact = ARIMA(found.order_, found.seasonal_order_, period=12, constant=found.constant_).fit(
        y, X
    )
    assert found.n_observations_ == exact.n_observations_
    assert found.log_likelihood_ == pytest.approx(exact.log_likelihood_, abs=0.2)
    assert found.sigma2_ < 0.3
