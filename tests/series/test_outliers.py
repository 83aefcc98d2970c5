import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.baseline import preparation as twin
from tests.series.contract import as_array, dated, wave
from untaught import ARIMA, AutoARIMA, acf, backtest
from untaught.series.outliers import find_outliers


def found(y, X=None, cycles=()):
    return find_outliers(np.array(y, float), X, cycles).tolist()


def test_the_kernel_finds_what_its_twin_does(rng, isa):
    for n in [*range(10, 40), 500]:
        y = 100 + rng.standard_normal(n)
        y[[rng.integers(3), rng.integers(7, n - 1)]] += rng.choice([-1, 1]) * rng.uniform(5, 30)
        first = twin.suspects(y).tolist()
        assert set(first) <= set(found(y))
        assert bool(first) == bool(found(y))


@pytest.mark.parametrize("code", [-32768, -99, 32767, 1e20, -1e300])
@pytest.mark.parametrize(
    "rows", [[0], [199], [50, 51], list(range(60, 70)), [7, 57, 107, 157], [9, 11, 12, 90, 170]]
)
def test_a_code_for_a_missing_value_is_set_aside(code, rows, rng):
    y = 900 + 10 * rng.standard_normal(200)
    y[rows] = code
    assert found(y) == rows


@pytest.mark.parametrize(("level", "code"), [(900, -99), (900, 32767), (0, -999)])
def test_a_code_may_be_a_third_of_the_series(level, code, rng):
    coded = rng.random(200) < 1 / 3
    y = np.where(coded, code, level + 9 * rng.standard_normal(200))
    assert found(y) == np.flatnonzero(coded).tolist()


def test_outliers_of_very_different_sizes_are_all_found(rng):
    y = 900 + 10 * rng.standard_normal(200)
    y[[20, 50, 130]] = 1e20, -32768, 0
    assert found(y) == [20, 50, 130]


def kept():
    r = np.random.default_rng(0)
    noise, days = r.standard_normal(800), pd.date_range("2020", periods=800)
    yield "a real -99", np.r_[500 + 200 * noise[:99], -99, 500]
    yield "quarters' ends", 50 + noise + 200 * days.is_quarter_end
    yield "promotions", 50 + noise + 200 * (r.random(800) < 0.02)
    yield "rare sales", [0, 200] + [0] * 32
    yield "a bulk order", np.r_[r.poisson(0.3, 50), 200, 0, 1]
    yield "a new level", np.r_[10 + noise[:32], 30 + noise[32:34]]
    yield "a last jump", np.r_[100 + noise[:50], 150]
    yield "discontinued", np.r_[900 + noise[:50], 0, 0, 0, 0]
    yield "prices", np.repeat([999.99, 899.99, 999.99, 199.99], [30, 3, 30, 30])
    yield "a crash", np.r_[1.1 ** np.arange(72), 30, 31]
    yield "decay", 100 * 0.7 ** np.arange(40)
    yield "a launch", 500 * 0.4 ** np.arange(40) + 9 + noise[:40]
    yield "closed on Sundays", (900 + noise) * (days.day_of_week < 6)
    yield "signs", np.sign(noise.round())
    yield "growth", np.exp(np.arange(60) / 2)


@pytest.mark.parametrize(("name", "y"), list(kept()), ids=[name for name, _ in kept()])
def test_what_belongs_to_the_series_is_kept(name, y):
    assert found(y) == []


def test_two_peaks_are_kept_only_if_they_are_a_cycle_apart():
    y = wave(26)
    y[[11, 23]] += 100
    assert (found(y, cycles=(12,)), found(y, cycles=(7,))) == ([], [11, 23])


def test_a_regressor_or_a_holiday_explains_a_peak_but_not_a_code():
    offer = np.isin(np.arange(120), [17, 60, 61]) * 1.0
    y = wave(120) + 200 * offer
    assert (found(y), found(y, offer[:, None])) == ([17, 60, 61], [])
    model = AutoARIMA(holidays=["2001-01-18"]).fit(dated(y[:50], "D"))
    assert model.coef_["holiday"] == pytest.approx(200, abs=2)
    y[90] = -32768
    assert found(y, offer[:, None]) == [90]


def test_an_outlier_among_the_regressors_is_a_gap(rng):
    x = 20 + rng.standard_normal(80)
    y, coded = 3 * x + rng.standard_normal(80), np.where(np.arange(80) == 33, -999, x)
    with pytest.warns(UserWarning, match="at 33. There y or X"):
        model = ARIMA((0, 0, 0)).fit(y, coded)
    assert model.coef_["x0"] == pytest.approx(3, abs=0.3)
    with pytest.warns(UserWarning, match="X has -999 for 'x0'"):
        model.forecast(2, [20, -999])


def test_keep_uses_every_value():
    y = np.r_[wave(50), 1e6, wave(9)]
    model = ARIMA((0, 0, 0), outliers="keep").fit(y).update([-1e6, 10])
    assert (model.outliers_.size, model.n_observations_) == (0, 60)
    assert model.forecast(1).mean[0] == pytest.approx(y.mean())
    with pytest.raises(ValueError, match="outliers"):
        ARIMA(outliers="drop").fit(y)


def test_an_update_waits_to_see_whether_a_jump_is_a_new_level():
    y = wave(60)
    spike, step, gap = (ARIMA((0, 1, 1)).fit(y) for _ in range(3))
    with pytest.warns(UserWarning, match="40 at 60"):
        spike.update(40).update(10)
    assert_array_equal(as_array(spike.forecast(2)), as_array(gap.update([np.nan, 10]).forecast(2)))
    with pytest.warns(UserWarning, match="500 at 60"):
        step.update(500)
    assert step.update(501).outliers_.size == 0
    assert_allclose(step.forecast(1).mean, 501, rtol=0.3)


def test_a_backtest_does_not_score_an_outlier():
    y, gappy = wave(100), wave(100)
    y[90], gappy[90] = -32768, np.nan
    with pytest.warns(UserWarning, match="-32768 at 90") as caught:
        result = backtest(ARIMA(), y, 3)
    assert (result.mae, len(caught)) == (backtest(ARIMA(), gappy, 3).mae, 1)


def test_a_correlogram_uses_an_outlier_and_says_so():
    y = np.r_[wave(50), -999, wave(9)]
    with pytest.warns(UserWarning, match="-999 at 50"):
        assert abs(acf(y)[12]) < 0.1
