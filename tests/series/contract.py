"""The promises that every forecaster keeps. A forecaster joins with a subclass that names it."""

from copy import deepcopy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.contract import Contract, read_only, unaligned
from untaught import Forecast, backtest, forecast_many


def wave(n, seed=0):
    """A noisy cycle of 12 points around 10, on a grid of 1/64 so that an offset rounds nothing."""
    noise = np.random.default_rng(seed).standard_normal(n)
    return np.round(64 * (10 + 2 * np.sin(np.arange(n) * np.pi / 6) + 0.3 * noise)) / 64


def dated(values, freq="MS", start="2001-01-01"):
    return pd.Series(values, pd.date_range(start, periods=len(values), freq=freq))


def as_array(forecast):
    return np.array([forecast.mean, forecast.std, forecast.lower, forecast.upper])


FORMS = {
    "list": np.ndarray.tolist,
    "int64": lambda y: y.astype(np.int64),
    "big-endian": lambda y: y.astype(">f8"),
    "strided": lambda y: np.repeat(y, 2)[::2],
    "unaligned": unaligned,
    "read-only": read_only,
    "column": lambda y: y[:, None],
    "pandas": pd.Series,
    "pandas nullable": lambda y: pd.Series(y).astype("Int64"),
    "pandas table": lambda y: pd.DataFrame({"sales": y}),
    "polars": pl.Series,
}


