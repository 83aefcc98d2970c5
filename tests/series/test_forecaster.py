"""What the base class gives every forecaster, a user's own included."""

from copy import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from tests.series.contract import as_array, dated, wave
from untaught import ARIMA, AutoARIMA, Distribution, Forecaster, backend, backtest, forecast_many


class Last(Forecaster):
    def fit_series(self, series):
        known = series.values[~np.isnan(series.values)]
        self.last_, self.step_ = known[-1], np.sqrt(np.mean(np.diff(known) ** 2))

    def predict_series(self, steps, X):
        return Distribution(np.full(steps, self.last_), self.step_ * np.arange(1, steps + 1) ** 0.5)


@pytest.mark.parametrize("refit", [True, False])
def test_a_short_subclass_works_everywhere(refit):
    y = dated(wave(60))
    result = backtest(Last(), y, 3, refit=refit)
    assert_allclose(as_array(result), as_array(result.naive))
    table = forecast_many(Last(), pd.DataFrame({"a": y, "b": 2 * y}), 3)
    assert_array_equal(table["mean"]["b"], 2 * y.iloc[-1])
    assert not hasattr(Last().fit(y), "simulate")


def test_a_subclass_may_leave_the_seasons_to_the_preparation():
    class Adjusted(Last):
        longest_period = 1

    y = np.tile([4.0, 5, 9], 8)
    assert_allclose(Adjusted().fit(y).forecast(4).mean, [4, 5, 9, 4])


def test_many_fits_share_the_allowed_threads():
    class Counting(Last):
        def predict_series(self, steps, X):
            return Distribution(np.full(steps, self.threads_), np.ones(steps))

        def fit_series(self, series):
            self.threads_ = backend.info()["threads"]

    with threadpool_limits(2):
        assert {one.mean[0] for one in forecast_many(Counting(), [wave(9)] * 8, 1)} == {1}


def test_an_update_neither_copies_the_series_nor_changes_a_copy_of_the_model():
    model = ARIMA().fit(wave(200)).update(10)
    before, twin = model.series_.values, copy(model)
    assert np.shares_memory(before, model.update(11).series_.values)
    assert (twin.update(9).series_.values[-1], model.series_.values[-1]) == (9, 11)


def test_falling_counts_stay_above_zero(rng):
    y = np.round(np.linspace(100, 3, 40) + rng.random(40))
    model = AutoARIMA().fit(y)
    forecast = model.forecast(12)
    assert (
        forecast.mean.min()
        == forecast.lower.min()
        == model.simulate(12, n_paths=9, random_state=0).min()
        == 0
    )
    assert model.update([1, -1]).forecast(12).mean.min() < 0
    assert ARIMA((0, 1, 0), constant=True).fit(y).forecast(12).mean.min() < 0


@pytest.mark.parametrize("box_cox", [None, 0])
def test_quantiles_and_levels_agree(box_cox):
    model = ARIMA(box_cox=box_cox).fit(dated(wave(60)))
    narrow, both = model.forecast(4, level=0.8), model.forecast(4, level=[0.95, 0.8])
    table = both.to_frame()
    assert table.columns[2:].tolist() == ["lower_80", "upper_80", "lower_95", "upper_95"]
    assert_allclose(table["upper_80"], narrow.upper)
    assert_array_equal(table["lower_95"], both.lower)
    assert_allclose(narrow.quantile([0.025, 0.5]), table[["lower_95", "mean"]])
    assert narrow.quantile(0.9).index.equals(table.index)
    pd.testing.assert_frame_equal(narrow.to_frame([0.8, 0.95]), table)
    (many,) = forecast_many(model, [dated(wave(60))], 4)
    assert_allclose(many.quantile(0.1), narrow.lower)
    with pytest.raises(ValueError, match=r"write 0\.95"):
        model.forecast(4, level=95)


def test_gaps_are_filled_better_than_by_straight_lines(rng):
    x = rng.standard_normal(400)
    truth = dated(wave(400) + x + lfilter([0.3], [1, -0.9], rng.standard_normal(400)))
    gaps = np.isin(np.arange(400), [*rng.integers(1, 399, 40), *range(200, 208)])
    filled = AutoARIMA().fit(truth[~gaps], dated(x)).impute()
    pd.testing.assert_series_equal(filled[~gaps], truth[~gaps], check_names=False)
    lines = truth.mask(gaps).interpolate()
    assert (filled - truth)[gaps].abs().mean() < 0.4 * (lines - truth)[gaps].abs().mean()


def test_the_parts_add_up_and_are_the_true_ones(rng):
    t = np.arange(1500)
    parts = {
        "trend": t / 100,
        "season_24": np.sin(t * np.pi / 12),
        "season_168": np.sin(t * np.pi / 84),
    }
    y = dated(sum(parts.values()) + rng.standard_normal(1500) / 10, "h").rename_axis("at")
    table = AutoARIMA().fit(y).decompose().to_frame()
    assert table.columns.tolist() == ["observed", *parts, "remainder"]
    assert_allclose(table.iloc[:, 1:].sum(axis=1), y)
    for name, truth in parts.items():
        assert np.abs(table[name] - truth).mean() < 0.05
    in_polars = AutoARIMA().fit(pl.from_pandas(y.rename("y").reset_index())).decompose().to_frame()
    assert_array_equal(in_polars["at"], y.index)
