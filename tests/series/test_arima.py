import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from bench.baseline import arma as twin
from tests.contract import threads
from tests.series.contract import ForecasterContract, as_array, dated, wave
from tests.series.reference import SERIES, Dense
from untaught import ARIMA, backend, ljung_box

AIR = SERIES["AirPassengers"]["values"]
FITS = [
    pytest.param(series, fit, id=f"{name}{fit['order']}{fit['seasonal']}")
    for name, series in SERIES.items()
    for fit in series["fits"]
]


def airline(**options):
    return ARIMA((0, 1, 1), (0, 1, 1), period=12, **options)


class TestARIMA(ForecasterContract):
    model = ARIMA((1, 0, 1), (1, 0, 0), period=12)

    def long_fit(self):
        return ARIMA((9, 0, 9), (2, 0, 2), period=365), self.data(300_000)


@pytest.mark.parametrize(("series", "fit"), FITS)
def test_fits_are_rs(series, fit, isa):
    X, future = (series["xreg"], series["newxreg"]) if fit["uses_xreg"] else (None, None)
    model = ARIMA(fit["order"], fit["seasonal"], period=series["period"]).fit(series["values"], X)
    exact, errors = fit.get("differenced") or fit["tight"], np.array(fit["se"])
    assert model.log_likelihood_ == pytest.approx(exact["loglik"], abs=1e-5)
    assert model.aic_ == pytest.approx(fit["aic"], abs=0.01)
    assert model.sigma2_ == pytest.approx(exact["sigma2"], rel=1e-4)
    assert model.n_observations_ == fit["nobs"]
    assert [name.replace("x0", "x") for name in model.coef_] == fit["coef_names"]
    assert (np.abs(np.subtract([*model.coef_.values()], exact["coef"])) < 0.005 * errors).all()
    assert_allclose([*model.std_errors_.values()], errors, rtol=0.01)

    forecast, spread = model.forecast(12, future), np.sqrt(model.sigma2_)
    assert_allclose(forecast.mean, fit["tight"]["forecast"], atol=0.005 * spread)
    assert_allclose(forecast.std, fit["tight"]["forecast_se"], rtol=0.002)
    start = fit["order"][1] + fit["seasonal"][1] * series["period"]
    residuals = np.array(fit["residuals"], float)
    assert_allclose(model.residuals_[start:], residuals[start:], atol=0.02 * spread)
    expected = fit.get("ljung_box_without_startup") or fit["ljung_box"]
    test = ljung_box(model.residuals_, expected["lag"], n_coefs=expected["fitdf"])
    assert test.statistic == pytest.approx(expected["statistic"], rel=0.005)


def test_the_optimum_is_the_twins():
    expected = twin.fit_arima(AIR[:60], (1, 1, 0), (0, 1, 1), 4)
    model = ARIMA((1, 1, 0), (0, 1, 1), period=4).fit(AIR[:60])
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("order", [(2, 0, 1), (1, 1, 4), (6, 1, 0)])
def test_a_long_series_with_gaps_has_the_twins_likelihood(order, rng, isa):
    y = lfilter([1, 0.4], [1, -0.5, 0.3], rng.standard_normal(700))
    if order[1] == 0:
        y[[100, 333, 334, 690]] = np.nan
    model = ARIMA(order, constant=True).fit(y.cumsum() if order[1] else y)
    ar, ma, mean = np.split([*model.coef_.values()], [order[0], -1])
    expected = twin.arma_loglik(y[order[1] :] - mean, ar, ma)
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-6)


def test_starts_that_meet_early_in_a_long_series_lose_no_optimum_on_any_threads(rng):
    ar, ma = [-1.1, -0.9], [1.05, 0.8]  # a faint cycle
    y = lfilter(np.r_[1, ma], np.r_[1, np.negative(ar)], rng.standard_normal(20_000))
    fits = []
    for count in (1, 3):
        with threads(count):
            fits.append(ARIMA((2, 0, 2), constant=False).fit(y))
    assert fits[0].coef_ == fits[1].coef_
    assert fits[0].log_likelihood_ > backend.arma_loglik(y, ar, ma)


@pytest.mark.parametrize("gaps", [[], [1500, 2900, 2995, 2999]])
@pytest.mark.parametrize("seasonal", [(0, 0, 0), (1, 1, 1)])
def test_a_forecast_that_skips_the_distant_past_equals_the_whole_filters(seasonal, gaps):
    y = np.cumsum(wave(3001) - 10)
    y[gaps] = np.nan
    model = ARIMA((1, 1, 2), seasonal, period=2).fit(y[:3000])
    forecast = model.forecast(1).mean
    assert forecast == pytest.approx(model.update(y[3000]).fitted_values_[-1], rel=1e-11)