def rough(seed):
    """A series with some of: a trend, a season, steps, flat stretches, zeros, spikes and gaps."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([24, 36, 60, 150]))
    t, has = np.arange(n), rng.random(8) < 0.4

    def stretch():
        return slice(start := rng.integers(n), start + rng.integers(1, n))

    y = 10 + rng.standard_normal(n) * rng.choice([0, 0.1, 2])
    y += has[0] * t * rng.normal(0, 0.2) + has[1] * 5 * np.sin(t * np.pi / 6)
    y += has[2] * 20 * (t >= rng.integers(n))
    if has[3]:
        y[stretch()] = rng.choice([0, y[0]])
    if has[4]:
        y[rng.random(n) < rng.choice([0.5, 0.95])] = 0
    y[rng.integers(n, size=2)] += has[5] * 200
    if has[6]:
        y[rng.random(n) < 0.1] = np.nan
    return dated(y) if has[7] else y


class ForecasterContract(Contract):
    """What also holds for a model of one series."""

    n_large = 2_000
    n_rough = 60
    takes_regressors = True
    unit_tolerance = 1e-4  # as a share of the series' spread

    def data(self, n):
        return (wave(n),)

    def answer(self, model, data):
        return as_array(model.forecast(6))

    def fit(self, y, X=None):
        return clone(self.model).fit(y, X)

    @pytest.fixture
    def y(self, small):
        return small[0]

    @pytest.fixture
    def X(self, y, rng):
        """Regressors for the series and six more points."""
        if not self.takes_regressors:
            pytest.skip("this forecaster takes no regressors")
        return pd.DataFrame(rng.standard_normal((len(y) + 6, 2)), columns=["price", "heat"])

    def test_intervals_surround_the_mean_and_widen_with_the_level(self, fitted):
        wide, narrow = fitted.forecast(6), fitted.forecast(6, level=0.5)
        assert isinstance(wide, Forecast)
        assert wide.to_frame().columns.tolist() == ["mean", "std", "lower", "upper"]
        assert (wide.std > 0).all()
        bounds = [wide.lower, narrow.lower, wide.mean, narrow.upper, wide.upper]
        assert (np.diff(bounds, axis=0) > 0).all()

    def test_a_longer_forecast_begins_with_the_shorter(self, fitted):
        assert_allclose(fitted.forecast(9).mean[:4], fitted.forecast(4).mean, rtol=1e-6)

    @pytest.mark.parametrize("form", FORMS)
    def test_ordinary_input_gives_the_same_answer(self, form, y):
        assert_array_equal(
            self.fitted_answer((FORMS[form](y * 64),)), self.fitted_answer((y * 64,))
        )

    def test_float32_stays_float32(self, y):
        assert self.fitted_answer((y.astype(np.float32),)).dtype == np.float32

    @pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e12, 0), (1, 1.7e9)])
    def test_units_and_offsets_do_not_matter(self, y, scale, offset):
        expected, answer = self.fit(y).forecast(6), self.fit(y * scale + offset).forecast(6)
        tolerance = self.unit_tolerance * y.std()
        assert_allclose((answer.mean - offset) / scale, expected.mean, rtol=0, atol=tolerance)
        assert_allclose(answer.std / scale, expected.std, rtol=0, atol=tolerance)

    def test_a_constant_series_is_continued(self):
        answer = self.fitted_answer((np.full(20, 42.5),))
        assert_allclose(answer[0], 42.5)
        assert np.isfinite(answer).all()

    @pytest.mark.filterwarnings("ignore:.*(outlier|still rising)")
    def test_answers_are_finite_and_of_a_sensible_size(self):
        for seed in range(self.n_rough):
            y = rough(seed)
            size, model = np.nanmax(np.abs(y)), self.fit(y)
            for forecast in model.forecast(6), model.update([np.nan, 0, size]).forecast(6):
                assert np.abs(forecast.mean).max() <= 10 * size, seed
                assert np.abs(as_array(forecast)).max() <= 100 * size, seed

    def test_gaps_leave_the_forecasts_near_the_data(self, y):
        y[[0, 40, 41, -1]] = np.nan
        assert np.abs(self.fit(y).forecast(6).mean - 10).max() < 4

    @pytest.mark.parametrize(("cell", "word"), [(np.inf, "inf"), ("?", r"\?")])
    def test_a_bad_value_is_located(self, y, cell, word):
        with pytest.raises(ValueError, match=f"{word}.*row 7"):
            self.fit([*y[:7], cell, *y[8:]])

    @pytest.mark.parametrize("bad", [{"steps": 0}, {"steps": 2.5}, {"level": 95}])
    def test_a_bad_request_is_named(self, fitted, bad):
        with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
            fitted.forecast(**{"steps": 3, **bad})

    def test_forecasts_continue_a_time_index(self, y):
        whole = dated(y)
        forecast = self.fit(whole[:-6]).forecast(6)
        assert forecast.mean.index.equals(whole.index[-6:])
        assert forecast.to_frame().index.equals(whole.index[-6:])

    def test_absent_dates_are_gaps(self, y):
        y[[30, 77]] = np.nan
        assert_array_equal(
            self.fitted_answer((dated(y).dropna(),)), self.fitted_answer((dated(y),))
        )

    def test_dates_on_no_grid_give_the_forecasts_of_the_bare_values(self, y, rng):
        days = pd.to_datetime(rng.integers(1, 9, len(y)).cumsum(), unit="D")
        with pytest.warns(UserWarning, match="no calendar grid"):
            forecast = self.fit(pd.Series(y, days)).forecast(6)
        assert_array_equal(as_array(forecast), self.fitted_answer((y,)))
        assert forecast.index.equals(pd.RangeIndex(len(y), len(y) + 6))

    def test_update_moves_the_forecast_on_in_one_call_or_many(self, y):
        whole = dated(y)
        at_once, stepwise = self.fit(whole[:-9]), self.fit(whole[:-9])
        before = at_once.forecast(3)
        assert at_once.update(whole[-9:-3]) is at_once
        for value in y[-9:-3]:
            stepwise.update(value)
        assert at_once.forecast(3).index.equals(whole.index[-3:])
        assert_allclose(as_array(stepwise.forecast(3)), as_array(at_once.forecast(3)), rtol=1e-6)
        assert not np.allclose(at_once.forecast(3).mean, before.mean)

    def test_update_skips_the_rows_that_it_has_seen_and_replaces_revised_ones(self, y):
        whole, fitted = dated(y), self.fit(dated(y)[:-9])
        expected = as_array(deepcopy(fitted).update(whole[-9:]).forecast(3))
        for parts in [whole], [whole[-20:-4], whole[-6:], whole[:5]], [whole[-9:] + 1, whole[-9:]]:
            model = deepcopy(fitted)
            for part in parts:
                model.update(part)
            assert_allclose(as_array(model.forecast(3)), expected, rtol=1e-6)

    def test_update_needs_a_fit(self, y):
        with pytest.raises(NotFittedError):
            clone(self.model).update(y)

    @pytest.mark.parametrize("wild", [-32768, 1e20])
    def test_an_outlier_is_a_gap(self, y, wild):
        gappy = np.where(np.arange(len(y)) == 50, np.nan, y)
        with pytest.warns(UserWarning, match="1 outlier as gaps") as caught:
            model = self.fit(np.nan_to_num(gappy, nan=wild))
        assert (model.outliers_.tolist(), len(caught)) == ([50], 1)
        assert_array_equal(as_array(model.forecast(6)), self.fitted_answer((gappy,)))

    def test_future_regressors_are_matched_by_name_and_checked(self, y, X):
        model, future = self.fit(y + X["price"][:-6], X[:-6]), X[-6:]
        assert_array_equal(
            model.forecast(6, future.iloc[:, ::-1]).mean, model.forecast(6, future.values).mean
        )
        with pytest.raises(ValueError, match=r"regressors.*price"):
            model.forecast(6)
        with pytest.raises(ValueError, match="6 rows"):
            model.forecast(6, future[:5])
        with pytest.raises(ValueError, match="columns"):
            model.forecast(6, future.rename(columns={"heat": "cold"}))

    def test_regressors_that_were_not_fitted_are_refused(self, fitted):
        with pytest.raises(ValueError, match="regressors"):
            fitted.forecast(2, [1.0, 2.0])

    @pytest.mark.parametrize("refit", [True, False])
    def test_a_backtest_does_not_see_the_future(self, y, refit):
        other = np.r_[y[:-3], 1000, -1000, 1000]
        first, second = (
            backtest(self.model, values, 3, n_origins=2, refit=refit) for values in (y, other)
        )
        assert_array_equal(as_array(first), as_array(second))

    def test_forecast_many_equals_single_fits(self, y):
        for forecast, values in zip(
            forecast_many(self.model, [y, y[9:]], 6), [y, y[9:]], strict=True
        ):
            assert_array_equal(as_array(forecast), self.fitted_answer((values,)))
