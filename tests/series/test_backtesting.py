import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tests.series.contract import as_array, dated, wave
from untaught import AR, ARIMA, AutoARIMA, backtest


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("with_regressor", [False, True])
def test_it_is_a_loop_of_fits_or_updates(refit, with_regressor, rng):
    y, x, model = wave(80), rng.standard_normal(80), ARIMA((2, 0, 1))

    def rows(start, stop):
        return x[start:stop] if with_regressor else None

    result = backtest(model, y, 4, rows(0, 80), n_origins=3, stride=5, refit=refit, level=0.8)
    assert result.origins.tolist() == [66, 71, 76]
    for i, origin in enumerate(result.origins):
        if refit or i == 0:
            fitted = clone(model).fit(y[:origin], rows(0, origin))
        else:
            fitted.update(y[origin - 5 : origin], rows(origin - 5, origin))
        expected = as_array(fitted.forecast(4, rows(origin, origin + 4), level=0.8))
        assert_allclose(as_array(result)[:, i], expected, rtol=1e-12)
        assert_array_equal(result.actual[i], y[origin : origin + 4])


def test_the_scores_are_the_textbooks():
    y = [1, 3, 2, 6, 4, np.nan]
    result = backtest(ARIMA((0, 1, 0)), y, 2, n_origins=2, stride=1)
    assert_array_equal(result.errors, [[4, 2], [-2, np.nan]])
    assert result.mae == pytest.approx(8 / 3)
    assert result.rmse == pytest.approx(8**0.5)
    assert result.mase == pytest.approx((4 / 1.5 + 2 / 1.5 + 2 / (7 / 3)) / 3)
    assert result.smape == pytest.approx(200 * (4 / 8 + 2 / 6 + 2 / 10) / 3)
    assert result.coverage == pytest.approx(2 / 3)
    misses = np.maximum(result.actual - result.upper, 0)
    score = np.nanmean(result.upper - result.lower + 40 * misses)
    assert result.interval_score == pytest.approx(score)
    assert_allclose(as_array(result.naive), as_array(result))


def test_a_seasonal_model_beats_both_naive_forecasts():
    y = dated(wave(200))
    result = backtest(AutoARIMA(), y, 6)
    assert result.mae < result.seasonal_naive.mae < result.naive.mae
    assert 0.85 < result.coverage <= 1
    assert "seasonal naive" in repr(result)
    last = result.to_frame().iloc[-1]
    assert (last["origin"], last["time"], last["actual"]) == (y.index[-7], y.index[-1], y.iloc[-1])


def test_several_models_are_compared_on_the_same_origins():
    y, models = dated(wave(100)), {"mean": AR(0), "auto": AutoARIMA()}
    result = backtest(models, y, 6)
    assert (result.best, result["mean"].mae) == ("auto", backtest(AR(0), y, 6).mae)
    assert result.summary().to_frame().index.tolist() == [*models, "naive", "seasonal naive (12)"]
    assert (
        result.to_frame().groupby("model")["mean"].size().tolist() == [result["auto"].mean.size] * 2
    )
    assert len(backtest([AR(1), AR(1)], y)) == 2


def test_the_seasonal_baseline_is_a_seasonal_random_walk_across_gaps():
    y = wave(60)
    y[[30, 45]] = np.nan
    result = backtest(ARIMA((0, 0, 0), (0, 1, 0), period=12), y, 14, n_origins=3, stride=5)
    assert_allclose(result.seasonal_naive.mean, result.mean)
    assert_allclose(result.seasonal_naive.std, result.std, rtol=0.05)


def test_too_short_a_series_is_refused():
    with pytest.raises(ValueError, match="too short"):
        backtest(AR(), wave(20), 5, n_origins=9, stride=3)
    with pytest.raises(ValueError, match=r"first 11 points.*too short"):
        backtest(AR(12), wave(21))