def test_a_high_level_changes_nothing_after_differencing(rng):
    y = lfilter([1, 0.3], [1, -1], rng.standard_normal(200))
    low, high = ARIMA((0, 1, 1)).fit(y), ARIMA((0, 1, 1)).fit(y + 1e7)
    assert high.std_errors_ == pytest.approx(low.std_errors_, rel=1e-4)
    assert_allclose(high.forecast(5).std, low.forecast(5).std, rtol=1e-6)


@pytest.mark.parametrize("period", [100, 365])
def test_a_long_period_gives_a_small_model(period, rng):
    y = rng.standard_normal(period * 5 // 2)
    model = ARIMA((0, 0, 0), (0, 1, 0), period=period).fit(y)
    assert_allclose(model.forecast(period).mean, y[-period:], atol=1e-12)
    assert len(pickle.dumps(model)) < y.nbytes + 4 * 8 * period + 2000  # the state is four rows


def test_a_yearly_cycle_of_days_is_estimated(rng):
    y = lfilter(np.r_[1, np.zeros(364), -0.5], [1, -0.6], rng.standard_normal(2200))[365:]
    y[[500, 900]] = np.nan
    model = ARIMA((1, 0, 0), (0, 0, 1), period=365, constant=False).fit(y)
    assert model.coef_ == pytest.approx({"ar1": 0.6, "sma1": -0.5}, abs=0.06)


@pytest.mark.parametrize("seasonal", [(0, 0, 0), (0, 1, 0)])
def test_drift_is_the_slope_per_point_and_equals_a_trend_regressor(seasonal):
    order = (1, 1 - seasonal[1], 0)
    drift = ARIMA(order, seasonal, period=12, constant=True).fit(AIR)
    trend = ARIMA(order, seasonal, period=12).fit(AIR, np.arange(144))
    assert drift.coef_["drift"] == pytest.approx(trend.coef_["x0"])
    assert drift.std_errors_["drift"] == pytest.approx(trend.std_errors_["x0"], rel=1e-5)
    assert_allclose(as_array(drift.forecast(3)), as_array(trend.forecast(3, [144, 145, 146])))


@threadpool_limits.wrap(1, user_api="blas")
def test_regression_with_gaps_and_differences_has_the_dense_likelihood(rng):
    X = rng.standard_normal((144, 3)).cumsum(axis=0)
    y = AIR + X @ [5, -3, 0]
    y[[2, 5, 50, 51, 100, 143]] = np.nan
    model = airline().fit(y, X)
    coefs, betas = np.split([*model.coef_.values()], [2])
    dense = Dense((0, 1, 1, 0, 1, 1, 12), coefs, 144)
    assert model.log_likelihood_ == pytest.approx(dense.log_likelihood(y - X @ betas), abs=1e-5)
    for nudge in np.r_[np.eye(3), -np.eye(3)] / 20:
        assert dense.log_likelihood(y - X @ (betas + nudge)) < model.log_likelihood_


@pytest.mark.parametrize("gaps", [[], [3, 60]])
@pytest.mark.parametrize("model", [ARIMA((1, 0, 0)), airline()], ids=["mean", "differences"])
def test_a_useless_regressor_is_dropped_by_name(model, gaps, rng):
    y, x = wave(144), rng.standard_normal(147)
    y[gaps] = np.nan
    X = pd.DataFrame({"flat": 0.1, "x": x, "again": 3 * x + 1.7e9, "unseen": 0.0})
    X.loc[gaps, "unseen"] = 1
    with pytest.warns(UserWarning, match=r"\['flat', 'again', 'unseen'\]"):
        forecast = model.fit(y, X[:144]).forecast(3, X[144:])
    assert_allclose(forecast.mean, model.fit(y, x[:144]).forecast(3, x[144:]).mean, rtol=1e-6)


def test_a_seasonal_dummy_is_dropped_under_seasonal_differences_despite_gaps():
    y = wave(144)
    y[[12, 61]] = np.nan
    with pytest.warns(UserWarning, match="x0"):
        assert list(airline().fit(y, np.arange(144) % 12 == 0).coef_) == ["ma1", "sma1"]


def test_a_regressors_units_do_not_matter(rng):
    y, x = wave(100), rng.integers(0, 50, 100)
    plain, stamps = ARIMA().fit(y, x), ARIMA().fit(y, 1e9 * (x + 1.7e9))
    assert stamps.coef_["x0"] * 1e9 == pytest.approx(plain.coef_["x0"], rel=1e-5)
    assert stamps.std_errors_["x0"] * 1e9 == pytest.approx(plain.std_errors_["x0"], rel=1e-4)


def test_gaps_at_the_ends_only_move_the_origin():
    padded = airline().fit(np.r_[[np.nan] * 5, AIR, [np.nan] * 3])
    assert_allclose(as_array(padded.forecast(4)), as_array(airline().fit(AIR).forecast(7))[:, 3:])


def test_fitted_values_are_one_step_forecasts():
    y = dated(AIR)
    model = airline(box_cox=0.5).fit(y[:-1])
    forecast = model.forecast(1).mean
    pd.testing.assert_series_equal(
        model.update(y[-1:]).fitted_values_[-1:], forecast, check_names=False
    )
    assert model.residuals_.isna().tolist() == [True] * 13 + [False] * 131


def test_a_power_of_zero_models_the_logarithm():
    direct, logged = airline(box_cox=0).fit(AIR), airline().fit(np.log(AIR))
    assert direct.coef_ == pytest.approx(logged.coef_, abs=1e-6)
    expected = np.exp(as_array(logged.forecast(12)))
    assert_allclose(as_array(direct.forecast(12))[[0, 2, 3]], expected[[0, 2, 3]], rtol=1e-6)
    mean = ARIMA(box_cox=0).fit(AIR).coef_["intercept"]
    assert mean == pytest.approx(ARIMA().fit(np.log(AIR)).coef_["intercept"])


def test_the_automatic_power_steadies_the_spread_in_any_units(rng):
    assert airline(box_cox="auto").fit(AIR * 1e-12).box_cox_ == 0
    counts = rng.poisson(np.linspace(20, 2000, 2400) // 10 * 10 + 1000 * (np.arange(2400) > 1199))
    assert ARIMA(period=12, box_cox="auto").fit(counts).box_cox_ == pytest.approx(0.5, abs=0.15)
    small, usual = (ARIMA(box_cox=2).fit(AIR * scale).forecast(2).mean for scale in (1e-9, 1))
    assert_allclose(small * 1e9, usual, rtol=1e-6)


def test_paths_are_seeded_and_fill_the_intervals():
    model = airline(box_cox=0).fit(AIR)
    paths, forecast = model.simulate(12, n_paths=20_000, random_state=0), model.forecast(12)
    quantiles = np.quantile(paths, [0.5, 0.025, 0.975], axis=0)
    assert_allclose(quantiles, as_array(forecast)[[0, 2, 3]], rtol=0.01)
    assert_array_equal(model.simulate(12, n_paths=3, random_state=0), paths[:3])


def test_the_summary_names_the_model_and_its_coefficients():
    text = airline().fit(AIR).summary()
    assert text.startswith("ARIMA(0,1,1)(0,1,1)[12], on 131 observations")
    assert all(word in text for word in ("sma1", "-0.3086", "AICc 1021.19", "Ljung-Box"))


def test_running_out_of_iterations_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        ARIMA((3, 1, 3), max_iter=1).fit(AIR)


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (ARIMA((0, 1, 1), (0, 1, 1)), AIR, "needs a period"),
        (ARIMA((0, 1, 1), (0, 1, 1, 12)), AIR, "`period`"),
        (ARIMA((0, 2, 1), constant=True), AIR, "constant"),
        (ARIMA((0, 0, 0), (0, 1, 0), period=10**9), AIR, "limit"),
        (ARIMA(box_cox=0), [3, 0, 2, 5], "positive.*row 1"),
        (airline(), AIR[:14], "too short.*needs 16"),
    ],
)
def test_an_impossible_request_is_explained(model, y, words):
    with pytest.raises(ValueError, match=words):
        model.fit(y)


@pytest.mark.parametrize("level", [0, 1e7])
@pytest.mark.parametrize("order", [(1, 0, 3), (2, 0, 1), (3, 0, 2)])
def test_a_fit_pushed_against_several_unit_roots_still_forecasts(order, level):
    model = ARIMA(order, (1, 0, 0), period=2).fit(level + np.arange(15.0))
    assert_allclose(as_array(model.forecast(3))[[0, 2, 3]] - level, [[15, 16, 17]] * 3, atol=0.5)


def test_the_optimum_is_reached_beside_a_double_unit_root(isa):
    smaller, larger = (
        ARIMA((p, 0, 1), (1, 0, 1), period=12).fit(SERIES["co2"]["values"]) for p in (1, 2)
    )
    assert smaller.log_likelihood_ > -115.15  # both bounds were found by Nelder and Mead's method
    assert larger.log_likelihood_ > -114.16
    assert np.isfinite([*larger.std_errors_.values()]).all()
