import numpy as np
import pytest
from numpy.testing import assert_allclose

from bench.baseline import arma as twin
from tests.series.contract import wave
from untaught import acf, adf, kpss, ljung_box, pacf


def test_correlograms_are_rs(classic, isa):
    n_lags = len(classic["pacf_from_lag1"])
    assert_allclose(acf(classic["values"], n_lags), classic["acf_from_lag0"], atol=1e-12)
    assert_allclose(pacf(classic["values"], n_lags)[1:], classic["pacf_from_lag1"], atol=1e-10)


@pytest.mark.parametrize(("n", "n_lags"), [(2, 1), (37, 36), (2049, 40), (4200, 700), (2200, 2100)])
def test_acf_is_the_twins(n, n_lags, isa):
    assert_allclose(acf(wave(n), n_lags), twin.acf(wave(n), n_lags), atol=1e-12)


@pytest.mark.parametrize("n", [*range(9, 60, 5), 1100, 4300])
def test_the_tools_are_their_twins(n, isa):
    y = wave(n) + np.arange(n) / n
    for lags in {1, n // 4 % 40}:
        assert_allclose(pacf(y, lags), twin.pacf(y, lags), atol=1e-10)
        for test in (ljung_box, kpss, adf) if lags else ():
            assert test(y, lags).statistic == pytest.approx(getattr(twin, test.__name__)(y, lags))


def test_adf_keeps_its_digits_where_a_trend_drowns_the_noise():
    steep = wave(200) + 1e5 * np.arange(200)
    assert adf(steep).statistic == pytest.approx(adf(wave(200)).statistic, rel=1e-6)


def assert_same(test, expected):
    assert test.statistic == pytest.approx(expected["statistic"], rel=1e-8)
    assert test.p_value == pytest.approx(expected["p_value"], abs=1e-8)
    assert test.lags == expected.get("lags", expected.get("lag"))


def test_ljung_box_is_rs(classic):
    assert_same(ljung_box(classic["values"]), classic["ljung_box"])


def test_kpss_is_rs(classic):
    assert_same(kpss(classic["values"]), classic["kpss"]["tseries_level"])
    assert_same(kpss(classic["values"], regression="trend"), classic["kpss"]["tseries_trend"])


def test_adf_is_rs(classic):
    assert_same(adf(classic["values"]), classic["adf"]["tseries_trend"])
    for ours, theirs in {"none": "none", "constant": "drift", "trend": "trend"}.items():
        statistic = adf(classic["values"], 1, regression=ours).statistic
        assert statistic == pytest.approx(classic["adf"]["urca_lag1"][theirs], rel=1e-8)


@pytest.mark.parametrize("regression", ["none", "constant", "trend"])
def test_adf_has_its_stated_size_on_random_walks(regression, rng):
    walks = rng.standard_normal((1500, 80)).cumsum(axis=1)
    p_values = np.array([adf(walk, 0, regression=regression).p_value for walk in walks])
    assert_allclose([np.mean(p_values < 0.05), np.mean(p_values > 0.9)], [0.05, 0.1], atol=0.02)


@pytest.mark.parametrize("test", [ljung_box, kpss, adf])
@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1.7e9)])
def test_units_and_offsets_do_not_matter(test, scale, offset):
    assert test(wave(90) * scale + offset).statistic == pytest.approx(test(wave(90)).statistic)


@pytest.mark.parametrize("tool", [acf, pacf, ljung_box, kpss, adf])
def test_a_constant_series_and_too_many_lags_are_refused(tool):
    with pytest.raises(ValueError, match="constant"):
        tool([0.1] * 30)
    with pytest.raises(ValueError, match="lags must be at most"):
        tool(wave(30), 30)


def test_an_exact_line_has_no_noise_to_test():
    assert kpss(np.arange(50) / 10, regression="trend").statistic == 0
    with pytest.raises(ValueError, match="exact rule"):
        adf(np.arange(50) / 10)
