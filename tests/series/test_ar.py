import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from bench.baseline import arma as twin
from tests.series.contract import ForecasterContract, wave
from tests.series.reference import SERIES
from untaught import AR, backend

METHODS = ["yule-walker", "burg", "ols"]


class TestAR(ForecasterContract):
    model = AR()
    threaded = False  # one series is a few passes of a serial recursion

    def long_fit(self):
        return AR(max_order=2000, method="ols"), self.data(200_000)


class TestLeastSquaresAR(TestAR):
    model = AR(3, method="ols")


@pytest.mark.parametrize(
    ("name", "method"),
    [(n, m) for n in SERIES for m in METHODS if "order" in SERIES[n]["ar"][m.replace("-", "_")]],
)
def test_fits_are_rs(name, method, isa):
    y, rs = SERIES[name]["values"], SERIES[name]["ar"][method.replace("-", "_")]
    model = AR(method=method).fit(y)
    assert model.order_ == rs["order"]
    assert_allclose([*model.coef_.values()][:-1], rs["coef"], atol=1e-6)
    scores = [*model.order_scores_.values()]
    assert_allclose(scores, rs["delta_aic"][: len(scores)], atol=1e-5)
    if rs.get("forecast") and np.isfinite(y[-model.order_ :]).all():
        assert_allclose(model.forecast(12).mean, rs["forecast"], rtol=1e-6)
        assert_allclose(model.forecast(12).std, rs["forecast_se"], rtol=1e-6)


@pytest.mark.parametrize("n", [*range(8, 20), 5000])
def test_a_given_order_is_the_twins(n, isa):
    y = wave(n)
    for method, expected in [("yule-walker", twin.yule_walker), ("burg", twin.burg)]:
        assert_allclose([*AR(4, method=method).fit(y).coef_.values()][:4], expected(y, 4))


def test_the_likelihood_is_exact_at_the_estimates():
    model = AR(2).fit(y := wave(50))
    *coefs, mean = model.coef_.values()
    assert model.log_likelihood_ == pytest.approx(backend.arma_loglik(y - mean, coefs))


@pytest.mark.parametrize("method", METHODS)
def test_gaps_are_left_out(method, rng):
    y = lfilter([1], [1, -0.6, 0.3], rng.standard_normal(20_000))
    y[rng.random(len(y)) < 0.2] = np.nan
    expected = {"ar1": 0.6, "ar2": -0.3, "intercept": 0}
    assert AR(2, method=method).fit(y).coef_ == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("y", [100 + 2.0 * np.arange(43), 1.1 ** np.arange(43)])
def test_least_squares_follows_a_series_that_is_not_stationary(y):
    assert_allclose(AR(method="ols").fit(y[:40]).forecast(3).mean, y[40:], rtol=1e-6)


@pytest.mark.parametrize("method", METHODS[1:])
def test_an_exact_alternation_is_continued(method):
    assert_allclose(AR(method=method).fit([1, 3] * 15).forecast(3).mean, [1, 3, 1], rtol=1e-6)


def test_too_high_an_order_is_refused():
    with pytest.raises(ValueError, match="too short for order=9"):
        AR(9).fit(wave(10))


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("missing", [0.1, 0.3])
def test_gaps_do_not_make_noise_look_predictable(method, missing, rng):
    orders, covered = [], []
    for y in rng.standard_normal((200, 105)):
        model = AR(method=method).fit(np.where(rng.random(100) < missing, np.nan, y[:100]))
        forecast = model.forecast(5)
        orders.append(model.order_)
        covered.append((forecast.lower < y[100:]) & (y[100:] < forecast.upper))
    assert np.median(orders) == 0
    assert np.mean(covered) > 0.92


def test_a_forecast_that_overflows_is_refused(rng):
    model = AR(method="ols").fit(1.2 ** np.arange(40) + rng.standard_normal(40))
    with pytest.raises(ValueError, match="overflows at step"):
        model.forecast(10_000)
